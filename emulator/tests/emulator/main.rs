//! The emulator as a user meets it: through cudarc and the driver API.
//!
//! With `TILEBAKE_CHECK_PTXAS=1`, ptxas must also agree on which of these modules are legal.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod capture;
mod checks;
mod counters;
mod driver;
mod gemm;
mod harness;
mod install;
mod language;
mod loading;
mod matrix;
mod properties;
mod scalar;
mod threads;
