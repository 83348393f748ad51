//! Grouped products and their routing, through the harness that `tilebake verify` uses.

use tilebake::__private::RoutingStep;
use tilebake::{Gemm, Kernel, RoutingKernel, Scaling};
use tilebake_build::internal::KernelSet;
use tilebake_cli::harness::verify::{AnyKernel, Trial};
use tilebake_cli::kernels::bake;
use tilebake_cli::ops::gemm::{self, Case, Division, Fill};
use tilebake_cli::stock;
use tilebake_cli::target::{Scale, Target};
use tilebake_emulator::{Model, Schedule};

use crate::battery::pass_as_a_team;
use crate::broken::{assert_says, first_failure};
use crate::{edited, emulate, generate, model_for};

/// The manifest's kernels, which are generated once.
fn set() -> tilebake::KernelSet {
    static SET: std::sync::OnceLock<tilebake::KernelSet> = std::sync::OnceLock::new();
    *SET.get_or_init(|| bake(include_str!("groups.toml")).unwrap())
}

fn kernel(start: &str) -> &'static Kernel {
    set().kernels().iter().find(|kernel| kernel.name().starts_with(start)).expect(start)
}

fn try_trial(
    trial: Trial,
    set: tilebake::KernelSet,
    kernel: &'static dyn AnyKernel,
) -> Result<(), String> {
    let (device, gpu) = emulate(&set, model_for(kernel.facts().arch));
    let target = Target::emulate(device.clone()).unwrap();
    let outcome = trial.run(&target, &gpu, kernel, Scale::Rehearsal);
    assert!(device.take_counters().launches() > 0, "{} did not run", kernel.facts().name);
    outcome.map_err(|error| format!("{}, {trial:?}: {error:#}", kernel.facts().name))
}

#[test]
fn every_form_and_kind_of_weights_passes() {
    let (declared, general): (Vec<_>, _) =
        set().kernels().iter().partition(|kernel| kernel.is_specialised());
    pass_as_a_team(&general, 80_000);
    pass_as_a_team(&declared, 81_000);
}

/// Both a row times its pitch and a group times its stride, on each main loop.
#[test]
fn offsets_do_not_wrap_at_32_bits() {
    for name in ["decode_sm80", "roles_sm80", "hopper", "swapped"] {
        assert_eq!(try_trial(Trial::Wrap, set(), kernel(name)), Ok(()));
    }
    let combine = set().routing_kernels().iter().find(|own| own.step() == RoutingStep::Combine);
    assert_eq!(try_trial(Trial::Wrap, set(), *combine.unwrap()), Ok(()));
}

/// Each group has more than one block of scales each way, and A's are gathered with its rows.
#[test]
fn random_tables_are_exact_with_block_scales() {
    let (device, gpu) = emulate(&set(), Model::H100);
    let mut rng = fastrand::Rng::with_seed(1);
    let scaled = set().kernels().iter().filter(|kernel| kernel.scaling() == Scaling::Block);
    for (turn, &kernel) in scaled.cycle().take(6).enumerate() {
        let top_k = rng.usize(1..4);
        let size = [top_k * rng.usize(1..30), rng.usize(129..140), 16 * rng.usize(9..17)];
        let ids = Vec::from_iter((0..size[0]).map(|_| rng.u32(..3) * rng.u32(..3)));
        let route = |gemm: Gemm| gemm.with_gather(top_k).with_scatter(turn >= 4);
        let case = Case::sized(kernel, "random", size, Fill::Integers).on_sms(rng.usize(1..9));
        let case = if turn < 2 { case } else { case.with(route) };
        device.set_schedule(Schedule::seeded(rng.u64(..)));
        let verdict = gemm::run(&gpu, kernel, &case.divided(Division::Given(ids.into())));
        let verdict = verdict.unwrap_or_else(|error| panic!("{kernel:?}, {size:?}: {error:#}"));
        assert_eq!(verdict.compared, size[0] * size[1]);
    }
}

#[test]
fn a_layer_that_is_too_large_to_emulate_runs_its_last_rows() {
    let (device, gpu) = emulate(&set(), Model::A100);
    let case = Case::sized(kernel("turing"), "large", [4096, 512, 256], Fill::Integers);
    let verdict = gemm::run_on(&Target::emulate(device).unwrap(), &gpu, kernel("turing"), &case);
    let verdict = verdict.unwrap();
    assert_eq!((verdict.sampled_blocks, verdict.compared), (Some(16), 3 * 512));
}

