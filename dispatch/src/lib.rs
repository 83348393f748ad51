//! What tilebake's generator and runtime agree on: the description of a problem, a device and a
//! kernel, and the `const fn` that matches them up.
//!
//! Programs use these types through the `tilebake` crate, which re-exports them.

#![no_std]
#![deny(unsafe_code)]

#[macro_use]
mod macros;

mod compare;
mod cpu;
mod estimate;
mod gemm;
mod hardware;
mod message;
mod mismatch;
mod select;
mod spmv;
mod table;
mod transform;
mod tuning;
mod types;

pub use estimate::{Bound, Estimate, Split};
pub use gemm::Kernel;
pub use gemm::config::{Form, Tile, TileOrder};
pub use gemm::problem::{Epilogue, Gemm};
pub use hardware::{Arch, Capability, CudaVersion, Device, PtxVersion};
pub use mismatch::{InvalidGemm, Mismatch};
pub use select::SelectError;
pub use spmv::{Pattern, Spmv, SpmvAlgorithm, SpmvKernel};
pub use table::Basis;
pub use transform::{Transform, TransformAlgorithm, TransformKernel};
pub use types::{DType, Layout, Math, Operand, Parameter, Role, Scaling};

/// For the generator, the code that it writes, and the runtime. Not a stable interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::cpu::{
        DOT_COLUMNS, DOT_TURN_BYTES, DotArgs, MoveArgs, Prefetch, TILE_TURN_BYTES, TileArgs,
    };
    pub use crate::estimate::{COUNTER_BYTES, Constants, Partition};
    pub use crate::gemm::call::{
        Binding, Bindings, CallError, Contents, Operands, check_elements, check_row_indices,
    };
    pub use crate::gemm::config::{
        Coverage, FormFacts, GemmConfig, Loader, Multiplier, Pipeline, Schedule,
    };
    pub use crate::gemm::cost::{estimate_launch, split_search};
    pub use crate::gemm::partition::{
        Divisor, Divisors, Grid, MOST_PIECES_IN_FLIGHT, SUMS_IN_FLIGHT,
    };
    pub use crate::gemm::problem::{
        EpilogueSpec, Shape, Signature, Storage, Workload, batch_bucket, m_bucket,
    };
    pub use crate::gemm::select::{Ranking, index_key, rounding_class, tuned_workspace_limit};
    pub use crate::gemm::{GemmArgs, LAST_ROWS_MAP, MAPPED_OPERANDS, MatrixArgs, TENSOR_MAP_BYTES};
    pub use crate::hardware::{GpuKey, Hardware, reserved_shared_bytes};
    pub use crate::spmv::{Method, SpmvArgs, steps};
    pub use crate::table::{
        Aligned, BakedKernel, Code, Cubin, IndexEntry, KernelTable, OlderPtx, Selection, TunedEntry,
    };
    pub use crate::transform::{
        Expression, Footprint, Loads, Policy, TransformArgs, TransformOverrides,
    };
    pub use crate::tuning::{
        Clock, FORMAT, GENERATOR, Lane, Quoted, Race, Standing, Subject, TuningRecord, write_file,
    };
    pub use crate::types::{Extent, Float, Format};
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
