//! What tilebake's generator and runtime agree on: the description of a problem, a device and a
//! kernel, and the `const fn` that matches them up.
//!
//! Programs use these types through the `tilebake` crate, which re-exports them.

#![no_std]
#![deny(unsafe_code)]

mod advice;
mod arch;
mod args;
mod code;
mod config;
mod constants;
mod cost;
mod cpu;
mod cubin;
mod deal;
mod device;
mod divisor;
mod dtype;
mod epilogue;
mod estimate;
mod filter;
mod floor;
mod form;
mod format;
mod gemm;
mod identity;
mod index;
mod invalid;
mod kernel;
mod message;
mod mismatch;
mod older_ptx;
mod operand;
mod outline;
mod outside;
mod partition;
mod pick;
mod precision;
mod problem;
mod race;
mod ranking;
mod record;
mod select;
mod shelf;
mod spacing;
mod spmv;
mod step;
mod storage;
mod terms;
mod transform;
mod tuned;
mod work;

pub use advice::SelectError;
pub use arch::{Arch, Capability, CudaVersion, PtxVersion};
pub use config::{Tile, TileOrder};
pub use device::Device;
pub use dtype::DType;
pub use epilogue::{Epilogue, Parameter, Role};
pub use estimate::{Bound, Estimate};
pub use form::Form;
pub use gemm::Gemm;
pub use invalid::InvalidGemm;
pub use kernel::Kernel;
pub use mismatch::Mismatch;
pub use operand::{Layout, Operand};
pub use partition::Split;
pub use pick::Basis;
pub use precision::{Math, Scaling};
pub use spmv::{Pattern, Spmv, SpmvAlgorithm, SpmvKernel};
pub use transform::{Transform, TransformAlgorithm, TransformKernel};

/// For the generator, the code that it writes, and the runtime. Not a stable interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::args::{GemmArgs, LAST_ROWS_MAP, MAPPED_OPERANDS, MatrixArgs, TENSOR_MAP_BYTES};
    pub use crate::code::Code;
    pub use crate::config::{GemmConfig, Schedule, Shape, Signature};
    pub use crate::constants::Constants;
    pub use crate::cost::review;
    pub use crate::cpu::{
        DOT_COLUMNS, DOT_TURN_BYTES, DotArgs, MoveArgs, Prefetch, TILE_TURN_BYTES, TileArgs,
    };
    pub use crate::cubin::{Aligned, Cubin};
    pub use crate::deal::deal;
    pub use crate::device::{Hardware, reserved_shared_bytes};
    pub use crate::divisor::{Divisor, Divisors, Grid};
    pub use crate::epilogue::EpilogueSpec;
    pub use crate::filter::rounding_class;
    pub use crate::form::{FormFacts, Loader, Multiplier, Pipeline};
    pub use crate::format::Format;
    pub use crate::index::{IndexEntry, index_key};
    pub use crate::kernel::KernelSpec;
    pub use crate::older_ptx::OlderPtx;
    pub use crate::partition::{COUNTER_BYTES, Partition};
    pub use crate::pick::Selection;
    pub use crate::race::{Lane, Race, Standing};
    pub use crate::ranking::Ranking;
    pub use crate::record::{Clock, Entry, FORMAT, GENERATOR, Quoted, Recipe, Subject, write_file};
    pub use crate::select::Table;
    pub use crate::shelf::{Hint, Picked, Shelf};
    pub use crate::spmv::{Method, SpmvArgs, steps};
    pub use crate::storage::Storage;
    pub use crate::transform::{Expression, Footprint, Policy, TransformArgs, Wishes};
    pub use crate::tuned::{GpuKey, Tuned, Workload, batch_bucket, m_bucket, tuned_room};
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
