//! The kernels of transforms: their numbers, their traffic, and the policy that shapes them.

use cudarc::driver::DevicePtr;
use tilebake::{Arch, Device, RawArgument, Role, TransformAlgorithm, TransformKernel};
use tilebake_cli::ops::transform::{self, Case};
use tilebake_cli::stock;
use tilebake_dispatch::internal::Code;
use tilebake_emulator::{FaultKind, Model, Schedule};

use crate::{emulate, model_for, try_bake, variants};

fn all_kernels() -> Vec<&'static TransformKernel> {
    [stock::SET.transform_kernels(), variants::SET.transform_kernels()].concat()
}

fn without_rows() -> impl Iterator<Item = &'static TransformKernel> {
    stock::SET.transform_kernels().iter().copied().filter(|kernel| !kernel.transform().has_rows())
}

fn kernel(name: &str) -> &'static TransformKernel {
    all_kernels().into_iter().find(|kernel| kernel.name() == name).expect(name)
}

fn run_battery(
    kernel: &'static TransformKernel,
) -> (tilebake_emulator::Device, anyhow::Result<()>) {
    let (device, target, _) = emulate(stock::SET, model_for(kernel.arch()));
    let outcome = (0..).zip(transform::battery(kernel)).try_for_each(|(seed, case)| {
        device.set_schedule(Schedule::seeded(seed));
        transform::run(&target, kernel, &case).map(drop).map_err(|error| error.context(case.name))
    });
    (device, outcome)
}

#[test]
fn every_kernel_passes_the_battery() {
    for kernel in all_kernels() {
        run_battery(kernel).1.unwrap_or_else(|error| panic!("{}: {error:#}", kernel.name()));
    }
}

#[test]
fn items_past_32_bits_are_written_and_know_their_index() {
    let names = [
        "increment_sm80_vector",
        "increment_sm90_bulk",
        "iota_sm90_vector",
        "high_low_sm90_async",
        "high_low_sm90_prefetch",
        "rms_norm_sm80_bf16_warp",
        "softmax_sm75_f32_block",
        "scatter_rows_sm80_bf16_split",
    ];
    for kernel in names.map(kernel) {
        let (_, target, _) = emulate(stock::SET, Model::H100);
        for case in [Case::huge(), Case::new("past 2^31", (1 << 31) + 5)] {
            let compared = transform::run(&target, kernel, &case)
                .unwrap_or_else(|error| panic!("{}: {error:#}", kernel.name()));
            assert!(compared > 4 * kernel.threads() as usize);
        }
    }
}

/// Any types, knobs, length and alignment.
#[test]
fn random_declarations_are_refused_or_right() {
    let (mut rng, mut built) = (fastrand::Rng::with_seed(8), 0);
    let (_, target, _) = emulate(stock::SET, Model::B200);
    for _ in 0..150 {
        let mut dtype =
            || rng.choice(["f16", "bf16", "f32", "f64", "e4m3", "i8", "i32", "i64"]).unwrap();
        let [a, b, out] = [dtype(), dtype(), dtype()];
        let working = if ["f64", "i32", "i64"].contains(&out) { out } else { "f32" };
        let mut manifest = format!(
            "[[transform]]\nexpression = '|a: {a}, i: Index, b: {b}| -> {out} {{ (a as f32 - b as f32 + (i % 5) as f32) as {working} }}'\n"
        );
        let knobs: [(_, &[_]); 7] = [
            ("algorithm", &["'prefetch'", "'vector'", "'async'", "'bulk'"]),
            ("threads", &["32", "96", "160", "512"]),
            ("vector", &["1", "2", "4"]),
            ("unroll", &["1", "2", "3"]),
            ("items", &["1", "3", "6", "12"]),
            ("bytes_in_flight", &["1024", "100000"]),
            ("prefetch_stride", &["32", "1000"]),
        ];
        manifest +=
            &format!("arch = '{}'\n", rng.choice(["sm80", "sm89", "sm90", "sm100"]).unwrap());
        for (nth, (key, values)) in knobs.into_iter().enumerate() {
            if nth == 0 || rng.u8(..3) == 0 {
                manifest += &format!("{key} = {}\n", rng.choice(values).unwrap());
            }
        }
        let Ok(set) = try_bake(&manifest) else { continue };
        let kernel = set.transform_kernels()[0];
        let offsets = if rng.bool() {
            vec![rng.usize(..200)]
        } else {
            (0..3).map(|_| rng.usize(..20)).collect()
        };
        let case =
            Case::new("random", rng.usize(..3 * kernel.policy().tile() as usize)).at(&offsets);
        let case = Case { in_place: rng.bool(), ..case };
        transform::run(&target, kernel, &case)
            .unwrap_or_else(|error| panic!("{error:#}\n{case:?}\n{manifest}"));
        built += 1;
    }
    assert!(built > 50, "{built}");
}

