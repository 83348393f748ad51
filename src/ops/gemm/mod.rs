//! Runs kernels and compares their numbers with a reference that is more exact than they are.

pub mod battery;
pub mod bench;
pub mod cpu;
pub mod fixture;
pub mod gate;
pub mod huge;
pub mod inputs;
pub mod launch;
pub mod peer;
pub mod planted;
pub mod run;
pub mod sample;
pub mod streams;
pub mod trials;
pub mod tune;
pub mod uploaded;

pub use self::battery::{battery, battery_on};
pub use self::run::{output_bits, run, run_on};
pub use self::trials::{Scale, Trial};
pub use crate::reference::fill::Fill;
pub use crate::reference::gemm::Verdict;
pub use crate::reference::gemm::case::{Case, Elements, Launch};
