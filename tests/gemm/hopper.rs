//! What is particular to the sm90a form: its protocol, its tensor maps, and fp8.

use cudarc::driver::DevicePtr;
use tilebake::{
    DType, Error, F8E4M3, Form, Gemm, Kernel, Layout, Math, Operand, Pointers, Scaled, Scaling,
    bf16,
};
use tilebake_cli::ops::gemm::{self, Case, Fill};
use tilebake_cli::stock;
use tilebake_emulator::{FaultKind, Model, Schedule};

use crate::{edited, emulate, kernel};

const PAIRED: &str = "halves_sm90a_f16_nt_64x96x32_s3_c2x1_split";
const TURNS: &str = "turns_sm90a_f16_nt_64x32x64_s3_pingpong_c2x1_split";

/// The fault that the battery runs into first, under one of a few schedules.
fn first_fault(broken: &'static Kernel) -> FaultKind {
    let (device, gpu) = emulate(&stock::SET, Model::H100);
    let error = (0..4).find_map(|seed| {
        device.set_schedule(Schedule::seeded(seed));
        gemm::battery(broken).iter().find_map(|case| gemm::run(&gpu, broken, case).err())
    });
    let error = error.expect("the broken kernel passed");
    device.fault().unwrap_or_else(|| panic!("only the comparison saw it: {error:#}")).kind()
}

#[test]
fn each_part_of_the_protocol_is_needed() {
    use FaultKind::*;
    for (name, from, to, expected) in [
        // A stage is released while it is being read, and the sums are read while being written.
        (PAIRED, "wait_group.sync.aligned 1", "wait_group.sync.aligned 2", &[WgmmaNotAwaited][..]),
        (
            PAIRED,
            "wait_group.sync.aligned 0",
            "wait_group.sync.aligned 1",
            &[WgmmaNotAwaited, EarlyExit],
        ),
        (PAIRED, "wgmma.fence.sync.aligned;", "", &[MissingWgmmaFence]),
        (PAIRED, "fence.proxy.async.shared::cta;", "", &[MissingProxyFence]),
        (PAIRED, "wait_group.read 1", "wait_group.read 2", &[AsyncCopyNotAwaited]),
        // More bytes are expected than come, and fewer.
        (PAIRED, ",6144;\n\tmbarrier.arrive", ",6160;\n\tmbarrier.arrive", &[Deadlock]),
        (
            PAIRED,
            ",6144;\n\tmbarrier.arrive",
            ",3072;\n\tmbarrier.arrive",
            &[WrongByteCount, Uninitialized],
        ),
        // The rows of A that its box leaves out are never written.
        (PAIRED, "st.shared.v4.b32", "// ", &[Uninitialized]),
        (PAIRED, "bar.sync 1,128;", "", &[SharedRace, WrongPhase]),
        (
            TURNS,
            "setmaxnreg.inc.sync.aligned.u32 224",
            "setmaxnreg.inc.sync.aligned.u32 232",
            &[RegisterPool],
        ),
    ] {
        let fault = first_fault(edited(kernel(name), |ptx| ptx.replace(from, to)));
        assert!(expected.contains(&fault), "{from} -> {to}: {fault:?}");
    }
}

#[test]
fn a_block_that_does_not_outlast_its_peer_is_caught() {
    // The producer's last loop, over the three stages, is cut to one.
    let broken = edited(kernel(PAIRED), |ptx| {
        let is_bound = |line: &str| line.contains("setp.lt.u32") && line.ends_with(",3;\n");
        let cut =
            |line: &str| if is_bound(line) { line.replace(",3;", ",0;") } else { line.to_owned() };
        ptx.split_inclusive('\n').map(cut).collect()
    });
    assert_eq!(first_fault(broken), FaultKind::EarlyExit);
}

#[test]
fn a_parity_that_never_flips_is_caught() {
    let stuck = |line: &str| match line.strip_suffix(",1;\n") {
        Some(start) if line.contains("xor.b32") => format!("{start},0;\n"),
        _ => line.to_owned(),
    };
    let fault =
        first_fault(edited(kernel(PAIRED), |ptx| ptx.split_inclusive('\n').map(stuck).collect()));
    assert!(
        [FaultKind::WrongPhase, FaultKind::InvalidMbarrier, FaultKind::EarlyExit].contains(&fault),
        "{fault:?}"
    );
}

#[test]
fn a_kernel_that_starts_early_and_does_not_wait_is_caught() {
    let broken = edited(kernel(PAIRED), |ptx| ptx.replace("griddepcontrol.wait;", ""));
    assert_eq!(first_fault(broken), FaultKind::MissingGridWait);
}

/// One product of 256 x 256, and 16383 of 1 x 1.
#[test]
fn fp8_sums_keep_their_small_terms_unless_fast_accumulation_is_asked_for() {
    let (_, gpu) = emulate(&crate::hopper_variants::SET, Model::H100);
    let sum = |name: &str| {
        let case = Case::sized(kernel(name), "one large product", [1, 1, 16384], Fill::Ones)
            .holding(Operand::A, |_, k| if k == 0 { 256.0 } else { 1.0 })
            .holding(Operand::B, |k, _| if k == 0 { 256.0 } else { 1.0 })
            .within(0.25);
        f32::from_bits(gemm::output_bits(&gpu, kernel(name), &case).unwrap()[0] as u32)
    };
    let promoted = sum("fp8_turns_sm90a_e4m3_f32_nt_64x16x128_s3_pingpong");
    assert!((promoted / 81919.0 - 1.0).abs() < 0.002, "{promoted}");
    assert_eq!(sum("fp8_turns_sm90a_e4m3_f32_fast_nt_64x16x128_s3_pingpong"), 65536.0);
}

