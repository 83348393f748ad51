//! Fused attention, from a problem to a launch.

mod choice;
mod inputs;
mod params;
mod plan;

pub use self::choice::AttentionChoice;
pub use self::inputs::{AttentionInputs, AttentionPointers};
pub use self::plan::AttentionPlan;
