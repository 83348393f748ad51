//! The libraries that our kernels are timed against.

pub mod cpu;
pub mod cub;
pub mod cublaslt;
pub mod cusparse;
pub mod library;
pub mod openblas;
pub mod swiglu;
