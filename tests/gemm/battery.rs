//! Every kernel passes the battery, and random cases besides.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tilebake::{DType, KernelSet, Operand};
use tilebake_cli::check::{self, Case, Fill};
use tilebake_cli::stock;
use tilebake_emulator::{Model, Schedule};

use crate::{emulate, variants};

/// Runs each case of each kernel that `keep` holds for, under a schedule of its own.
pub fn pass(
    set: &KernelSet,
    model: Model,
    first_seed: u64,
    keep: impl Fn(&tilebake::Kernel) -> bool,
) {
    let (device, gpu) = emulate(set, model);
    let mut seed = first_seed;
    for kernel in set.kernels().iter().filter(|kernel| keep(kernel)) {
        for case in check::battery(kernel) {
            seed += 1;
            device.set_schedule(Schedule::seeded(seed));
            if let Err(error) = check::run(&gpu, kernel, &case) {
                panic!("{}, {} ({}), seed {seed}: {error:#}", kernel.name(), case.name, case.gemm);
            }
        }
    }
    assert!(device.take_counters().matrix_instructions() > 0, "no kernel ran");
}

#[test]
fn the_stock_f16_kernels_pass() {
    pass(&stock::SET, Model::A100, 0, |kernel| kernel.dtype() == DType::F16);
}

#[test]
fn the_stock_bf16_kernels_pass() {
    pass(&stock::SET, Model::H100, 1000, |kernel| kernel.dtype() == DType::Bf16);
}

#[test]
fn every_variant_passes() {
    pass(&variants::SET, Model::A100, 2000, |_| true);
}

#[test]
fn random_shapes_pitches_offsets_and_scales_are_exact() {
    let (device, gpu) = emulate(&variants::SET, Model::A100);
    let kernels = [variants::SET.kernels(), stock::SET.kernels()].concat();
    let side = |most: usize| prop_oneof![0..most, (0..most / 8).prop_map(|chunks| chunks * 8)];
    let slack =
        || prop::array::uniform4(prop_oneof![4 => Just(0usize), 1 => Just(8), 1 => 0..8usize]);
    let cases = (
        prop::sample::select(kernels),
        (side(160), side(160), side(700)),
        (slack(), slack()),
        (-2..=2i8, -2..=2i8),
        any::<(bool, bool, u64)>(),
    );
    let config = Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new(config)
        .run(&cases, |(kernel, (m, n, k), (padding, offsets), (alpha, beta), flags)| {
            let (separate_c, margins, seed) = flags;
            let gemm = kernel.product([m, n, k]);
            let mut case =
                Case { separate_c, margins, offsets, ..Case::new("random", gemm, Fill::Integers) }
                    .scaled(alpha.into(), beta.into());
            for (operand, padding) in
                [Operand::A, Operand::B, Operand::C, Operand::D].into_iter().zip(padding)
            {
                case = case.pitch(operand, gemm.pitch(operand) + padding);
            }
            device.set_schedule(Schedule::seeded(seed));
            let verdict = check::run(&gpu, kernel, &case)
                .map_err(|error| TestCaseError::fail(format!("{error:#}")))?;
            prop_assert_eq!(verdict.compared, m * n);
            Ok(())
        })
        .unwrap();
}
