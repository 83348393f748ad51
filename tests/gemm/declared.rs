//! Kernels that the generator chooses from declared shapes, and batch invariance.

use tilebake::__private::{KernelTable, Tables};
use tilebake::{DType, Device, Form, Gemm, Kernel, KernelSet, Layout, Math, Mismatch, Operand};
use tilebake_cli::ops::gemm::{self, Case, Fill};
use tilebake_cli::stock;
use tilebake_emulator::Model;

use crate::{emulate, kernel};

#[tilebake::gemm_kernels(
    name = "qkv",
    arch = [sm80, sm90a],
    dtype = bf16,
    shapes = [{ m = 1..=8192, n = 6144, k = 4096 }],
)]
mod layer {}

#[tilebake::gemm_kernels(arch = sm80, shapes = [{ m = "1..=16", n = 64, k = 256 }], general = true)]
mod with_general {}

#[tilebake::gemm_kernels(
    name = "steady",
    arch = [sm80, sm90a],
    output = f32,
    shapes = [{ m = 1..=4096, n = 1024, k = 1088 }],
    batch_invariant = true,
)]
mod invariant {}

#[test]
fn an_entry_has_a_constant_and_a_few_kernels_that_cover_its_range() {
    assert_eq!(layer::QKV.with_m(1), Gemm::new(1, 6144, 4096, DType::Bf16, Layout::NT));
    assert!((4..=13).contains(&layer::SET.kernels().len()));
    for device in [Device::A100, Device::H100] {
        let mut heights = Vec::new();
        for m in (1..300).chain((300..=8192).step_by(97)).chain([8192]) {
            let pick = layer::select(device, layer::QKV.with_m(m));
            // The stock set declares other sizes of this layer, but none above 8 rows.
            let general = stock::select(device, layer::QKV.with_m(m)).estimate();
            let ratio = pick.estimate().microseconds() / general.microseconds();
            assert!(ratio < 1.15, "{device}, {m} rows: {ratio}");
            heights.push(pick.kernel().tile().m);
        }
        assert!(heights[0] <= 32 && heights[heights.len() - 1] >= 128, "{device}: {heights:?}");
    }
}

#[test]
fn a_call_outside_the_shapes_takes_a_general_kernel_or_says_how_to_get_one() {
    for outside in [
        layer::QKV.with_m(8193),
        layer::QKV.with_m(1).with_n(6152),
        layer::QKV.with_m(1).with_k(8),
        layer::QKV.with_m(1).with_batch(2),
    ] {
        let error = layer::try_select(Device::H100, outside).unwrap_err();
        assert_eq!(error.mismatch(), Mismatch::Shape);
        assert!(error.to_string().ends_with(
            "add it to `shapes` where the kernels are declared, or set `general = true`"
        ));
    }
    assert_eq!(layer::select(Device::H100, layer::QKV.with_m(0)).estimate().blocks(), 0);

    let (_, gpu) = emulate(&with_general::SET, Model::A100);
    for (gemm, specialised) in
        [(with_general::GEMM.with_m(16), true), (with_general::GEMM.with_m(17), false)]
    {
        let kernel = gpu.plan(gemm).unwrap().kernel();
        assert_eq!(kernel.is_specialised(), specialised, "{gemm}");
        gemm::run(&gpu, kernel, &Case::new("either", gemm, Fill::Integers)).unwrap();
    }
}

#[test]
fn the_width_of_a_tile_fills_the_last_wave() {
    #[tilebake::gemm_kernels(arch = sm90a, dtype = bf16, shapes = 256x7168x2048, split = false)]
    mod exact {}
    let pick = exact::select(Device::H100, exact::GEMM);
    // Tiles of 128x128 would leave 20 of the 132 SMs idle.
    assert_eq!((pick.kernel().tile().n % 7, pick.estimate().blocks()), (0, 128));
}

#[tilebake::gemm_kernels(arch = sm80, layouts = nt, tiles = 32x48x32, stages = 3)]
mod undeclared {}

#[tilebake::gemm_kernels(arch = sm80, form = skinny, tiles = 8x16x512)]
mod undeclared_skinny {}

#[test]
fn a_declared_shape_saves_instructions() {
    let (device, gpu) = emulate(&stock::SET, Model::A100);
    let instructions = |kernel: &'static Kernel, size| {
        gemm::run(&gpu, kernel, &Case::sized(kernel, "whole tiles", size, Fill::Integers)).unwrap();
        device.take_counters().instructions() as f64
    };
    for (declared, general, size) in [
        ("declared_sm80_f16_nt_32x48x32_s3_shape1", undeclared::SET, [64, 96, 224]),
        ("unrolled_sm80_f16_nt_8x16x512_skinny_shape1", undeclared_skinny::SET, [8, 48, 1024]),
    ] {
        let share = instructions(kernel(declared), size) / instructions(general.kernels()[0], size);
        assert!(share < 0.95, "{declared}: {share}");
    }
}

