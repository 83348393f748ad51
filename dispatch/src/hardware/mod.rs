//! Architectures and GPUs.

mod arch;
mod device;
mod key;
mod version;

pub use self::arch::Arch;
pub(crate) use self::arch::Rates;
pub(crate) use self::device::Label;
pub use self::device::{Device, Hardware, reserved_shared_bytes};
pub use self::key::GpuKey;
pub use self::version::{Capability, CudaVersion, PtxVersion};
