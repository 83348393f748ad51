#![forbid(unsafe_code)]
#![deny(warnings)]

use tilebake::{Arch, DType};

/// Its documentation, visibility and contents are kept.
#[tilebake::gemm_kernels(
    name = mine,
    arch = "SM_80",
    dtype = half,
    layouts = [NT],
    tiles = ["32 X 32 X 32", 16x8x16, r"16x16x16",],
    stages = 2,
)]
pub mod kernels {
    #![allow(non_snake_case)]

    pub struct Kernel;
    pub struct Tile;
}

fn main() {
    let _ = (kernels::Kernel, kernels::Tile);
    let kernel = kernels::SET.kernels()[1];
    assert_eq!((kernel.arch(), kernel.dtype()), (Arch::Sm80, DType::F16));
    assert_eq!(kernel.name(), "mine_sm80_f16_nt_16x8x16_s2");
}
