//! The error bounds hold for the worst inputs, and are not much wider than those need.

use tilebake::{Kernel, Operand};
use tilebake_cli::ops::gemm::{self, Case, Fill};
use tilebake_cli::stock;
use tilebake_emulator::Model;

use crate::{emulate, generate, kernel_from};

/// With f32 output, so that no rounding of D hides an error.
fn unrounded(types: &str) -> &'static Kernel {
    let keys = "output = 'f32'\nlayouts = 'nt'\ntiles = '32x32x32'\nstages = 2";
    generate(&format!("arch = 'sm80'\n[[gemm]]\n{types}\n{keys}"))[0]
}

#[track_caller]
fn assert_uses_most_of_its_bound(model: Model, kernel: &'static Kernel, case: &Case) {
    let (_, gpu) = emulate(&stock::SET, model);
    let share = gemm::run(&gpu, kernel, case).unwrap().largest_share;
    assert!((0.5..=1.0).contains(&share), "{share} for {} on {model}", kernel.name());
}

fn from_battery(kernel: &Kernel, name: &str) -> Case {
    gemm::battery(kernel).into_iter().find(|case| case.name == name).expect(name)
}

const TYPES: [&str; 3] = ["dtype = 'f16'", "dtype = 'bf16'", "dtype = 'f32'\nmath = 'tf32'"];

#[test]
fn a_large_product_can_take_nearly_half_an_ulp_from_each_later_one() {
    for kernel in TYPES.map(unrounded) {
        let case = Case::sized(kernel, "swamped", [1, 1, 256], Fill::Random)
            .holding(Operand::A, |_, p| if p == 0 { 1.0 } else { 1.5 / 4096.0 })
            .holding(Operand::B, |p, _| if p == 0 { 1.0 } else { 1.25 / 8192.0 });
        assert_uses_most_of_its_bound(Model::A100, kernel, &case);
    }
}

#[test]
fn a_subnormal_factor_costs_its_group_what_the_least_normal_one_would() {
    for kernel in TYPES.map(unrounded) {
        let case = from_battery(kernel, "a subnormal factor sets the alignment");
        assert_uses_most_of_its_bound(Model::H100, kernel, &case);
    }
}

#[test]
fn ada_can_lose_half_an_instruction_to_the_sum_of_the_other_half() {
    let kernel = kernel_from("ada");
    let case = from_battery(kernel, "sixteen large products, then sixteen small");
    let (_, gpu) = emulate(&stock::SET, Model::L4);
    let verdict = gemm::run(&gpu, kernel, &case).unwrap();
    assert_eq!(verdict.largest_error, 16.0 * 0.4375 * 0.4375 * case.gemm.alpha());
}
