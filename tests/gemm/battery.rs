//! Every kernel passes the battery, and random cases besides.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tilebake::{Arch, Kernel, KernelSet, Operand, Split};
use tilebake_cli::ops::gemm::{self, Case, Fill};
use tilebake_cli::stock;
use tilebake_cli::target::Target;
use tilebake_emulator::{Model, Schedule};

use crate::{all_kernels, emulate, hopper_variants, model_for, variants};

/// The case that takes a kernel through all of its loops and edges, on the fast path.
const CORE_CASE: &str = "ragged, rows on 16 bytes, at the end";

/// Runs each case of each kernel that `keep` holds for.
pub fn pass(set: &KernelSet, model: Model, first_seed: u64, keep: impl Fn(&Kernel) -> bool) {
    let kernels: Vec<_> = set.kernels().iter().filter(|kernel| keep(kernel)).collect();
    assert!(!kernels.is_empty());
    for (kernel, seed) in kernels.into_iter().zip(first_seed..) {
        pass_cases(kernel, model, seed, |_, _| true);
    }
}

/// As [`pass`], with each kernel on the GPU of its own architecture.
pub fn pass_on_own_gpus(set: &KernelSet, first_seed: u64, keep: impl Fn(&Kernel) -> bool) {
    let kept = set.kernels().iter().filter(|kernel| keep(kernel));
    let archs: BTreeSet<_> = kept.map(|kernel| kernel.arch()).collect();
    assert!(!archs.is_empty());
    for arch in archs {
        pass(set, model_for(arch), first_seed, |kernel| kernel.arch() == arch && keep(kernel));
    }
}

