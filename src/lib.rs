//! The parts of the `tilebake` command, shared with its tests. Not a stable interface.

#![doc(hidden)]

pub mod check;
pub mod commands;
pub mod shapes;
pub mod target;

/// The stock set, baked from `kernels.toml`.
pub mod stock {
    tilebake::include_kernels!();
}
