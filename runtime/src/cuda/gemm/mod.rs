//! Dense products, from selection to launch.

mod choice;
pub(super) mod groups;
mod inputs;
pub(super) mod launch;
mod packed;
mod params;
mod plan;
mod rows;

pub use self::choice::{Candidates, Choice};
pub use self::groups::{Groups, RawGroups};
pub use self::inputs::{Inputs, Pointers};
pub use self::packed::Packed;
pub(super) use self::plan::Kernels;
pub use self::plan::Plan;
pub use self::rows::RowIndices;
