//! What a kernel should give, computed on the host. It shares no code with the generator.

pub mod fill;
pub mod formula;
pub mod gemm;
pub mod interval;
pub mod number;
pub mod pages;
