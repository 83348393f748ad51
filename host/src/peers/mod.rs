//! The CPU's peers, and where any peer's library may be. All but the `gemm` crate are loaded at run time.

pub mod cpu;
pub mod find;
pub mod ggml;
pub mod openblas;
