//! Architectures and GPUs.

mod arch;
mod device;
mod key;

pub(crate) use self::arch::Rates;
pub use self::arch::{Arch, Capability, CudaVersion, PtxVersion};
pub(crate) use self::device::Label;
pub use self::device::{Device, Hardware, reserved_shared_bytes};
pub use self::key::GpuKey;
