//! The operations, each in a folder of its own.

pub(crate) mod attention;
pub(crate) mod gemm;
pub(crate) mod lookup;
pub(crate) mod routing;
pub(crate) mod spmv;
pub(crate) mod transform;
