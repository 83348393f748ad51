//! What tilebake's generator and runtime agree on: the description of a problem, a device and a
//! kernel, and the `const fn` that matches them up.
//!
//! Programs use these types through the `tilebake` crate, which re-exports them.
//!
//! Every program links this crate, so `#[inline(never)]` marks what the optimiser would otherwise copy
//! into each caller. `#[inline(always)]` marks what selection does for every kernel. `#[inline]`
//! also leaves a function that few programs call to be compiled by those.

#![warn(clippy::wildcard_enum_match_arm)]
#![no_std]
#![deny(unsafe_code)]

#[macro_use]
mod macros;

mod attention;
mod compare;
#[cfg(feature = "cpu")]
mod cpu;
mod estimate;
mod gemm;
mod hardware;
mod lookup;
mod message;
mod mismatch;
mod routing;
mod select;
mod spmv;
mod table;
mod transform;
mod tuning;
mod types;

pub use attention::{
    Attention, AttentionAlgorithm, AttentionKernel, CacheStrides, InvalidAttention, InvalidBatch,
};
pub use estimate::{Bound, Estimate, Split};
pub use gemm::{Epilogue, Form, Gemm, Kernel, Tile, TileOrder};
pub use hardware::{Arch, Capability, CudaVersion, Device, PtxVersion};
pub use lookup::LookupKernel;
pub use mismatch::{InvalidGemm, Mismatch};
pub use routing::{Routing, RoutingKernel};
pub use select::SelectError;
pub use spmv::{Pattern, Spmv, SpmvAlgorithm, SpmvKernel};
pub use table::Basis;
pub use transform::{
    ArgumentError, InPlace, InvalidTransform, Transform, TransformAlgorithm, TransformKernel,
};
pub use types::{DType, Group, Layout, Math, Operand, Parameter, Role, Scaling, Weights};

/// All that each folder exports: for the generator, the code that it writes, and the runtime. Not a
/// stable interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::attention::*;
    #[cfg(feature = "cpu")]
    pub use crate::cpu::{attention as cpu_attention, *};
    pub use crate::estimate::*;
    pub use crate::gemm::*;
    pub use crate::hardware::*;
    pub use crate::lookup::*;
    pub use crate::mismatch::*;
    pub use crate::routing::*;
    pub use crate::select::*;
    pub use crate::spmv::*;
    pub use crate::table::*;
    pub use crate::transform::*;
    pub use crate::tuning::*;
    pub use crate::types::*;
}

/// Calls an unsafe constructor on what the generator wrote. The `unsafe` is in here, so a crate that
/// forbids unsafe code can bake kernels. It is for generated code alone.
#[doc(hidden)]
#[macro_export]
macro_rules! __generated {
    ($value:expr) => {
        // SAFETY: the generator wrote the code and its description from one plan.
        unsafe { $value }
    };
}
