//! The stock set, baked from `kernels.toml`.

pub use tilebake_host::stock::CPU_SET;

/// The runtime as generated code names it, but without the macro that makes `CPU_SET`. Those kernels
/// are Rust, and would not be optimised here.
mod __tilebake {
    pub use tilebake::*;

    macro_rules! leave_out {
        ($($table:tt)*) => {};
    }
    pub(super) use leave_out as __cpu_module;
}

include!(concat!(env!("OUT_DIR"), "/tilebake.rs"));
