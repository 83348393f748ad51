//! The SpMV kernels: their numbers and their traffic.

use tilebake::{Arch, Csr, DType, SpmvKernel};
use tilebake_cli::ops::spmv::{self, Case, Values};
use tilebake_cli::stock;
use tilebake_dispatch::internal::Code;
use tilebake_emulator::{Model, Schedule};
use tilebake_host::sparse::generate::Structure;

use crate::emulate;

pub fn kernel(name: &str) -> &'static SpmvKernel {
    stock::SET.spmv_kernels().iter().find(|kernel| kernel.name().ends_with(name)).expect(name)
}

fn run_battery(kernel: &'static SpmvKernel, model: Model) -> anyhow::Result<()> {
    let (device, target, gpu) = emulate(stock::SET, model);
    (0..).zip(spmv::battery(kernel)).try_for_each(|(seed, case)| {
        device.set_schedule(Schedule::seeded(seed));
        spmv::run(&target, &gpu, kernel, &case).map_err(|error| error.context(case.name))
    })
}

#[test]
fn every_pairing_of_types_passes_the_battery_on_every_kernel() {
    assert_eq!(stock::SET.spmv_kernels().len(), 2 * 4 * 2 * 13);
    for (kernel, &model) in stock::SET.spmv_kernels().iter().zip(Model::ALL.iter().cycle()) {
        let model = if kernel.arch() == Arch::Sm75 { model } else { Model::H100 };
        run_battery(kernel, model).unwrap_or_else(|error| panic!("{}: {error:#}", kernel.name()));
    }
}

/// Lengths near a lane's eight entries and a step's 256 are where the balanced kernel has its cases.
#[test]
fn random_patterns_are_exact() {
    let (device, target, gpu) = emulate(stock::SET, Model::H100);
    let mut rng = fastrand::Rng::with_seed(8);
    for round in 0..200 {
        let scale = rng.choice([2, 9, 40, 300]).unwrap();
        let length = |rng: &mut fastrand::Rng| match rng.u8(..12) {
            0 => 256 * rng.usize(1..4) + rng.usize(..3) - 1,
            1 | 2 => 0,
            _ => rng.usize(..scale),
        };
        let lengths: Vec<_> =
            (0..rng.usize(1..3000 / (scale + 60))).map(|_| length(&mut rng)).collect();
        // Up to nine clusters of columns, which is one more than a step has windows.
        let (clusters, width) = (rng.usize(1..=9), rng.choice([5, 8192, 8193]).unwrap());
        let column = |_, random: usize| {
            random % clusters * 9000 + [0, width - 1, random % width][random / 16 % 3]
        };
        let values = if round % 4 == 0 { Values::Poisoned } else { Values::Integers };
        let case =
            Case::new("random", values, &lengths, 81_000, column).scaled(2.0, f64::from(round % 2));
        let kernel = if round % 4 == 3 {
            rng.choice(stock::SET.spmv_kernels()).unwrap()
        } else {
            kernel("f16_f32_balanced")
        };
        device.set_schedule(Schedule::seeded(round as u64));
        spmv::run(&target, &gpu, kernel, &case)
            .unwrap_or_else(|error| panic!("{} on {lengths:?}: {error:#}", kernel.name()));
    }
}

#[test]
fn a_warp_to_each_of_more_than_2_to_the_27_rows_does_not_wrap() {
    let (_, target, gpu) = emulate(stock::SET, Model::A100);
    spmv::tall_identity(&target, &gpu, kernel("_f16_f32_vector32"), (1 << 27) + 1).unwrap();
}

/// In the emulator's count, which has no cache: each array is read once, and y written once.
#[test]
fn the_balanced_kernel_reads_no_more_than_its_footprint() {
    let (device, target, gpu) = emulate(stock::SET, Model::H100);
    let (stream, matrix) =
        (target.context.default_stream(), Structure::Stencil.generate(60_000, 1));
    let csr =
        Csr::new(matrix.rows, matrix.columns, &matrix.offsets, &matrix.indices, &matrix.values)
            .unwrap();
    let plan = gpu.plan_spmv_with(kernel("_f16_f32_balanced"), &stream, &csr).unwrap();
    let (x, mut y) = (
        stream.alloc_zeros::<f32>(matrix.columns).unwrap(),
        stream.alloc_zeros(matrix.rows).unwrap(),
    );
    plan.run(&stream, &mut plan.workspace(&stream).unwrap(), &x, &mut y).unwrap();

    let bytes_per_entry = plan.footprint_bytes() as f64 / matrix.entries() as f64;
    assert!(plan.pattern().is_local() && bytes_per_entry < 4.4, "{bytes_per_entry}");
    let counters = device.take_counters();
    // A gather takes at most a sector for each entry, and a step's rows straddle up to two more.
    assert!(
        32 * counters.global_sectors_read() < plan.footprint_bytes() + 32 * matrix.entries() as u64
    );
    assert!(32 * counters.global_sectors_written() < 4 * matrix.rows as u64 * 3 / 2);
    assert_eq!((plan.kernel().compute(), counters.launches()), (DType::F32, 1));
}

#[test]
fn the_battery_catches_a_kernel_that_is_broken() {
    for (name, from, to) in [
        ("_f32_f32_balanced", "bar.warp.sync -1;", ""),
        ("_f32_f32_balanced", "atom.acq_rel", "atom.relaxed"),
        ("_f32_f32_packed4", "setp.neu.f32", "setp.num.f32"),
        ("_f32_f32_vector8", "shfl.sync.bfly", "shfl.sync.idx"),
    ] {
        let own = kernel(name);
        let code = Code { ptx: own.code().ptx.replace(from, to).leak(), ..own.code() };
        // SAFETY: it runs only on the emulator, which checks every access.
        let broken =
            Box::leak(Box::new(unsafe { SpmvKernel::from_parts(code, own.spmv(), own.method()) }));
        let error = run_battery(broken, Model::A100).expect_err(from);
        assert!(!format!("{error:#}").contains("cannot compile"), "{error:#}");
    }
}
