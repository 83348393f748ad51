//! Epilogues, two products and tables of rows, on every form.

use cudarc::driver::DevicePtr;
use tilebake::{Arch, Inputs, Kernel, Operand, Pointers, Role, Scaling, Split};
use tilebake_cli::ops::gemm::{self, Case, Fill};
use tilebake_cli::stock;
use tilebake_emulator::{FaultKind, Model};

use crate::battery::pass_on_own_gpus;
use crate::broken::{assert_says, first_failure};
use crate::{edited, emulate, field_offset, fused, fused_variants, kernel_from, model_for};

#[test]
fn every_variant_with_one_product_passes() {
    pass_on_own_gpus(&fused_variants::SET, 70_000, |kernel| kernel.epilogue().products() == 1);
}

#[test]
fn every_variant_with_two_products_passes() {
    pass_on_own_gpus(&fused_variants::SET, 80_000, |kernel| kernel.epilogue().products() == 2);
}

fn gelu(x: f64) -> f64 {
    x * (1.0 + libm::erf(x / 2f64.sqrt())) / 2.0
}

fn gelu_tanh(x: f64) -> f64 {
    x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0
}

fn silu(x: f64) -> f64 {
    x / (1.0 + (-x).exp())
}

/// What the words of a chain can refer to, at one element.
struct Terms {
    acc: f64,
    second: f64,
    by_row: f64,
    by_column: f64,
    residual: f64,
}

type Meaning = fn(Terms) -> f64;

const CHAINS: [(&str, Meaning); 15] = [
    ("bias", |t| t.acc + t.by_column),
    ("row_bias", |t| t.acc + t.by_row),
    ("column_scale", |t| t.acc * t.by_column),
    ("row_scale", |t| t.acc * t.by_row),
    ("residual", |t| t.acc + t.residual),
    ("relu", |t| if t.acc < 0.0 { 0.0 } else { t.acc }),
    ("gelu", |t| gelu(t.acc)),
    ("gelu_tanh", |t| gelu_tanh(t.acc)),
    ("silu", |t| silu(t.acc)),
    ("swiglu", |t| silu(t.acc) * t.second),
    ("geglu", |t| gelu(t.acc) * t.second),
    ("geglu_tanh", |t| gelu_tanh(t.acc) * t.second),
    ("bias+gelu+residual", |t| gelu(t.acc + t.by_column) + t.residual),
    ("residual+row_scale+bias", |t| (t.acc + t.residual) * t.by_row + t.by_column),
    ("swiglu+row_bias+silu", |t| silu(silu(t.acc) * t.second + t.by_row)),
];

/// The checker takes a chain's meaning from the generator, so here it is written out instead.
#[test]
fn each_named_epilogue_means_what_it_says_even_at_the_extremes() {
    const N: usize = 3;
    let a = [-100.0, -14.0, 11.0, 100.0, f32::NAN, 0.0, -0.75, 2.5];
    let (b, second, by_column) = ([1.0, 0.5, -1.0], [3.0, -0.25, 2.0], [0.5, -2.0, 7.0]);
    let by_row = [1.5, -3.0, 0.25, 4.0, 2.0, -1.0, 6.0, 0.5];
    let residual: Vec<_> = (0..a.len() * N).map(|at| at as f32 / 4.0 - 2.0).collect();

    let (_, gpu) = emulate(&stock::SET, Model::A100);
    let stream = gpu.context().default_stream();
    let [on_a, on_b, on_second, on_rows, on_columns, on_residual] =
        [&a[..], &b, &second, &by_row, &by_column, &residual]
            .map(|own| stream.clone_htod(own).unwrap());
    for (chain, meaning) in CHAINS {
        let kernel = fused("dtype = 'f32'", chain);
        assert_eq!(kernel.epilogue().name(), chain);
        let mut inputs = Inputs::new(&on_a, &on_b);
        for word in chain.split('+') {
            inputs = match word {
                "bias" | "column_scale" => inputs.with(word, &on_columns),
                "row_bias" | "row_scale" => inputs.with(word, &on_rows),
                "residual" => inputs.with(word, &on_residual),
                "swiglu" | "geglu" | "geglu_tanh" => inputs.with_second(&on_second),
                _ => inputs,
            };
        }
        let plan = gpu.plan_with(kernel, kernel.product([a.len(), N, 1])).unwrap();
        let mut d = stream.alloc_zeros::<f32>(residual.len()).unwrap();
        plan.run_with(&stream, &mut plan.workspace(&stream).unwrap(), inputs, &mut d).unwrap();

        for (at, got) in stream.clone_dtoh(&d).unwrap().into_iter().map(f64::from).enumerate() {
            let (i, j) = (at / N, at % N);
            let [acc, second, by_row, by_column, residual] =
                [a[i] * b[j], a[i] * second[j], by_row[i], by_column[j], residual[at]]
                    .map(f64::from);
            let want = meaning(Terms { acc, second, by_row, by_column, residual });
            let is_close = (got - want).abs() <= 1e-5 * want.abs().max(1.0);
            assert!(
                is_close || got.is_nan() && want.is_nan(),
                "{chain} of {acc}: {got}, not {want}"
            );
        }
        // The checker's bounds are much tighter.
        gemm::run(&gpu, kernel, &Case::sized(kernel, "random", [33, 40, 50], Fill::Random))
            .unwrap();
    }
}

