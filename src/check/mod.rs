//! Runs kernels and compares their numbers with an f64 reference.

mod battery;
mod case;
mod element;
mod fill;
mod gate;
pub(crate) mod host;
mod huge;
mod launch;
mod number;
pub(crate) mod reference;
mod run;
mod sample;
mod streams;
mod trial;
mod uploaded;

pub use battery::{battery, battery_on};
pub use case::{Case, Elements, Launch};
pub use fill::Fill;
pub use reference::Verdict;
pub use run::{output_bits, run, run_on};
pub use trial::{Scale, Trial};
