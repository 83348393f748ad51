//! Runs kernels and compares their numbers with an f64 reference.

mod battery;
mod case;
mod host;
mod reference;
mod run;

pub use battery::battery;
pub use case::{Case, Fill};
pub use reference::Verdict;
pub use run::run;
