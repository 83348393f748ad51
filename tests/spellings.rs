//! The attribute takes every spelling, and its output passes the strictest lints.

#![forbid(unsafe_code)]
#![deny(warnings)]

use tilebake::{Arch, DType, Device};

/// Its documentation, visibility and contents are kept.
#[tilebake::gemm_kernels(
    name = mine,
    arch = "SM_80",
    dtype = half,
    layouts = [NT],
    tiles = ["32 X 32 X 32", 16x8x16, r"16x16x16",],
    stages = 2,
)]
pub(crate) mod kernels {
    #![allow(non_snake_case)]

    pub struct Kernel;
    pub struct Tile;
}

/// It has names of its own for what the table also needs.
#[tilebake::gemm_kernels(name = "layer", arch = sm80, tiles = 16x8x16, shapes = [{ m = 1..9, n = 1_024, k = "64" }])]
mod shaped {
    #[allow(dead_code)]
    struct Some;
}

#[test]
fn a_declaration_means_the_same_however_it_is_spelt() {
    assert_eq!((shaped::LAYER.m(), shaped::LAYER.n(), shaped::LAYER.k()), (1, 1024, 64));
    let fits = |m| shaped::try_select(Device::A100, shaped::LAYER.with_m(m)).is_ok();
    assert_eq!([8, 9].map(fits), [true, false]);

    let _ = (kernels::Kernel, kernels::Tile);
    let kernel = kernels::SET.kernels()[1];
    assert_eq!((kernel.arch(), kernel.dtype()), (Arch::Sm80, DType::F16));
    assert_eq!(kernel.name(), "mine_sm80_f16_nt_16x8x16_s2");
}
