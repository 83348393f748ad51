//! Dense products, from selection to launch.

mod choice;
mod inputs;
pub(super) mod launch;
mod params;
mod plan;
mod rows;

pub use self::choice::{Candidates, Choice};
pub use self::inputs::{Inputs, Pointers};
pub(super) use self::plan::Kernels;
pub use self::plan::Plan;
pub use self::rows::RowIndices;
