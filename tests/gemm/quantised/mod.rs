//! Quantised weights: each format on each form, and what is fused around them.

mod calls;
mod declarations;
mod samples;

use tilebake::__private::Lookup;
use tilebake::{Form, Gemm, Group, Kernel, Operand, Packed, Split, Weights, f16};
use tilebake_build::internal::KernelSet;
use tilebake_cli::harness::verify::Trial;
use tilebake_cli::ops::gemm::{self, Case, Fill};
use tilebake_cli::stock;
use tilebake_cli::target::{Scale, Target};
use tilebake_dispatch::internal::Record;
use tilebake_emulator::Model;
use tilebake_host::reference::quantised::{Checkpoint, Contents};

use crate::battery::{pass_as_a_team, pass_cases};
use crate::broken::{assert_says, first_failure};
use crate::{edited, emulate, generate, model_for};

/// One for each way in which codes and scales are stored.
fn formats() -> impl Iterator<Item = Weights> {
    let int4 = [Group::Of32, Group::Of64, Group::Row].map(Weights::Int4);
    let bytes = [Weights::I8(Group::Of32), Weights::E4m3(Group::Of128)];
    Weights::ALL.iter().copied().chain(int4).chain(bytes)
}

fn keys(weights: Weights) -> String {
    let group = weights.group().map(|group| format!("group = '{}'", group.name()));
    format!("weights = '{}'\n{}", weights.name(), group.unwrap_or_default())
}

/// The smallest kernel of a form.
fn smallest(form: Form, arch: &str, dtype: &str, weights: Weights) -> &'static Kernel {
    let depth = Record::of(weights).depth;
    let tile = match form {
        Form::Skinny => format!("8x16x{}'", 8 * depth),
        Form::Swapped => format!("16x64x{depth}'\nstages = '3'"),
        _ => format!("16x32x{depth}'"),
    };
    let types = format!("arch = '{arch}'\ndtype = '{dtype}'\n{}", keys(weights));
    generate(&format!("[[gemm]]\n{types}\nform = '{form}'\nsplit = true\ntiles = '{tile}"))[0]
}

fn checkpoint(weights: Weights, sides: [usize; 2], has_act_order: bool) -> Checkpoint {
    let fill = Fill::Integers;
    Checkpoint::new(Contents { weights, sides, fill, given: None, seed: 1, has_act_order }).unwrap()
}

/// The formats share a battery, and take turns at the targets. Each also runs the cases that show how
/// its own weights are rounded and where they lie.
fn pass_form(form: Form, targets: [[&str; 2]; 2], first_seed: u64) {
    let kernel = |(weights, [arch, dtype]): (_, [&str; 2])| smallest(form, arch, dtype, weights);
    let team: Vec<_> = formats().zip(targets.into_iter().cycle()).map(kernel).collect();
    pass_as_a_team(&team, first_seed);
    for kernel in team {
        pass_cases(kernel, model_for(kernel.arch()), first_seed, |_, case| {
            case.name == "each weight alone" || case.has_act_order
        });
    }
}

#[test]
fn every_format_passes_in_the_skinny_form() {
    pass_form(Form::Skinny, [["sm80", "bf16"], ["sm80", "f16"]], 70_000);
}

#[test]
fn every_format_passes_in_the_multistage_form() {
    pass_form(Form::Multistage, [["sm75", "f16"], ["sm80", "bf16"]], 71_000);
}

#[test]
fn every_format_passes_in_the_swapped_form() {
    pass_form(Form::Swapped, [["sm90a", "bf16"], ["sm90a", "f16"]], 72_000);
}

#[test]
fn epilogues_two_products_indexed_rows_and_declared_shapes_pass() {
    let (declared, general): (Vec<_>, _) = generate(include_str!("../quantised.toml"))
        .into_iter()
        .partition(|kernel| kernel.is_specialised());
    pass_as_a_team(&general, 73_000);
    pass_as_a_team(&declared, 74_000);
}

#[test]
fn a_weight_that_is_wrong_in_its_last_bits_is_caught() {
    let kernel = smallest(Form::Skinny, "sm80", "f16", Weights::Q4_0);
    let with = |from, to| first_failure(edited(kernel, |ptx| ptx.replace(from, to)));
    assert_says(&with("0xf000f,", "0xe000f,"), "but should be");
    // Scales that are powers of two hide this from the exact cases.
    let coarse = |line: &str| match line.strip_prefix("\tmul.rn.f16x2 ") {
        Some(rest) => {
            format!("{line}and.b32 {0},{0},0xfffcfffc;\n", rest.split(',').next().unwrap())
        }
        None => line.to_owned(),
    };
    let coarse = edited(kernel, |ptx| ptx.split_inclusive('\n').map(coarse).collect());
    assert_says(&first_failure(coarse), "but should be");
}