#[test]
fn a_kernel_that_keeps_a_bad_offset_to_itself_is_caught() {
    let is_report = |line: &&str| line.contains(".or.b32") && line.contains("global");
    let silent = |ptx: &str| ptx.split_inclusive('\n').filter(|line| !is_report(line)).collect();
    assert_says(&first_failure(edited(kernel("decode_sm80"), silent)), "was not reported");
}

#[test]
fn every_step_of_a_routing_passes() {
    for set in [set(), stock::SET] {
        // A sort has a block for each expert.
        let is_quick = |kernel: &&&RoutingKernel| {
            kernel.step() != RoutingStep::Sort || kernel.routing().experts() < 1024
        };
        assert!(!set.routing_kernels().is_empty());
        for &kernel in set.routing_kernels().iter().filter(is_quick) {
            assert_eq!(try_trial(Trial::Battery, set, kernel), Ok(()));
        }
    }
}

#[test]
fn a_routing_that_is_broken_on_purpose_is_caught() {
    for (name, from, to, words) in [
        // Negative logits are then in the wrong order.
        ("odd_sm75_choose", ",2147483647,0,", ",0,0,", "but should"),
        ("largest_sm90_combine", "fma.rn.f32", "fma.rz.f32", "but should be"),
    ] {
        let kernel = set().routing_kernels().iter().find(|own| own.name() == name).expect(name);
        let ptx = kernel.code().ptx.replace(from, to);
        assert!(ptx != kernel.code().ptx, "{name} has no `{from}`");
        let code = tilebake::__private::Code { ptx: ptx.leak(), ..kernel.code() };
        // SAFETY: it runs only on the emulator, which checks every access.
        let broken = Box::leak(Box::new(unsafe { kernel.with_code(code) }));
        assert_says(&try_trial(Trial::Battery, set(), broken).unwrap_err(), words);
    }
}

#[test]
fn groups_are_part_of_a_kernel_s_id_and_of_what_is_tuned() {
    let entry = |groups| {
        format!("gemm = {{ arch = 'sm80', tiles = '32x32x32', shapes = '8x32x32', {groups} }}")
    };
    let [none, two, three] =
        ["split = false", "groups = 2", "groups = 3"].map(|own| generate(&entry(own))[0].id());
    assert!(none != two && two != three);
    let workloads =
        KernelSet::from_toml(&entry("groups = 3"), "").unwrap().declared::<Gemm>().workloads();
    assert!(workloads[0].to_string().contains("groups = 3"), "{}", workloads[0]);
}

#[test]
fn a_mistake_says_what_to_write() {
    let plain = "a row-major A, and no batch, indexed rows or split";
    for (entry, expected) in [
        ("gemm = { groups = 0 }", "1 to 1024"),
        ("gemm = { groups = 1025 }", "1 to 1024"),
        ("gemm = { groups = 'many' }", "`groups`"),
        ("gemm = { groups = 8, layouts = 'tn' }", plain),
        ("gemm = { groups = 8, column_major = true }", plain),
        ("gemm = { groups = 8, indexed_rows = true }", plain),
        ("gemm = { groups = 8, tiles = '64x64x64', split = true }", "leave `split` out"),
        ("gemm = { groups = 8, split = true }", "leave `split` out"),
        (
            "gemm = { groups = 8, arch = 'sm90a', tiles = '64x64x64', cluster = '2x1' }",
            "no clusters",
        ),
        ("gemm = { groups = 8, shapes = [{ m = 8, n = 8, k = 8, batch = 2 }] }", "has no batch"),
        ("routing = { top_k = 2 }", "`experts` is missing"),
        ("routing = { experts = 8 }", "`top_k` is missing"),
        ("routing = { experts = 1025, top_k = 2 }", "1 to 1024"),
        ("routing = { experts = 8, top_k = 9 }", "1 to 8"),
        ("routing = { experts = 64, top_k = 33 }", "1 to 32"),
        ("routing = { experts = 8, top_k = 2, logits = 'i8' }", "f16, bf16, f32"),
        ("routing = { experts = 8, top_k = 2, dtype = 'bf16', arch = 'sm75' }", "sm75 has no bf16"),
        ("routing = { experts = 8, top_k = 2, normalize = true }", "normalise"),
    ] {
        let outcome = KernelSet::from_toml(&format!("arch = 'sm80'\n{entry}"), "k.toml");
        let error = outcome.expect_err(entry).to_string();
        assert!(error.starts_with("k.toml:2:") && error.contains(expected), "{entry}: {error}");
    }
}
