//! The parts of the `tilebake` command that need optimising. Not a stable interface.
//!
//! The command itself is built without optimisation, so whatever is timed on a CPU, or goes through
//! the elements of a large operand, belongs here. A generic function is compiled in the crate that
//! calls it, so the command reaches such work through functions that are not generic.

#![warn(clippy::wildcard_enum_match_arm)]
#![doc(hidden)]

mod buffer;
pub mod cpu;
pub mod memory;
pub mod peers;
pub mod reference;
pub mod sparse;
pub mod timing;

pub use self::buffer::Buffer;

/// The stock set's kernels for the CPU.
pub mod stock {
    include!(concat!(env!("OUT_DIR"), "/cpu.rs"));
}
