//! Runs kernels and compares their numbers with an f64 reference.

mod battery;
mod case;
pub(crate) mod host;
mod huge;
pub(crate) mod reference;
mod run;
mod trial;

pub use battery::battery;
pub use case::{Case, Fill, Launch};
pub use reference::Verdict;
pub use run::run;
pub use trial::{Scale, Trial};
