//! A whole Hopper kernel, right and wrong.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult::CUDA_SUCCESS};
use half::f16;
use tilebake_emulator::FaultKind::{self, *};
use tilebake_emulator::{Counters, Device, Fault, Model, Schedule};

use crate::harness::{Config, Gpu, schedules};
use crate::tensor::Tensor;

const NEXT_STAGE: &str = "add.u32 %stage, %stage, 1; setp.eq.u32 %p, %stage, 3;
    @%p mov.u32 %stage, 0; @%p xor.b32 %parity, %parity, 1;";

/// Sends 64 columns of the accumulator through the staging buffer.
fn store_slice(slice: usize) -> String {
    let fill = (0..4).map(|part| {
        let first = 32 * slice + 8 * part;
        let pack = |i: usize| {
            format!("cvt.rn.f16x2.f32 %h{i}, %acc{}, %acc{};", first + 2 * i + 1, first + 2 * i)
        };
        format!(
            "{}\nxor.b32 %at, %slot, {}; add.u32 %at, %at, %staging;
            stmatrix.sync.aligned.m8n8.x4.shared.b16 [%at], {{%h0, %h1, %h2, %h3}};\n",
            (0..4).map(pack).collect::<String>(),
            32 * part,
        )
    });
    format!(
        "cp.async.bulk.wait_group.read 0; // the previous store
        bar.sync %group, 128;
        {}
        fence.proxy.async.shared::cta;
        bar.sync %group, 128; // staged
        mov.u32 %k, {};
        @%leads cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d_map, {{%k, %row}}], [%staging];
        cp.async.bulk.commit_group;\n",
        fill.collect::<String>(),
        64 * slice,
    )
}

/// The kernel, for tiles of `n` columns.
pub fn ptx(n: usize) -> String {
    let accumulator = (0..n / 2).map(|i| format!("%acc{i}")).collect::<Vec<_>>().join(",");
    let multiply = ["%adds", "1", "1", "1"].map(|adds| {
        format!(
            "wgmma.mma_async.sync.aligned.m64n{n}k16.f32.f16.f16 {{{accumulator}}}, %a, %b, {adds}, 1, 1, 0, 0;
            add.u64 %a, %a, 2; add.u64 %b, %b, 2;\n"
        )
    });
    include_str!("pipeline.ptx")
        .replace("WIDTH", &n.to_string())
        .replace("NEXT_STAGE", NEXT_STAGE)
        .replace("MULTIPLY", &multiply.concat())
        .replace("STORE", &(0..n / 64).map(store_slice).collect::<String>())
}

/// Multiplies m x k by k x n on four multiprocessors, and checks the product exactly. Also returns
/// the bytes read from B.
fn multiply(
    ptx: &str,
    schedule: Schedule,
    [m, n, k]: [usize; 3],
) -> Result<(Counters, u64), Fault> {
    let gpu = Gpu::build(Device::builder(Model::H100).schedule(schedule).multiprocessors(4));
    let fill = |len, seed: usize| -> Vec<i16> {
        (seed..seed + len)
            .map(|i| ((i.wrapping_mul(i).wrapping_mul(0x9e37_79b9) >> 17) % 5) as i16 - 2)
            .collect()
    };
    let (a, b) = (fill(m * k, 1), fill(n * k, 1000));
    let bits = |value: i16| f16::from_f32(value.into()).to_bits();
    let upload = |values: &[i16]| {
        gpu.stream.clone_htod(&values.iter().map(|&v| bits(v)).collect::<Vec<_>>()).unwrap()
    };
    let buffers = [upload(&a), upload(&b), upload(&vec![-1; m * n])];
    let shapes = [([k, m], 128), ([k, n], n / 2), ([n, m], 64)];
    let maps: Vec<_> = (buffers.iter().zip(shapes))
        .map(|(buffer, (lens, rows))| {
            let tensor = Tensor { swizzle: 128, ..Tensor::packed(2, &lens, &[64, rows]) };
            tensor.encode(gpu.address(buffer)).unwrap()
        })
        .collect();

    let (function, shared) = (gpu.function(ptx), (3 * (128 + n) * 128 + 16384 + 48) as u32);
    let counts = [m.div_ceil(256) as u32 * 2, k.div_ceil(64) as u32];
    let mut parameters: Vec<_> =
        maps.iter().map(|map| (&raw const *map).cast_mut().cast()).collect();
    parameters.extend(counts.iter().map(|count| (&raw const *count).cast_mut().cast()));
    let mut clusters = 0;
    // SAFETY: the function is loaded, and `parameters` are those of the kernel.
    unsafe {
        let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        assert_eq!(sys::cuFuncSetAttribute(function, attribute, shared as i32), CUDA_SUCCESS);
        let status = Config { shared, ..Config::new(2, 384) }.with_raw(null_mut(), |config| {
            sys::cuOccupancyMaxActiveClusters(&mut clusters, function, config)
        });
        assert_eq!((status, clusters), (CUDA_SUCCESS, 2));
        let (stream, parameters) = (null_mut(), parameters.as_mut_ptr());
        let status = sys::cuLaunchKernel(
            function,
            4,
            1,
            1,
            384,
            1,
            1,
            shared,
            stream,
            parameters,
            null_mut(),
        );
        assert_eq!(status, CUDA_SUCCESS);
    }
    gpu.finish()?;

    let dot = |a: &[i16], b: &[i16]| {
        bits(a.iter().zip(b).fold(0, |sum, (a, b)| sum.wrapping_add(a.wrapping_mul(*b))))
    };
    let expected = a.chunks(k).flat_map(|a| b.chunks(k).map(|b| dot(a, b)));
    if !ptx.contains("// wrong product") {
        assert!(expected.eq(gpu.stream.clone_dtoh(&buffers[2]).unwrap()));
    }
    let counters = gpu.device.take_counters();
    let from_b = counters.bytes_read_from(gpu.address(&buffers[1]));
    Ok((counters, from_b))
}