#[test]
fn the_trials_for_a_gpu_take_quantised_weights() {
    let (device, gpu) = emulate(&stock::SET, Model::H100);
    let target = Target::emulate(device).unwrap();
    let kernel = smallest(Form::Multistage, "sm90a", "bf16", Weights::Q5_1);
    for trial in [Trial::RealSize, Trial::Races, Trial::Streams, Trial::Tall, Trial::Wrap] {
        let outcome = trial.run(&target, &gpu, kernel, Scale::Rehearsal);
        outcome.unwrap_or_else(|error| panic!("{}: {error:#}", trial.name()));
    }
}

#[test]
fn every_format_can_be_looked_up() {
    let (device, gpu) = emulate(&stock::SET, Model::H100);
    let target = Target::emulate(device).unwrap();
    for (weights, (arch, dtype)) in
        formats().zip([("sm75", "f16"), ("sm90", "bf16")].iter().cycle())
    {
        let manifest = format!("[[lookup]]\narch = '{arch}'\ndtype = '{dtype}'\n{}", keys(weights));
        let kernel = KernelSet::from_toml(&manifest, "").unwrap().leak::<Lookup>().kernels[0];
        let outcome = Trial::Battery.run(&target, &gpu, kernel, Scale::Rehearsal);
        outcome.unwrap_or_else(|error| panic!("{}: {error:#}", kernel.name()));
    }
}

/// With the kernels that the generator chooses for each layer, on every block.
#[test]
fn decoding_reads_the_packed_weights_once() {
    let layers = [
        (Weights::Int4(Group::Of128), 8, 4096, Model::H100),
        (Weights::Q4K, 1, 2304, Model::A100),
        (Weights::Q6K, 8, 1536, Model::H100),
        (Weights::Mxfp4, 1, 2880, Model::A100),
        (Weights::Nvfp4, 4, 1056, Model::H100),
    ];
    for (weights, m, k, model) in layers {
        let (device, gpu) = emulate(&stock::SET, model);
        let arch = if model == Model::H100 { "sm90a" } else { "sm80" };
        let shape = format!("shapes = '{m}x256x{k}'");
        let kernels = generate(&format!("[[gemm]]\narch = '{arch}'\n{shape}\n{}", keys(weights)));
        let plan = gpu.plan_with(kernels[0], kernels[0].product([m, 256, k])).unwrap();

        let stream = gpu.context().default_stream();
        let checkpoint = checkpoint(weights, [256, k], false);
        let packed = Packed::new(&stream, &checkpoint.quantised().unwrap()).unwrap();
        let [x, mut y] = [m * k, m * 256].map(|len| stream.alloc_zeros::<f16>(len).unwrap());
        plan.run(&stream, &mut plan.workspace(&stream).unwrap(), &x, &packed, &mut y).unwrap();
        let read = device.take_counters().bytes_read_from(packed.address(&stream));
        let share = read as f64 / packed.bytes() as f64;
        assert!((0.98..=1.05).contains(&share), "{}: {share}", plan.kernel().name());
    }
}

#[test]
fn random_formats_shapes_offsets_and_splits_are_exact() {
    let (device, gpu) = emulate(&stock::SET, Model::H100);
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..12 {
        let weights = rng.choice(Vec::from_iter(formats())).unwrap();
        let form = rng.choice([Form::Skinny, Form::Multistage, Form::Swapped]).unwrap();
        let kernel = smallest(form, "sm90a", rng.choice(["f16", "bf16"]).unwrap(), weights);
        let size = [rng.usize(1..40), rng.usize(1..100), rng.usize(1..1500)];
        let split = rng.choice([Split::Auto, Split::Stream, Split::Parts(3)]).unwrap();
        let case = Case::sized(kernel, "random", size, Fill::Integers)
            .with(|gemm: Gemm| gemm.with_batch(rng.usize(1..3)))
            .padded(1, rng.usize(..3) * rng.usize(..9))
            .offset(Operand::A, rng.usize(..3))
            .split(split)
            .on_sms(rng.usize(1..9));
        device.set_schedule(tilebake_emulator::Schedule::seeded(rng.u64(..)));
        let verdict = gemm::run(&gpu, kernel, &case);
        let verdict =
            verdict.unwrap_or_else(|error| panic!("{kernel:?}, {}: {error:#}", case.gemm));
        assert_eq!(verdict.compared, size[0] * size[1] * case.gemm.batches()[1]);
    }
}
