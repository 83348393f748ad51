//! All that needs cudarc.
//!
//! Each module uses only those before it: `error`, `driver`, `memory`, `set`, `gpu`, a folder for each
//! operation, `tuner` and `queue`. An operation adds its own methods to [`KernelSet`] and [`Gpu`].
//!
//! `#[inline]` marks the larger functions that a plain GEMM does not need. Only a program that calls
//! one then spends time on compiling it.

#[macro_use]
mod accessors;
mod attention;
mod driver;
mod error;
mod gemm;
mod gpu;
pub(crate) mod hooks;
mod items;
mod lookup;
mod memory;
mod queue;
mod routing;
mod set;
mod spmv;
mod transform;
mod tuner;

pub use cudarc;
pub use float8::{F8E4M3, F8E5M2};

pub use self::attention::{AttentionChoice, AttentionInputs, AttentionPlan, AttentionPointers};
use self::driver::LoadedKernel;
pub use self::driver::{Image, context, describe};
use self::error::Doing;
pub use self::error::Error;
pub use self::gemm::{
    Candidates, Choice, Groups, Inputs, Packed, Plan, Pointers, RawGroups, RowIndices,
};
pub use self::gpu::Gpu;
pub use self::lookup::LookupPlan;
pub use self::memory::buffer::{AnyFactor, Element, Factor, Input, Output, Scaled};
pub use self::memory::workspace::Workspace;
pub use self::routing::RoutingPlan;
pub use self::set::KernelSet;
pub use self::spmv::{SpmvChoice, SpmvPlan};
pub use self::transform::{
    Argument, Arguments, Outputs, RawArgument, TransformChoice, TransformPlan,
};
pub use self::tuner::OnlineTuner;
