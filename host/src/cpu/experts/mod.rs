//! A whole layer of experts on the CPU.

mod layer;
mod model;

pub use self::layer::Layer;
pub use self::model::{Model, Operands, compare};

#[tilebake::gemm_kernels(manifest = "src/cpu/experts/kernels.toml")]
pub mod kernels {}
