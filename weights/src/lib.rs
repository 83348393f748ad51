//! Quantised weights as checkpoints store them, and sparse matrices as programs do.
//!
//! A [`Quantised`] borrows a checkpoint's own bytes and checks them. Whatever the file, it reads them
//! as blocks of 32 codes with their scales, from which each target packs its own layout without loss.
//!
//! A [`Csr`] does the same for the arrays of a sparse matrix.
//!
//! Programs use these types through the `tilebake` crate, which re-exports them.

#![deny(unsafe_code)]
#![warn(clippy::wildcard_enum_match_arm)]

mod block;
mod error;
mod files;
#[cfg(feature = "cpu")]
mod panels;
mod quantised;
mod records;
#[allow(missing_docs)]
mod sparse;

pub use error::InvalidWeights;
pub use files::{Floats, GlobalScale, Gptq, GptqVersion};
pub use quantised::Quantised;
pub use sparse::{Csr, CsrIndex, CsrValue, InvalidCsr};

/// For the runtimes and the command line. Not a stable interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::block::{BLOCK, Block, e2m1, e4m3, power_of_two};
    #[cfg(feature = "cpu")]
    pub use crate::panels::{PanelBlock, pack_panel};
    pub use crate::records::{Records, pack_for_gpu, packed_bytes};
    pub use crate::sparse::accuracy::{Accuracy, narrow};
    pub use crate::sparse::steps;
}