/// Any types, reductions, knobs, shape, pitches and alignment.
#[test]
fn random_rows_are_right() {
    let mut rng = fastrand::Rng::with_seed(9);
    let (device, target, _) = emulate(stock::SET, Model::H100);
    for seed in 0..60 {
        let [a, b] = [(); 2].map(|()| rng.choice(["f16", "f32", "f64", "i8", "i32"]).unwrap());
        let reduction = rng.choice(["row_max", "row_min", "row_argmax", "row_argmin"]).unwrap();
        let (output, value) = rng
            .choice([("Indexed<f32>", "a as f32 - r"), ("Indexed<i8>", "row_sum(b as f32 * r)")])
            .unwrap();
        let manifest = format!(
            "[[transform]]\narch = '{}'\nalgorithm = '{}'\nthreads = {}\nunroll = {}\n\
             expression = '|a: Matrix<{a}>, b: {b}, _: RowIndices| -> ({output}, PerRow<f32>) {{ \
             let r = {reduction}(a) as f32; ({value}, r + row_max(b) as f32) }}'",
            rng.choice(["sm75", "sm90"]).unwrap(),
            rng.choice(["warp", "block", "split"]).unwrap(),
            rng.choice([32, 64, 96]).unwrap(),
            rng.u8(1..=3),
        );
        let kernel = try_bake(&manifest).unwrap().transform_kernels()[0];
        let unit = if rng.bool() { 16 } else { 1 };
        let columns = rng.usize(1..3 * kernel.policy().tile() as usize).next_multiple_of(unit);
        let case = Case {
            gap: unit * rng.usize(..4),
            in_place: rng.bool(),
            extremes: rng.bool(),
            has_workspace: rng.u8(..4) > 0,
            ..Case::new("random", 0).in_rows(rng.usize(1..6), columns)
        };
        device.set_schedule(Schedule::seeded(seed));
        transform::run(&target, kernel, &case)
            .unwrap_or_else(|error| panic!("{error:#}\n{case:?}\n{manifest}"));
    }
}

/// At an offset that all buffers share, only the two tiles at the ends may cost more.
#[test]
fn a_large_transform_moves_each_byte_once() {
    for (kernel, offset) in without_rows().flat_map(|kernel| [(kernel, 0), (kernel, 3)]) {
        let (device, target, gpu) = emulate(stock::SET, model_for(kernel.arch()));
        let (stream, transform) = (
            target.context.default_stream(),
            kernel.transform().with_len(20 * kernel.policy().tile() as usize + 7),
        );
        let mut buffers = Vec::new();
        let mut allocate = |bytes: usize| {
            buffers.push(stream.alloc_zeros::<u8>((transform.len() + 3) * bytes).unwrap());
            buffers.last().unwrap().device_ptr(&stream).0 + offset * bytes as u64
        };
        let outputs: Vec<_> = (0..transform.outputs())
            .map(|nth| allocate(transform.output_dtype(nth).unwrap().bytes()))
            .collect();
        let argument = |parameter: &tilebake::Parameter| match parameter.role() {
            Role::Scalar => RawArgument::Integer(2),
            _ => RawArgument::Address(allocate(transform.parameter_dtype(parameter).bytes())),
        };
        let arguments: Vec<_> = transform.parameters().iter().map(argument).collect();
        // SAFETY: the buffers are sized for it, and the emulator runs it at once.
        unsafe {
            gpu.plan_transform_with(kernel, transform)
                .unwrap()
                .run_raw(&stream, &arguments, &outputs)
        }
        .unwrap();
        stream.synchronize().unwrap();

        let counters = device.take_counters();
        let moved = 32 * (counters.global_sectors_read() + counters.global_sectors_written())
            + counters.bulk_bytes_read();
        let ratio = moved as f64 / transform.traffic_bytes() as f64;
        let most = if offset == 0 { 1.02 } else { 1.0 + 2.0 / 20.0 };
        assert!((1.0..=most).contains(&ratio), "{} at {offset}: {ratio}", kernel.name());
        assert_eq!(counters.bank_conflicts(), 0, "{}", kernel.name());
    }
}

