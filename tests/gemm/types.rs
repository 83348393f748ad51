//! The battery for every input type, on the GPU of each architecture.

use tilebake::{DType, Gemm, Kernel, Layout, Math, Operand};
use tilebake_cli::ops::gemm::{self, Case, Fill};
use tilebake_cli::stock;
use tilebake_emulator::Model;

use crate::battery::pass_on_own_gpus;
use crate::broken::{assert_says, first_failure};
use crate::{edited, emulate, kernel_from, model_for, type_variants};

#[test]
fn every_variant_of_up_to_16_bits_passes() {
    pass_on_own_gpus(&type_variants::SET, 50_000, |kernel| kernel.dtype().bytes() <= 2);
}

#[test]
fn every_variant_of_32_and_64_bits_passes() {
    pass_on_own_gpus(&type_variants::SET, 60_000, |kernel| kernel.dtype().bytes() > 2);
}

/// The first element of D.
fn result(kernel: &'static Kernel, case: &Case) -> f32 {
    let (_, gpu) = emulate(&stock::SET, model_for(kernel.arch()));
    f32::from_bits(gemm::output_bits(&gpu, kernel, case).unwrap()[0] as u32)
}

/// One product of 256 x 256, and 16383 of 1 x 1.
#[test]
fn ada_keeps_the_small_terms_of_fp8_sums_unless_fast_accumulation_is_asked_for() {
    let sum = |entry| {
        let kernel = kernel_from(entry);
        let case = Case::sized(kernel, "one large product", [1, 1, 16384], Fill::Ones)
            .holding(Operand::A, |_, k| if k == 0 { 256.0 } else { 1.0 })
            .holding(Operand::B, |k, _| if k == 0 { 256.0 } else { 1.0 });
        result(kernel, &case.split(tilebake::Split::Parts(1)).within(0.25))
    };
    for promoted in [sum("ada"), sum("ada_skinny")] {
        assert!((promoted / 81919.0 - 1.0).abs() < 0.002, "{promoted}");
    }
    assert_eq!(sum("ada_fast"), 65536.0);
}

#[test]
fn f32_is_multiplied_as_tf32_only_on_request() {
    for &model in Model::ALL {
        let (_, gpu) = emulate(&stock::SET, model);
        let math = |math| {
            let large = Gemm::new(4096, 4096, 4096, DType::F32, Layout::NT).with_math(math);
            gpu.plan(large).unwrap().kernel().math()
        };
        let allowed = if model == Model::T4 { Math::Full } else { Math::Tf32 };
        assert_eq!([math(Math::Full), math(Math::Tf32)], [Math::Full, allowed], "{model}");

        let plan = gpu.plan(Gemm::new(1, 1, 1, DType::F32, Layout::NN)).unwrap();
        let stream = gpu.context().default_stream();
        let [a, b, mut d] = [1024.5f32, 1.0, 0.0].map(|value| stream.clone_htod(&[value]).unwrap());
        plan.run(&stream, &mut plan.workspace(&stream).unwrap(), &a, &b, &mut d).unwrap();
        assert_eq!(stream.clone_dtoh(&d).unwrap(), [1024.5], "{model}");
    }
}

/// The first failure of a kernel that clears low bits of a factor before each FMA.
fn with_narrower_factors(entry: &str, ty: &str, mask: &str) -> String {
    let narrow = |line: &str| match line.strip_prefix(&format!("\tfma.rn.f{ty} ")) {
        Some(operands) => {
            format!("and.b{ty} {0},{0},{mask};\n{line}", operands.split(',').nth(1).unwrap())
        }
        None => line.to_owned(),
    };
    first_failure(edited(kernel_from(entry), |ptx| ptx.split_inclusive('\n').map(narrow).collect()))
}

#[test]
fn a_kernel_that_works_in_fewer_bits_than_its_type_is_caught() {
    assert_says(&with_narrower_factors("single", "32", "0xffffff00"), "but should be");
    assert_says(&with_narrower_factors("double", "64", "0xffffffffffffff00"), "but should be");
}

#[test]
fn bytes_that_are_truncated_instead_of_rounded_are_caught() {
    let truncating = edited(kernel_from("quantised_skinny"), |ptx| ptx.replace(".rni.", ".rzi."));
    assert_says(&first_failure(truncating), "but should be");
}
