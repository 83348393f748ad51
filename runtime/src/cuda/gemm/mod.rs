//! Dense products, from selection to launch.

mod candidates;
mod choice;
pub(super) mod groups;
mod inputs;
pub(super) mod launch;
mod packed;
mod params;
mod plan;
mod rows;

pub use self::candidates::Candidates;
pub use self::choice::Choice;
pub use self::groups::Groups;
pub use self::inputs::{Inputs, Pointers};
pub use self::packed::Packed;
pub use self::plan::Plan;
pub use self::rows::RowIndices;