/// The kernels take turns at the battery's cases, apart from one that all of them run.
pub fn pass_as_a_team(team: &[&'static Kernel], first_seed: u64) {
    for (place, kernel) in team.iter().enumerate() {
        pass_cases(kernel, model_for(kernel.arch()), first_seed + place as u64, |turn, case| {
            turn % team.len() == place || case.name == CORE_CASE
        });
    }
}

/// Runs the cases that `keep` holds for, by their place in the battery. Each has its own schedule.
pub fn pass_cases(
    kernel: &'static Kernel,
    model: Model,
    first_seed: u64,
    keep: impl Fn(usize, &Case) -> bool,
) {
    let (device, gpu) = emulate(&stock::SET, model);
    let target = Target::emulate(device.clone()).unwrap();
    let cases = gemm::battery_on(&target, kernel);
    for (turn, case) in cases.iter().enumerate().filter(|&(turn, case)| keep(turn, case)) {
        let (name, seed) = (kernel.name(), first_seed + turn as u64);
        device.set_schedule(Schedule::seeded(seed));
        if let Err(error) = gemm::run_on(&target, &gpu, kernel, case) {
            panic!("{name}, {} ({}) on {model}, seed {seed}: {error:#}", case.name, case.gemm);
        }
    }
    assert!(device.take_counters().launches() > 0, "{kernel:?} did not run");
}

/// The variants take the whole battery down each path, on small tiles. The stock kernels' tiles are
/// large, so those of one form and kind of sum share a battery. `tilebake verify` runs all of each.
fn pass_stock(first_seed: u64, keep: impl Fn(Arch) -> bool) {
    let mut teams = BTreeMap::<_, Vec<_>>::new();
    let general = stock::SET.kernels().iter().filter(|kernel| !kernel.is_specialised());
    for &kernel in general.filter(|kernel| keep(kernel.arch())) {
        let kind = (kernel.form().name(), kernel.dtype().sum_type(), kernel.uses_tensor_cores());
        teams.entry(kind).or_default().push(kernel);
    }
    assert!(!teams.is_empty());
    teams.values().for_each(|team| pass_as_a_team(team, first_seed));
}

#[test]
fn the_general_hopper_kernels_pass() {
    pass_stock(10_000, |arch| arch == Arch::Sm90a);
}

#[test]
fn the_other_general_kernels_pass() {
    pass_stock(0, |arch| arch != Arch::Sm90a);
}

/// Filling the largest layers takes long; `tilebake verify` runs those too.
#[test]
fn the_specialised_kernels_pass_at_full_size_on_sampled_blocks() {
    let (device, gpu) = emulate(&stock::SET, Model::H100);
    let target = Target::emulate(device.clone()).unwrap();
    let quick = |kernel: &&&Kernel| {
        kernel.is_specialised() && kernel.smallest_product().elements(Operand::B) < 12 << 20
    };
    for kernel in stock::SET.kernels().iter().filter(quick) {
        let case = &gemm::battery_on(&target, kernel)[0];
        let verdict = gemm::run_on(&target, &gpu, kernel, case);
        assert!(
            verdict.unwrap_or_else(|error| panic!("{}: {error:#}", kernel.name())).compared > 0
        );
    }
    assert!(device.take_counters().launches() > 20);
}

#[test]
fn every_variant_passes() {
    pass(&variants::SET, Model::B200, 30_000, |_| true);
}

#[test]
fn every_hopper_variant_passes() {
    pass(&hopper_variants::SET, Model::H200, 40_000, |_| true);
}

#[test]
fn random_shapes_strides_offsets_and_splits_are_exact() {
    let gpus = [Model::H100, Model::Spark].map(|model| emulate(&variants::SET, model));
    let mut kernels = all_kernels();
    // Unpromoted sums of integers are exact only while they are small.
    kernels.retain(|kernel| {
        !kernel.is_specialised() && kernel.math() != tilebake::Math::FastAccumulation
    });
    let side = |most: usize| prop_oneof![0..most, (0..most / 16).prop_map(|chunks| chunks * 16)];
    let slack =
        || prop::array::uniform4(prop_oneof![6 => Just(0usize), 2 => Just(16), 1 => 0..16usize]);
    let split =
        prop_oneof![Just(Split::Auto), Just(Split::Stream), (1..6u32).prop_map(Split::Parts)];
    let cases = (
        prop::sample::select(kernels),
        (
            side(160),
            side(160),
            side(700),
            prop_oneof![3 => Just([1, 1]), 1 => [1..3usize, 0..4usize]],
        ),
        (slack(), slack()),
        (-2..=2i8, -2..=2i8),
        (split, 1..9u32),
        any::<(bool, bool, bool, u64)>(),
    );
    let config = Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new(config)
        .run(
            &cases,
            |(
                kernel,
                (m, n, k, batches),
                (padding, offsets),
                (alpha, beta),
                (split, sms),
                flags,
            )| {
                let (separate_c, margins, early, seed) = flags;
                let (device, gpu) = &gpus[usize::from(kernel.arch() > Arch::Sm90a)];
                let is_grouped = kernel.smallest_product().groups().is_some();
                let batches = if is_grouped { [1, 1] } else { batches };
                let gemm = Case::sized(kernel, "random", [m, n, k], Fill::Integers)
                    .gemm
                    .with_batches(batches)
                    .with_sm_limit(sms)
                    .with_dependent_launch(early);
                let gemm = if kernel.can_split() { gemm.with_split(split) } else { gemm };
                let mut case =
                    Case { separate_c, margins, ..Case::new("random", gemm, Fill::Integers) }
                        .offsets(offsets)
                        .scaled(alpha.into(), beta.into());
                for (operand, padding) in Operand::PLAIN.into_iter().zip(padding) {
                    case = case.pitch(operand, gemm.pitch(operand) + padding);
                }
                device.set_schedule(Schedule::seeded(seed));
                let verdict = gemm::run(gpu, kernel, &case)
                    .map_err(|error| TestCaseError::fail(format!("{error:#}")))?;
                prop_assert_eq!(verdict.compared, m * n * batches[0] * batches[1]);
                Ok(())
            },
        )
        .unwrap();
}
