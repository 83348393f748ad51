//! Dense products: blocking and packing around the generated micro-kernels.

mod call;
pub(crate) mod candidates;
pub(crate) mod inputs;
mod job;
pub(crate) mod packed;
pub(crate) mod plan;
#[allow(missing_docs)]
pub(crate) mod portable;
pub(crate) mod problem;
#[allow(missing_docs)]
pub(crate) mod routines;
#[allow(missing_docs)]
pub(crate) mod row;
pub(crate) mod rows;
pub(crate) mod schedule;
pub(crate) mod tile;