#[test]
fn a_matrix_can_be_d_itself_in_every_form() {
    for entry in ["roles", "roles_skinny", "roles_hopper", "roles_turns"] {
        let kernel = kernel_from(entry);
        let (_, gpu) = emulate(&stock::SET, model_for(kernel.arch()));
        let stream = gpu.context().default_stream();
        // Small and finite in every type.
        let mut rng = fastrand::Rng::with_seed(1);
        let bytes: Vec<_> = (0..1 << 17).map(|_| rng.u8(0x30..0x40)).collect();
        for (n, parts) in [(96, 1), (95, 1), (96, if kernel.can_split() { 2 } else { 1 })] {
            let gemm =
                kernel.product([70, n, 512]).with_split(Split::Parts(parts)).with_sm_limit(2);
            let plan = gpu.plan_with(kernel, gemm).unwrap();
            let [in_place, apart] = [true, false].map(|in_place| {
                let buffers = [(); 2].map(|()| stream.clone_htod(&bytes).unwrap());
                let [input, d] = buffers.each_ref().map(|buffer| buffer.device_ptr(&stream).0);
                let pointers = Pointers::new(input, input, d).with("r", input).with("c", input);
                let pointers = pointers.with("x", if in_place { d } else { input });
                let mut scratch = plan.workspace(&stream).unwrap();
                // SAFETY: the emulator checks every access, and has finished when the call returns.
                unsafe { plan.run_raw(&stream, &mut scratch, pointers.with_scalar("s", 64)) }
                    .unwrap();
                stream.clone_dtoh(&buffers[1]).unwrap()
            });
            assert!(in_place == apart && apart != bytes, "{entry}, {gemm} in {parts}");
        }
    }
}

/// The fault, if any, when a launch starts early and `written` is the D of the one before it.
fn after_its_writer(kernel: &'static Kernel, written: Operand) -> Option<FaultKind> {
    let (device, gpu) = emulate(&stock::SET, Model::H100);
    let stream = gpu.context().new_stream().unwrap();
    let buffers = [(); 3].map(|()| stream.alloc_zeros::<u8>(4096).unwrap());
    let [zeros, between, last] = buffers.each_ref().map(|buffer| buffer.device_ptr(&stream).0);
    // One row, for which zeros are a valid table.
    let gemm = kernel.product([1, 16, 32]).with_dependent_launch(true);
    let plan = gpu.plan_with(kernel, gemm).unwrap();
    let mut scratch = plan.workspace(&stream).unwrap();
    for (input, d) in [(zeros, between), (between, last)] {
        let at = |operand| if operand == written { input } else { zeros };
        let pointers = Pointers::new(at(Operand::A), at(Operand::B), d);
        let scaled = gemm.scaling() != Scaling::None;
        let pointers = gemm.operands().fold(pointers, |all, own| match own {
            Operand::ScaleA if scaled => all.with_scales(at(own), at(Operand::ScaleB)),
            Operand::SecondScaleB if scaled => all.with_second_scales(at(own)),
            Operand::SecondB => all.with_second(at(own)),
            Operand::RowIndices => all.with_rows(at(own)),
            Operand::Extra(extra) if extra.role() == Role::Scalar => {
                all.with_scalar(extra.name(), 0)
            }
            Operand::Extra(extra) => all.with(extra.name(), at(own)),
            _ => all,
        });
        // SAFETY: the emulator checks every access, and has finished when the call returns.
        unsafe { plan.run_raw(&stream, &mut scratch, pointers) }.unwrap();
    }
    device.fault().map(|fault| fault.kind())
}

#[test]
fn a_kernel_that_starts_early_waits_before_it_reads_any_operand() {
    let runs_on_hopper = |kernel: &&&Kernel| matches!(kernel.arch(), Arch::Sm90 | Arch::Sm90a);
    let kernels: Vec<_> = fused_variants::SET.kernels().iter().filter(runs_on_hopper).collect();
    assert!(!kernels.is_empty());
    for &kernel in kernels {
        let impatient = edited(kernel, |ptx| ptx.replace("griddepcontrol.wait;", ""));
        let gemm = kernel.product([1; 3]);
        let is_read =
            |&own: &Operand| gemm.elements(own) > 0 && !matches!(own, Operand::C | Operand::D);
        for operand in gemm.operands().filter(is_read) {
            let faults = [kernel, impatient].map(|own| after_its_writer(own, operand));
            assert_eq!(faults, [None, Some(FaultKind::MissingGridWait)], "{kernel:?}, {operand}");
        }
    }
}

#[test]
fn a_kernel_that_mixes_up_its_operands_is_caught() {
    for (entry, [right, wrong], offset) in [
        ("roles", ["r", "x"], 0),
        ("roles", ["x", "r"], 24),
        ("roles", ["c", "r"], 8),
        ("roles_hopper", ["x", "c"], 16),
    ] {
        let kernel = kernel_from(entry);
        let [right, wrong] = [right, wrong].map(|name| {
            let operand = kernel.epilogue().operand(name).unwrap();
            format!("[args+{}]", field_offset(operand) + offset)
        });
        let failure = first_failure(edited(kernel, |ptx| ptx.replace(&right, &wrong)));
        assert!(
            ["D[", "OutOfBounds", "Misaligned"].iter().any(|sign| failure.contains(sign)),
            "{failure}"
        );
    }
}

#[test]
fn a_relu_that_drops_nan_is_caught() {
    let kernel = fused("dtype = 'f32'", "|acc| max(acc, 0)");
    let mut config = *kernel.config();
    config.signature.epilogue = fused("dtype = 'f32'", "relu").epilogue();
    // SAFETY: it runs only on the emulator, which checks every access.
    assert_says(
        &first_failure(Box::leak(Box::new(unsafe {
            Kernel::from_parts(kernel.code(), config, kernel.boxes())
        }))),
        "should be NaN",
    );
}
