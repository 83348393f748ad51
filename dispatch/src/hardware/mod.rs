//! Architectures and GPUs.

mod arch;
mod device;
mod version;

pub use self::arch::Arch;
pub(crate) use self::arch::Rates;
pub(crate) use self::device::Label;
pub use self::device::{Device, GpuKey, Hardware, reserved_shared_bytes};
pub use self::version::{Capability, CudaVersion, PtxVersion};
