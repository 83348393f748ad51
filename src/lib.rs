//! The parts of the `tilebake` command, shared with its tests. Not a stable interface.

#![warn(clippy::wildcard_enum_match_arm)]
#![doc(hidden)]

pub mod commands;
pub mod files;
mod handwritten;
pub mod harness;
pub mod kernels;
pub mod matrices;
pub mod measurements;
pub mod ops;
pub mod peers;
mod progress;
pub mod report;
pub mod shapes;
pub mod stock;
pub mod target;
