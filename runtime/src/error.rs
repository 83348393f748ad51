//! Everything that can go wrong at run time.

use std::fmt;

use cudarc::driver::DriverError;

use crate::{CudaVersion, DType, Operand, Scaling, SelectError};

/// Why a context, plan or launch could not be had.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The machine has no usable NVIDIA driver.
    #[non_exhaustive]
    NoDriver {
        /// What the system's loader said, or what is wrong with the library that it found.
        cause: String,
    },
    /// The driver is older than any that tilebake supports.
    #[non_exhaustive]
    OldDriver {
        /// The driver's version.
        found: CudaVersion,
        /// The oldest that would do.
        needed: CudaVersion,
    },
    /// The driver has no GPU of this number.
    #[non_exhaustive]
    NoDevice {
        /// The number that was asked for.
        ordinal: usize,
        /// How many GPUs there are.
        count: usize,
    },
    /// No baked kernel can run the product on this GPU and driver.
    NoKernel(SelectError),
    /// The driver refused a kernel's PTX.
    #[non_exhaustive]
    Compile {
        /// The kernel's name.
        kernel: &'static str,
        /// The driver's status.
        cause: DriverError,
        /// What its compiler printed, if anything.
        log: String,
    },
    /// A buffer's elements are not of the type that was planned.
    #[non_exhaustive]
    WrongType {
        /// Which buffer.
        operand: Operand,
        /// The plan's type.
        expected: DType,
        /// The buffer's type.
        found: DType,
    },
    /// A buffer ends before its matrix does.
    #[non_exhaustive]
    ShortBuffer {
        /// Which buffer.
        operand: Operand,
        /// The elements that its shape, pitch and strides span.
        needed: u64,
        /// The elements that it has.
        found: usize,
    },
    /// A factor comes without the scales that were planned, or with scales that were not.
    #[non_exhaustive]
    Scales {
        /// A or B.
        operand: Operand,
        /// What was planned.
        scaling: Scaling,
    },
    /// A raw address is null, or not aligned to its element, or its matrix would wrap around.
    #[non_exhaustive]
    BadPointer {
        /// Whose address it is.
        operand: Operand,
        /// The address.
        address: u64,
    },
    /// D shares memory with an input.
    #[non_exhaustive]
    Overlap {
        /// Which input.
        operand: Operand,
    },
    /// A buffer belongs to another context than the plan.
    #[non_exhaustive]
    ForeignBuffer {
        /// Which buffer.
        operand: Operand,
    },
    /// The stream belongs to another context than the kernels.
    ForeignStream,
    /// The workspace was made for another stream.
    ForeignWorkspace,
    /// The workspace is smaller than the plan needs.
    #[non_exhaustive]
    SmallWorkspace {
        /// The bytes that the plan needs.
        needed: u64,
        /// The bytes that it has.
        found: u64,
    },
    /// A workspace was asked for on a stream that is being captured.
    Capturing,
    /// A call to the driver failed.
    #[non_exhaustive]
    Driver {
        /// What tilebake was trying to do.
        action: &'static str,
        /// The driver's status.
        cause: DriverError,
    },
}

impl Error {
    /// Whether this machine has no GPU to offer: no driver, or a driver that finds no GPU at all.
    ///
    /// A program that can do without one should fall back on this, and report every other error.
    pub fn is_no_driver(&self) -> bool {
        matches!(self, Self::NoDriver { .. } | Self::NoDevice { count: 0, .. })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoDriver { cause } => write!(f, "no NVIDIA driver was found: {cause}"),
            Self::OldDriver { found, needed } => {
                write!(f, "the NVIDIA driver is for CUDA {found}; update it to {needed} or later")
            }
            Self::NoDevice { ordinal, count } => {
                write!(f, "there is no GPU {ordinal}: the driver finds {count}, numbered from 0")
            }
            Self::NoKernel(error) => error.fmt(f),
            Self::Compile { kernel, cause, log } => {
                write!(f, "the driver cannot compile `{kernel}`: {}", Status(*cause))?;
                if log.is_empty() { Ok(()) } else { write!(f, "\n{log}") }
            }
            Self::WrongType { operand, expected, found } => {
                write!(f, "{operand} holds {found}, but the plan is for {expected}")
            }
            Self::ShortBuffer { operand, needed, found } => {
                write!(f, "{operand} has {found} elements, but its shape and strides need {needed}")
            }
            Self::Scales { operand, scaling: Scaling::None } => {
                write!(
                    f,
                    "{operand} comes with scales, but the plan has none; plan it `with_scaling`"
                )
            }
            Self::Scales { operand, scaling } => {
                write!(
                    f,
                    "the plan has {scaling} scales, but {operand} comes with none; pass it `Scaled`"
                )
            }
            Self::SmallWorkspace { needed, found } => write!(
                f,
                "the workspace has {found} bytes, and the plan needs {needed}; make it with `plan.workspace`"
            ),
            Self::BadPointer { operand, address } => write!(
                f,
                "{operand} cannot start at {address:#x}, which is null, not a multiple of its \
                 element's size, or too near the end of memory"
            ),
            Self::Overlap { operand } => {
                write!(f, "D overlaps {operand}; only C, at D's own address and strides, may do so")
            }
            Self::ForeignBuffer { operand } => {
                write!(f, "{operand} belongs to another context than the plan")
            }
            Self::ForeignStream => {
                f.write_str("the stream belongs to another context than the kernels")
            }
            Self::ForeignWorkspace => {
                f.write_str("the workspace was made for another stream; make one for each stream")
            }
            Self::Capturing => f.write_str(
                "the stream is being captured; make the workspace before the capture begins",
            ),
            Self::Driver { action, cause } => write!(f, "cannot {action}: {}", Status(*cause)),
        }
    }
}

impl std::error::Error for Error {}

impl From<SelectError> for Error {
    fn from(error: SelectError) -> Self {
        Self::NoKernel(error)
    }
}

/// A status in the driver's words. Having one shows that there is a driver to ask.
struct Status(DriverError);

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.error_string(), self.0.error_name()) {
            (Ok(text), Ok(name)) => {
                write!(f, "{} ({})", text.to_string_lossy(), name.to_string_lossy())
            }
            _ => write!(f, "status {}", self.0.0 as u32),
        }
    }
}

/// Says what a failed call to the driver was for.
pub(crate) trait Doing<T> {
    fn doing(self, action: &'static str) -> Result<T, Error>;
}

impl<T> Doing<T> for Result<T, DriverError> {
    fn doing(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|cause| Error::Driver { action, cause })
    }
}
