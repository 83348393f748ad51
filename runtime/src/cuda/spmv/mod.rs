//! Sparse matrix-vector products, from a matrix on the host to a launch.

mod accuracy;
mod choice;
mod csr;
mod layout;
mod plan;
mod steps;

pub use choice::SpmvChoice;
pub use csr::{Csr, CsrIndex, CsrValue};
pub use plan::SpmvPlan;
