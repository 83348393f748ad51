//! The parts of the `tilebake` command, shared with its tests. Not a stable interface.

#![warn(clippy::wildcard_enum_match_arm)]
#![doc(hidden)]

pub mod commands;
pub mod files;
mod handwritten;
pub mod harness;
pub mod kernels;
pub mod measurements;
mod memory;
pub mod ops;
pub mod peers;
mod progress;
pub mod reference;
pub mod report;
pub mod shapes;
pub mod sparse;
pub mod target;

/// The stock set, baked from `kernels.toml`.
pub mod stock {
    tilebake::include_kernels!();
}
