//! What tilebake's generator and runtime agree on: the description of a problem, a device and a
//! kernel, and the `const fn` that matches them up.
//!
//! Programs use these types through the `tilebake` crate, which re-exports them.

#![no_std]
#![forbid(unsafe_code)]

mod arch;
mod cost;
mod device;
mod dtype;
mod gemm;
mod kernel;
mod message;
mod select;

pub use arch::{Arch, Capability, CudaVersion, PtxVersion};
pub use cost::{Bound, Estimate};
pub use device::Device;
pub use dtype::DType;
pub use gemm::{Gemm, InvalidGemm, Layout, Operand};
pub use kernel::{Kernel, Tile, TileOrder};
pub use select::{Mismatch, SelectError};

/// For the generator, the code that it writes, and the runtime. Not a stable interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::device::{Hardware, reserved_shared_bytes};
    pub use crate::gemm::Storage;
    pub use crate::kernel::{GemmArgs, KernelSpec};
    pub use crate::select::select;
}