/// The bits of the first row of D at each m, and the kernels that gave them.
fn first_rows(
    set: &KernelSet,
    model: Model,
    gemm: Gemm,
    ms: &[usize],
) -> (Vec<Vec<u64>>, Vec<&'static Kernel>) {
    let (_, gpu) = emulate(set, model);
    let row = |&m: &usize| {
        // Values whose sums round, and that do not depend on the matrix's size.
        let case = Case::new("first row", gemm.with_m(m), Fill::Random)
            .holding(Operand::A, |row, k| ((row * 31 + k * 17) % 1021) as f64 / 1021.0 - 0.5);
        let kernel = gpu.plan(case.gemm).unwrap().kernel();
        (gemm::output_bits(&gpu, kernel, &case).unwrap()[..gemm.n()].to_vec(), kernel)
    };
    ms.iter().map(row).unzip()
}

#[test]
fn a_batch_invariant_row_has_the_same_bits_at_every_m() {
    assert!(invariant::STEADY.is_batch_invariant());
    for model in [Model::A100, Model::H100] {
        // On fewer SMs, the pick changes at smaller sizes.
        let gemm = invariant::STEADY.with_sm_limit(16);
        let (rows, kernels) = first_rows(&invariant::SET, model, gemm, &[1, 9, 256]);
        assert!(rows.iter().all(|row| *row == rows[0]), "{model}");
        assert!(kernels[0].tile() != kernels[2].tile(), "{model}: {kernels:?}");
    }
}

#[test]
fn so_it_has_in_the_types_that_several_forms_multiply() {
    #[tilebake::gemm_kernels(arch = [sm89, sm90a], dtype = [f32, tf32, f64, e4m3], layouts = nt)]
    mod general {}
    let types = [
        (DType::F32, Math::Full),
        (DType::F32, Math::Tf32),
        (DType::F64, Math::Full),
        (DType::E4m3, Math::Full),
    ];
    for model in [Model::L4, Model::H100] {
        for (dtype, math) in types {
            let gemm = Gemm::new(1, 128, 384, dtype, Layout::NT).with_math(math).with_sm_limit(1);
            let (rows, kernels) =
                first_rows(&general::SET, model, gemm.with_batch_invariance(true), &[1, 40, 256]);
            assert!(rows.iter().all(|row| *row == rows[0]), "{model}: {kernels:?}");
            assert!(kernels[0].tile() != kernels[2].tile(), "{model}: {kernels:?}");
        }
    }
}

#[test]
fn a_column_major_product_keeps_its_rounding_at_every_m_and_n() {
    let set = |ranges: &[&str]| {
        let keys = "layouts = 'tn'\ncolumn_major = true\nbatch_invariant = true";
        let general =
            "arch = 'sm80'\n[[gemm]]\ndtype = 'f32'\nlayouts = 'tn'\ncolumn_major = true\n";
        let entries = ranges.iter().enumerate().map(|(nth, m)| {
            let shape = format!("{{ m = '{m}', n = '1..=64', k = 64 }}");
            format!("[[gemm]]\nname = 'e{nth}'\ndtype = 'tf32'\n{keys}\nshapes = [{shape}]\n")
        });
        Tables {
            gemms: KernelTable::plain(
                crate::generate(&(general.to_owned() + &entries.collect::<String>())).leak(),
            ),
            ..Tables::EMPTY
        }
        .into_set()
    };
    let gemm = Gemm::new(64, 64, 64, DType::F32, Layout::TN).with_math(Math::Tf32);
    let gemm = gemm.with_column_major(true).with_batch_invariance(true);

    // The f32 kernel could take these, but would round otherwise than the tf32 ones do at 64x64.
    let partial = set(&["64..=4096"]);
    for outside in [gemm.with_m(8), gemm.with_n(65)] {
        assert!(partial.select(Device::A100, outside).is_err(), "{outside}");
        assert!(partial.select(Device::A100, outside.with_batch_invariance(false)).is_ok());
    }

    let (_, gpu) = emulate(&set(&["64..=4096", "1..=63"]), Model::A100);
    let corners = [(8, 64), (64, 64), (300, 64), (300, 1)].map(|(m, n)| {
        let values = |line, k| ((line * 31 + k * 17) % 1021) as f64 / 1021.0 - 0.5;
        let case = Case::new("corner", gemm.with_m(m).with_n(n), Fill::Random);
        let case = case.holding(Operand::A, values).holding(Operand::B, values);
        gemm::output_bits(&gpu, gpu.plan(case.gemm).unwrap().kernel(), &case).unwrap()[0]
    });
    assert_eq!(corners, [corners[0]; 4]);
}

#[test]
fn without_that_mode_it_does_not() {
    #[tilebake::gemm_kernels(arch = sm90a, output = f32, layouts = nt)]
    mod general {}
    let gemm =
        Gemm::new(1, 64, 4096, DType::F16, Layout::NT).with_output(DType::F32).with_sm_limit(8);
    let (rows, kernels) = first_rows(&general::SET, Model::H100, gemm, &[1, 512]);
    assert!(kernels[0].form() == Form::Skinny && rows[0] != rows[1]);
    let (rows, kernels) =
        first_rows(&general::SET, Model::H100, gemm.with_batch_invariance(true), &[1, 512]);
    assert!(kernels[0].tile() != kernels[1].tile() && rows[0] == rows[1]);
}
