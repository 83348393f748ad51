//! The form in which a kernel reached the GPU.

use std::fmt;

use cudarc::driver::DriverError;

use crate::Arch;
use crate::cuda::error::Status;

/// What the driver loaded for a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Image {
    /// Machine code from the build. Nothing was compiled on this machine.
    #[non_exhaustive]
    Cubin {
        /// What it was assembled for.
        arch: Arch,
    },
    /// PTX, which the driver compiled. No cubin was baked that fits this GPU and driver.
    Ptx,
    /// PTX, which the driver compiled after refusing a cubin that should have fitted.
    #[non_exhaustive]
    Fallback {
        /// What that cubin was assembled for.
        refused: Arch,
        /// The driver's status.
        cause: DriverError,
    },
}

impl Image {
    /// Whether the kernel was loaded without the driver's compiler.
    pub const fn is_cubin(self) -> bool {
        matches!(self, Self::Cubin { .. })
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Cubin { arch } => write!(f, "a cubin for {arch}"),
            Self::Ptx => f.write_str("PTX"),
            Self::Fallback { refused, cause } => {
                write!(f, "PTX, as the driver refused the cubin for {refused}: {}", Status(cause))
            }
        }
    }
}
