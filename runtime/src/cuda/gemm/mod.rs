//! Dense products, from selection to launch.

mod candidates;
mod choice;
mod inputs;
pub(super) mod launch;
mod params;
mod plan;
mod rows;

pub use self::candidates::Candidates;
pub use self::choice::Choice;
pub use self::inputs::{Inputs, Pointers};
pub(super) use self::plan::Kernels;
pub use self::plan::Plan;
pub use self::rows::RowIndices;