#[test]
fn precision_is_given_up_only_on_request() {
    let (_, gpu) = emulate(&stock::SET, Model::H100);
    let large = |dtype| Gemm::new(4096, 4096, 4096, dtype, Layout::NT);
    let math =
        |gemm| gpu.plan(gemm).map(|plan| plan.kernel().math()).map_err(|error| error.to_string());
    let scaled = large(DType::E4m3).with_scaling(Scaling::Tensor);
    assert_eq!(math(large(DType::E4m3)), Ok(Math::Full));
    assert_eq!(math(scaled.with_math(Math::FastAccumulation)), Ok(Math::FastAccumulation));
    assert!(math(scaled).unwrap_err().contains("add \"full\" to `math`"));
}

#[test]
fn scales_are_checked_like_any_operand() {
    let (device, gpu) = emulate(&stock::SET, Model::H100);
    let stream = gpu.context().default_stream();
    let mut scratch = gpu.workspace(&stream).unwrap();
    let ones = stream.clone_htod(&[F8E4M3::ONE; 4 * 16]).unwrap();
    let (scales, mut d) = (
        stream.clone_htod(&[1f32, 2.0, 4.0, 8.0]).unwrap(),
        stream.alloc_zeros::<bf16>(16).unwrap(),
    );
    let plain = Gemm::new(4, 4, 16, DType::E4m3, Layout::NT);
    let by_row = gpu.plan(plain.with_scaling(Scaling::Row)).unwrap();
    let (scaled, one_scale) = (Scaled(&ones, &scales), scales.slice(1..2));

    let error = by_row.run(&stream, &mut scratch, &scaled, &ones, &mut d).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the plan has row scales, but B comes with none; pass it `Scaled`"
    );
    let error =
        gpu.plan(plain).unwrap().run(&stream, &mut scratch, &scaled, &scaled, &mut d).unwrap_err();
    assert!(matches!(error, Error::Scales { operand: Operand::A, scaling: Scaling::None, .. }));
    let error =
        by_row.run(&stream, &mut scratch, &scaled, &Scaled(&ones, &one_scale), &mut d).unwrap_err();
    assert_eq!(
        error.to_string(),
        "B's scale matrix has 1 elements, but its shape and strides need 4"
    );
    assert_eq!(device.take_counters().launches(), 0);

    // A pitch of 0 makes it one scale for all of B.
    let mixed = gpu.plan(by_row.gemm().with_pitch(Operand::ScaleB, 0)).unwrap();
    mixed.run(&stream, &mut scratch, &scaled, &Scaled(&ones, &one_scale), &mut d).unwrap();
    let rows = [32.0, 64.0, 128.0, 256.0].map(|sum| [bf16::from_f32(sum); 4]);
    assert_eq!(stream.clone_dtoh(&d).unwrap(), rows.as_flattened());
}

#[test]
fn a_tensor_map_is_encoded_once_for_each_operand_and_address() {
    let (device, gpu) = emulate(&stock::SET, Model::H100);
    let (stream, kernel) =
        (gpu.context().default_stream(), kernel("smallest_sm90a_f16_nt_64x8x16_s2"));
    let plan = gpu.plan_with(kernel, kernel.product([8, 8, 8])).unwrap();
    let mut scratch = plan.workspace(&stream).unwrap();
    let memory = stream.alloc_zeros::<u8>(1 << 16).unwrap();
    let start = memory.device_ptr(&stream).0;
    device.set_block_filter(Some(Vec::new()));
    let mut encoded = |weights: u64| {
        device.take_counters();
        // SAFETY: all three matrices lie inside `memory`, and the emulator has finished on return.
        unsafe {
            plan.run_raw(
                &stream,
                &mut scratch,
                Pointers::new(start, start + 256 + 16 * weights, start + 128),
            )
        }
        .unwrap();
        // Besides asking for the current context, and the launch.
        device.take_counters().driver_calls() - 2
    };
    // A has a second map, for its last rows.
    assert_eq!([0, 0, 1, 0, 1].map(&mut encoded), [4, 0, 1, 0, 0]);
    // More than are remembered: some are encoded again, and the latest still are not.
    assert!((2..4000).map(&mut encoded).sum::<u64>() < 4010);
    assert_eq!(encoded(3999), 0);
}

#[test]
fn what_tma_cannot_take_stays_on_wgmma() {
    let (device, gpu) = emulate(&stock::SET, Model::H100);
    let kernel = kernel("general_sm90a_f16_nn_128x128x64_s6_split");
    assert_eq!(kernel.form(), Form::Cooperative);
    let count = |size: [usize; 3]| {
        let case =
            Case::sized(kernel, "one tile", size, Fill::Integers).split(tilebake::Split::Parts(1));
        gemm::run(&gpu, kernel, &case).unwrap();
        let counters = device.take_counters();
        (counters.matrix_instructions(), counters.bulk_bytes_read(), counters.bulk_bytes_written())
    };
    let (multiplies, read, written) = count([128, 128, 128]);
    assert_eq!((read, written), (2 * 128 * 128 * 2, 128 * 128 * 2));
    // Only the operands with odd rows do without it.
    assert_eq!(count([128, 127, 128]), (multiplies, read / 2, 0));
    assert_eq!(count([128, 128, 127]), (multiplies, 127 * 128 * 2, written));
}
