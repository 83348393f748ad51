//! Sparse matrix-vector products.
//!
//! A [`SpmvPlan`] owns its matrix in the `layout` of slices, whose lanes are rows or parts of one. The
//! `kernel` sums each lane in the order of its entries, so the bits depend on the matrix alone.

#[allow(missing_docs)]
mod kernel;
mod layout;
mod plan;

pub use self::kernel::SpmvEntry;
pub use self::plan::SpmvPlan;
