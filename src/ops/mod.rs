//! The operations.

pub mod gemm;
pub mod spmv;
pub mod transform;
