//! What a program can get wrong or do unusually, end to end on the emulator.

mod adapters;
mod experts;
mod groups;
mod modules;
mod order;
mod routing;
mod rows;
mod sizes;
mod target;
mod windows;

use std::sync::Arc;

use tilebake::cudarc::driver::CudaContext;
use tilebake::{DType, Gemm, Layout};
use tilebake_emulator::{Device, Model};

#[forbid(unsafe_code)]
#[deny(warnings)]
mod declared {
    use tilebake::{gemm_kernels, spmv_kernels, transform_kernels};

    #[gemm_kernels(arch = "sm80", dtype = "f32", layouts = "nt", tiles = 32x32x8, split = true)]
    #[gemm_kernels(name = "relu", arch = "sm80", dtype = "f32", layouts = "nt", tiles = 32x32x8, epilogue = relu)]
    #[gemm_kernels(name = "placed", arch = "sm80", dtype = "f32", layouts = "nt", tiles = 32x32x8, indexed_rows = true)]
    #[transform_kernels(name = "double", arch = "sm80", dtype = "f32", expression = |x| 2.0 * x)]
    #[spmv_kernels(arch = "sm80", storage = "f32", compute = "f32")]
    pub mod kernels {}
}

use declared::kernels;

const CUBE: Gemm = Gemm::new(8, 8, 8, DType::F32, Layout::NT);

/// A device of the test's own, so that its counters and faults are too.
fn emulate(model: Model) -> (Device, Arc<CudaContext>) {
    let device = Device::builder(model).install().unwrap();
    let context = tilebake::context(device.ordinal()).unwrap();
    (device, context)
}
