//! Matrix products on the CPU, from the same declarations as on a GPU. Programs use this as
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
//! `Gemm` into a [`Plan`]. An [`OnlineTuner`] lets live calls decide between [`Schedule`]s.

#[allow(missing_docs)]
mod element;
mod error;
mod gemm;
#[allow(missing_docs)]
mod math;
mod module;
mod set;
mod threads;
mod tuner;
mod workspace;

pub use element::Element;
pub use error::Error;
pub use gemm::inputs::{Inputs, Weights};
pub use gemm::packed::Packed;
pub use gemm::plan::Plan;
pub use gemm::routines::Isa;
pub use gemm::rows::RowIndices;
pub use gemm::schedule::Schedule;
pub use gemm::tile::Tile;
pub use set::{Cpu, KernelSet};
pub use threads::pool::Pool;
pub use tuner::OnlineTuner;
pub use workspace::Workspace;

/// For generated code, tests and the command line. Not a stable interface.
#[doc(hidden)]
pub mod __private {
    pub use core::option::Option::{None, Some};

    pub use half::{bf16, f16};
    pub use tilebake_dispatch::internal::{DotArgs, EpilogueSpec, MoveArgs, Signature, TileArgs};
    pub use tilebake_dispatch::{
        __generated, DType, Epilogue, Layout, Math, Parameter, Role, Scaling,
    };

    pub use crate::element::Number;
    pub use crate::gemm::routines::{Entry, Routines};
    pub use crate::gemm::row::Row;
    pub use crate::math::Real;
    pub use crate::threads::machine::Machine;

    pub fn built_by_clippy() {
        panic!("a build by clippy has no kernels for the CPU");
    }

    pub mod math {
        pub use crate::math::{clamp, quotient, relu, remainder};
    }

    pub mod portable {
        pub use crate::gemm::portable::{BF16, F16, F32, F64};
    }
}
