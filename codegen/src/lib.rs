//! Bakes tilebake's GPU kernels from a build script. It needs no CUDA toolkit, GPU or network.
//!
//! ```no_run
//! // The `main` of build.rs:
//! tilebake_build::bake("kernels.toml");
//! ```
//!
//! The crate then takes the kernels in with `mod kernels { tilebake::include_kernels!(); }`.

#[cfg(feature = "cpu")]
mod cpu;
mod cubin;
mod epilogue;
mod expression;
mod manifest;
mod ops;
mod ptx;
mod script;
mod set;
mod spelling;
mod streaming;
mod sweep;
mod table;
mod tiles;
mod tuned;

use std::fmt;

pub use script::{bake, bake_ptx};

use set::KernelSet;

/// For the attribute and the command line. Not a stable interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::cubin::Ptxas;
    pub use crate::manifest::{
        Diagnostic, Family, Field, Node, Place, Record, TaskRecord, Tuning, Value, Winner,
        parse_blueprint, parse_epilogue, parse_kernel, parse_problem, parse_task, read, read_text,
        read_untuned,
    };
    pub use crate::set::KernelSet;
    pub use crate::streaming::{Blueprint, Entrant, Kind, Leaked, Task};
    pub use crate::sweep::{Contender, Sweep, leak_config};
    pub use crate::table::reroot;
}

/// A manifest or tuning file that cannot be baked. The text has the file, line and column.
#[doc(hidden)]
#[derive(Debug)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Property tests that draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