#[test]
fn each_arch_gets_its_bytes_in_flight() {
    for kernel in without_rows() {
        let device = Device::from_name(model_for(kernel.arch()).name()).unwrap();
        let (footprint, policy) = (kernel.transform().footprint(), kernel.policy());
        let bytes = if footprint.inputs > 0 { footprint.loaded } else { footprint.stored };
        let of = |items: u32| device.hardware().threads_per_sm * items * bytes;
        let wanted = kernel.arch().bytes_in_flight();
        assert!(
            of(policy.items) >= wanted && of(policy.items - policy.vector) < wanted,
            "{}",
            kernel.name()
        );
    }
    let shape = |name| (kernel(name).threads(), kernel(name).policy().vector, kernel(name).items());
    assert_eq!(
        ["copy_sm80_f32_vector", "copy_sm90_f32_bulk"].map(shape),
        [(128, 4, 4), (256, 4, 8)]
    );
}

#[test]
fn selection_takes_the_newest_arch_and_its_preferred_algorithm() {
    const PICK: &str =
        stock::select_transform(Device::H100, stock::HIGH_LOW.with_len(1 << 28)).kernel().name();
    assert_eq!(PICK, "high_low_sm90_bulk");
    let pick = |device, transform| {
        stock::SET.select_transform(device, transform).map(|choice| choice.kernel().arch())
    };
    let archs = [Device::T4, Device::L4, Device::H200, Device::RTX5090]
        .map(|device| pick(device, stock::AXPY).unwrap());
    assert_eq!(archs, [Arch::Sm75, Arch::Sm80, Arch::Sm90, Arch::Sm100]);
    let rows = [(1, 512), (1, 4096), (8, 1024), (10_000, 1024), (2, 1 << 17), (500, 1 << 17)].map(
        |(rows, columns)| {
            stock::select_transform(Device::H100, stock::RMS_NORM.with_shape(rows, columns))
                .kernel()
                .algorithm()
                .name()
        },
    );
    assert_eq!(rows, ["warp", "block", "block", "warp", "split", "block"]);
    let old_driver = Device::H100.with_driver(tilebake::CudaVersion::new(11, 8));
    assert_eq!(pick(old_driver, stock::COPY), Ok(Arch::Sm80));

    for (device, transform, advice) in [
        (Device::T4, stock::CAST, "add \"sm75\" to `arch`"),
        (Device::A100, stock::AXPY.with_dtype(tilebake::DType::Bf16), "add \"bf16\" to `dtype`"),
        (
            Device::A100,
            stock::AXPY.with_algorithm(TransformAlgorithm::Prefetch),
            "add that to `algorithm`",
        ),
        (Device::A100, stock::AXPY.with_len(usize::MAX), "transform a part at a time"),
        (Device::A100, stock::SOFTMAX.with_len(1 << 31), "fewer than 2^31 rows and columns"),
        (Device::H100, variants::WIDTHS, "declared in another set"),
    ] {
        let message = pick(device, transform).unwrap_err().to_string();
        assert!(message.contains(advice), "{message}");
    }
}

#[test]
fn the_battery_catches_a_kernel_that_is_broken() {
    for (name, from, to, fault) in [
        ("high_low_sm90_async", "cp.async.wait_group 0;", "", Some(FaultKind::AsyncCopyNotAwaited)),
        ("high_low_sm90_bulk", "bar.sync 0;", "", None),
        ("softmax_sm75_f32_block", "bar.sync 0;", "", None),
        ("rms_norm_sm80_bf16_warp", "shfl.sync.bfly", "shfl.sync.idx", None),
        ("softmax_sm90_f32_split", "ld.acquire.gpu", "ld.relaxed.gpu", None),
        (
            "rms_norm_sm80_bf16_block",
            "cp.async.wait_group 0;",
            "",
            Some(FaultKind::AsyncCopyNotAwaited),
        ),
        ("argmax_sm75_warp", "min.s32", "max.s32", None),
        ("scatter_rows_sm80_bf16_warp", "setp.lt.s64", "setp.le.s64", None),
        ("high_low_sm90_vector", "sub.rn.f32", "add.rn.f32", None),
        ("high_low_sm90_prefetch", "setp.lt.u32", "setp.le.u32", None),
    ] {
        let own = kernel(name);
        let code = Code { ptx: own.code().ptx.replace(from, to).leak(), ..own.code() };
        // SAFETY: it runs only on the emulator, which checks every access.
        let (device, outcome) = run_battery(Box::leak(Box::new(unsafe {
            TransformKernel::from_parts(code, own.transform(), own.policy())
        })));
        assert!(outcome.is_err(), "{name}");
        assert!(
            fault.is_none() || device.fault().map(|fault| fault.kind()) == fault,
            "{outcome:?}"
        );
    }
}
