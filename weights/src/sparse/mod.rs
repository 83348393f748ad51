//! A sparse matrix as a program has it, and what every target must know before it lays one out.

pub(crate) mod accuracy;
mod csr;
mod error;
pub mod steps;

pub use self::csr::{Csr, CsrIndex, CsrValue};
pub use self::error::InvalidCsr;
