//! Bakes tilebake's GPU kernels from a build script. It needs no CUDA toolkit, GPU or network.
//!
//! ```no_run
//! // The `main` of build.rs:
//! tilebake_build::bake("kernels.toml");
//! ```
//!
//! The crate then takes the kernels in with `mod kernels { tilebake::include_kernels!(); }`.

#![warn(clippy::wildcard_enum_match_arm)]

mod bake;
#[cfg(feature = "cpu")]
mod cpu;
#[allow(clippy::wildcard_enum_match_arm, reason = "it takes a small part of Rust's syntax")]
mod expression;
mod manifest;
mod operation;
mod ops;
#[allow(clippy::wildcard_enum_match_arm, reason = "most instructions take a few of the types")]
mod ptx;
mod spelling;
mod tiles;

use std::fmt;

pub use bake::script::{bake, bake_ptx};

/// For the attribute and the command line. Not a stable interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::bake::cubin::Ptxas;
    pub use crate::bake::operations::operation_names;
    pub use crate::bake::record::{Record, Winner, parse_config, parse_workload};
    pub use crate::bake::set::{KernelSet, read, read_untuned, reroot};
    pub use crate::bake::table::leak_kernel;
    pub use crate::bake::tuning::Tuning;
    pub use crate::manifest::file::read_text;
    pub use crate::manifest::{Attribute, Diagnostic, Field, Node, Place, Value};
    #[cfg(feature = "search")]
    pub use crate::operation::search::{Candidate, Search};
    pub use crate::operation::{Declared, Operation, Resources};
    pub use crate::ops::attention::{AttentionConfig, AttentionWorkload};
    pub use crate::ops::gemm::parse_epilogue;
    pub use crate::ops::routing::RoutingConfig;
    pub use crate::ops::spmv::{SpmvConfig, SpmvWorkload};
    pub use crate::ops::transform::{TransformConfig, TransformWorkload};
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
