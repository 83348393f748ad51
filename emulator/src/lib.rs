//! A checking PTX interpreter behind the CUDA driver API, for testing GPU code with no GPU.
//!
//! One call makes the emulator this process's `libcuda.so`. Code that reaches the driver by
//! loading it at run time, as cudarc does, then runs unchanged:
//!
//! ```
//! # #[cfg(all(target_os = "linux", target_env = "gnu"))]
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use cudarc::driver::CudaContext;
//! use tilebake_emulator::Model;
//!
//! let device = tilebake_emulator::install(Model::A100)?;
//! let context = CudaContext::new(device.ordinal())?;
//! assert_eq!(context.compute_capability()?, (8, 0));
//! // Load modules and launch kernels as on a GPU.
//! assert!(device.fault().is_none());
//! # Ok(())
//! # }
//! # #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
//! # fn main() {}
//! ```
//!
//! The emulator is stricter than hardware. It checks every access and every barrier, and reports
//! the first mistake as a [`Fault`] that names the PTX line. An instruction that it does not
//! implement is refused when the module loads. [`Counters`] say what a kernel did, and a
//! [`Schedule`] varies the order in which it does it.

// A module's way through the crate: `ptx` parses the text, `program` and `decode` check it and
// lower it to operations, `machine` runs them, and `driver` is the C interface around all that.
mod counters;
mod decode;
mod device;
mod driver;
mod fault;
mod machine;
mod memory;
mod model;
mod numeric;
mod program;
mod ptx;
mod schedule;
mod tensor_map;
mod usage;

pub use counters::Counters;
pub use device::{Device, DeviceBuilder, InstallError, install, set_driver_version};
pub use fault::{Fault, FaultKind};
pub use model::{Model, ParseModelError};
pub use schedule::Schedule;

/// What the `libcuda.so` build needs. Not part of the public interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::driver::abi::*;
    pub use crate::driver::entry::functions;
    pub use crate::driver::standalone::configure_from_environment;
}

/// Locks a mutex even if a thread panicked while holding it, so that one failed call does not
/// take the driver away from every other test in the process.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
