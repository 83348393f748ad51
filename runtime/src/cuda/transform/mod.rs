//! Elementwise transforms, from selection to launch.

mod arguments;
mod choice;
mod plan;

pub use arguments::{Argument, Arguments, InPlace, Outputs, RawArgument};
pub use choice::TransformChoice;
pub use plan::TransformPlan;
