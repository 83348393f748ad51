//! What a kernel should give, computed on the host. It shares no code with the generator.

pub mod attention;
mod fill;
pub mod footprint;
pub mod formula;
pub mod gemm;
pub mod interval;
pub mod number;
pub mod pages;
pub mod quantised;
pub mod routing;
pub mod spmv;
pub mod transform;

pub use self::fill::Fill;
