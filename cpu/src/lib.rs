//! Every operation on the CPU, from the same declarations as on a GPU. Programs use this as
//! `tilebake::cpu`, with the `cpu` feature.
//!
//! ```
//! use tilebake::cpu::Inputs;
//! use tilebake::bf16;
//!
//! #[tilebake::gemm_kernels(
//!     name = "linear",
//!     arch = "cpu",
//!     dtype = "bf16",
//!     output = "f32",
//!     epilogue = "bias+relu",
//!     shapes = [{ m = 1..=512, n = 128, k = 256 }],
//! )]
//! mod kernels {}
//!
//! fn main() -> Result<(), tilebake::cpu::Error> {
//!     let cpu = kernels::CPU_SET.load();
//!     let mut scratch = cpu.workspace();
//!
//!     let (x, w) = (vec![0.5f32; 8 * 256], vec![bf16::ONE; 128 * 256]);
//!     let (bias, mut y) = (vec![1.0f32; 128], vec![0.0f32; 8 * 128]);
//!
//!     let linear = cpu.plan(kernels::LINEAR.with_m(8))?;
//!     linear.run_with(&mut scratch, Inputs::new(&x, &w).with("bias", &bias), &mut y)?;
//!     assert_eq!(y, [129.0; 8 * 128]);
//!     Ok(())
//! }
//! ```
//!
//! A [`KernelSet`] is the static table. Loading it gives a [`Cpu`], which has the threads and turns a
//! `Gemm` into a [`Plan`]. An [`OnlineTuner`] lets live calls decide between [`Schedule`]s. The other
//! operations have an [`AttentionPlan`], a [`RoutingPlan`], a [`TransformPlan`] and an [`SpmvPlan`].

#![warn(clippy::wildcard_enum_match_arm)]

#[doc(hidden)]
pub mod __private;
mod attention;
#[allow(missing_docs)]
mod element;
mod error;
mod gemm;
mod isa;
#[allow(missing_docs)]
mod math;
mod memory;
mod module;
mod raw;
mod routing;
mod set;
mod spmv;
mod threads;
mod transform;
mod tuner;
#[allow(missing_docs)]
mod vector;
mod workspace;

pub use attention::{AttentionInputs, AttentionPlan};
pub use element::Element;
pub use error::Error;
pub use gemm::{Groups, Inputs, Packed, Plan, RowIndices, Schedule, Tile, Weights};
pub use isa::Isa;
pub use routing::RoutingPlan;
pub use set::{Cpu, KernelSet};
pub use spmv::SpmvPlan;
pub use threads::Pool;
pub use transform::{Argument, Arguments, Outputs, TransformPlan};
pub use tuner::OnlineTuner;
pub use workspace::Workspace;
