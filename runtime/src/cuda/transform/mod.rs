//! Elementwise transforms, from selection to launch.

mod arguments;
mod choice;
mod params;
mod plan;

pub use arguments::{Argument, Arguments, Outputs, RawArgument};
pub use choice::TransformChoice;
pub use plan::TransformPlan;