/// Two ragged tiles for each block, of five steps.
const SMALL: [usize; 3] = [1000, 64, 296];

#[test]
fn it_is_exact_under_every_schedule_and_counts_its_traffic() {
    let [m, n, k] = SMALL.map(|len| len as u64);
    for schedule in schedules() {
        let (counters, from_b) = multiply(&ptx(64), schedule, SMALL).unwrap();
        assert_eq!(counters.blocks(), 4);
        assert_eq!(counters.matrix_instructions(), 8 * 5 * 4 * 8);
        // Each pair of tiles shares one reading of B.
        assert_eq!(from_b, 4 * n * k * 2);
        assert_eq!(counters.bulk_bytes_read(), m * k * 2 + from_b);
        assert_eq!(counters.bulk_bytes_written(), m * n * 2);
        assert_eq!(counters.bank_conflicts(), 0);
    }
}

#[test]
fn the_largest_tile_is_exact() {
    let (counters, _) = multiply(&ptx(256), Schedule::seeded(1), [1536, 256, 448]).unwrap();
    assert_eq!(counters.matrix_instructions(), 12 * 7 * 4 * 8);
}

#[test]
fn without_its_swizzle_stmatrix_conflicts() {
    let unswizzled = ptx(64).replace("xor.b32 %x, %x, %k;", "// wrong product");
    let (counters, _) = multiply(&unswizzled, Schedule::default(), SMALL).unwrap();
    // Eight warps run each `stmatrix` for eight tiles, on four matrices that take 8 wavefronts.
    let stores = (1..).zip(unswizzled.lines()).filter(|(_, line)| line.contains("stmatrix"));
    let expected: Vec<_> = stores.map(|(line, _)| (line, 8 * 8 * 4 * 7)).collect();
    assert_eq!(counters.bank_conflict_lines(), expected);
}

/// Replaces `from` by `to` in the kernel, which must then fault as one of `kinds`.
#[track_caller]
fn break_it(from: &str, to: &str, kinds: &[FaultKind]) {
    let whole = ptx(64);
    assert!(whole.contains(from), "{from}");
    let broken = whole.replace(from, to);
    for schedule in schedules() {
        let fault = multiply(&broken, schedule, SMALL).expect_err(from);
        assert!(kinds.contains(&fault.kind()), "{from}: {fault}");
    }
}

#[test]
fn a_stage_or_an_accumulator_used_too_soon_is_caught() {
    break_it("wait_group.sync.aligned 1", "wait_group.sync.aligned 2", &[WgmmaNotAwaited]);
    break_it("wait_group.sync.aligned 0", "wait_group.sync.aligned 1", &[WgmmaNotAwaited]);
    break_it("wgmma.fence.sync.aligned;", "", &[MissingWgmmaFence]);
    let full = "mbarrier.try_wait.parity.shared.b64 %p, [%bar], %parity;";
    break_it(full, "mov.pred %p, 1;", &[AsyncCopyNotAwaited, Uninitialized]);
    break_it(
        "@!%p bra EMPTY;",
        "",
        &[WgmmaNotAwaited, AsyncCopyNotAwaited, WrongPhase, InvalidMbarrier],
    );
    // The empty barrier forgets the peer's consumers.
    break_it(
        "[%at+24], 4",
        "[%at+24], 2",
        &[WgmmaNotAwaited, AsyncCopyNotAwaited, WrongPhase, WrongByteCount],
    );
}

#[test]
fn wrong_bytes_and_phases_are_caught() {
    let expect = "_, [%bar], (128 + 64) * 128";
    break_it(expect, "_, [%bar], (128 + 64) * 128 + 16", &[Deadlock]);
    break_it(expect, "_, [%bar], (128 + 64) * 128 - 16", &[WrongByteCount]);
    // Only the block's own half of B.
    break_it(
        expect,
        "_, [%bar], (128 + 32) * 128",
        &[WrongByteCount, AsyncCopyNotAwaited, Uninitialized],
    );
    break_it("mov.u32 %parity, 1;", "", &[Deadlock]);
    let stale = [WrongPhase, WgmmaNotAwaited, AsyncCopyNotAwaited, InvalidMbarrier];
    break_it("@%p xor.b32 %parity, %parity, 1;", "", &stale);
}

#[test]
fn a_broken_epilogue_is_caught() {
    break_it("fence.proxy.async.shared::cta;", "", &[MissingProxyFence]);
    break_it("fence.proxy.async.shared::cta;", "fence.proxy.async.global;", &[MissingProxyFence]);
    break_it("bar.sync %group, 128; // staged", "", &[SharedRace, Uninitialized]);
    break_it("cp.async.bulk.wait_group.read 0; // the previous", "//", &[AsyncCopyNotAwaited]);
    break_it("cp.async.bulk.wait_group.read 0; // the last", "//", &[EarlyExit]);
}

#[test]
fn a_broken_start_or_end_is_caught() {
    let start = "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;";
    break_it(start, "bar.sync 0;", &[PeerNotStarted]);
    break_it("fence.mbarrier_init.release.cluster;", "", &[InvalidMbarrier]);
    break_it("barrier.cluster.arrive; barrier.cluster.wait;", "", &[EarlyExit]);
    break_it("u32 232", "u32 240", &[RegisterPool]);
}
