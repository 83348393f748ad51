//! Sparse matrix-vector products, from a matrix on the host to a launch.

mod choice;
mod layout;
mod plan;

pub use choice::SpmvChoice;
pub use plan::SpmvPlan;
