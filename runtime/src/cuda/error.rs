//! Everything that can go wrong at run time.

use std::fmt;

use cudarc::driver::DriverError;
use tilebake_dispatch::__call_errors;

use crate::{
    CudaVersion, InvalidBatch, InvalidCsr, InvalidGemm, InvalidWeights, Operand, SelectError,
};

__call_errors! {
    /// Why a context, plan or launch could not be had.
    #[derive(Clone, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum Error {
        /// The machine has no usable NVIDIA driver.
        #[non_exhaustive]
        NoDriver {
            /// What the system's loader said, or what is wrong with the library that it found.
            cause: String,
        } => ("no NVIDIA driver was found: {cause}"),
        /// The driver is older than any that tilebake supports.
        #[non_exhaustive]
        OldDriver {
            /// The driver's version.
            found: CudaVersion,
            /// The oldest that would do.
            needed: CudaVersion,
        } => ("the NVIDIA driver is for CUDA {found}; update it to {needed} or later"),
        /// The driver has no GPU of this number.
        #[non_exhaustive]
        NoDevice {
            /// The number that was asked for.
            ordinal: usize,
            /// How many GPUs there are.
            count: usize,
        } => ("there is no GPU {ordinal}: the driver finds {count}, numbered from 0"),
        /// No baked kernel can run the product or transform on this GPU and driver.
        NoKernel(error: SelectError) => ("{error}"),
        /// The driver refused a kernel's PTX.
        #[non_exhaustive]
        Compile {
            /// The kernel's name.
            kernel: &'static str,
            /// The driver's status.
            cause: DriverError,
            /// What its compiler printed, if anything.
            log: String,
        } => (
            "the driver cannot compile `{kernel}`: {}{}{log}",
            Status(*cause),
            if log.is_empty() { "" } else { "\n" }
        ),
        /// The driver refused a kernel's cubin, and no PTX was baked to fall back on.
        #[non_exhaustive]
        Cubin {
            /// The kernel's name.
            kernel: &'static str,
            /// What the cubin was assembled for.
            arch: crate::Arch,
            /// The driver's status.
            cause: DriverError,
        } => (
            "the driver refuses the {arch} cubin of `{kernel}`: {}; \
             bake it with `keep_ptx = true` to fall back on PTX",
            Status(*cause)
        ),
        /// A table of rows was given more indices than it has room for.
        #[non_exhaustive]
        TableFull {
            /// How many it can have.
            capacity: usize,
            /// How many it was given.
            given: usize,
        } => ("the table has room for {capacity} indices, not {given}; make it `with_capacity`"),
        /// An offset or an id of a grouped product leads outside its rows or its groups.
        BadGroups => ("the offsets of the groups fall or pass m, or an id names a group that does not exist"),
        /// No product could take a routing of these sizes.
        Routing(invalid: InvalidGemm) => ("{invalid}"),
        /// Quantised weights cannot be packed together.
        Weights(invalid: InvalidWeights) => ("{invalid}"),
        /// A raw address is null, or not aligned to its element, or its matrix would wrap around.
        #[non_exhaustive]
        BadPointer {
            /// Whose address it is.
            operand: Operand,
            /// The address.
            address: u64,
        } => (
            "{operand} cannot start at {address:#x}, which is null, not a multiple of its \
             element's size, or too near the end of memory"
        ),
        /// D shares memory with an input.
        #[non_exhaustive]
        Overlap {
            /// Which input.
            operand: Operand,
        } => (
            "D overlaps {operand}; only C or a `Matrix`, at D's own address and strides, may do so"
        ),
        /// A buffer belongs to another context than the plan.
        #[non_exhaustive]
        ForeignBuffer {
            /// Which buffer.
            operand: Operand,
        } => ("{operand} belongs to another context than the plan"),
        /// The stream belongs to another context than the kernels.
        ForeignStream => ("the stream belongs to another context than the kernels"),
        /// The workspace was made for another stream.
        ForeignWorkspace => ("the workspace was made for another stream; make one for each stream"),
        /// The workspace is smaller than the plan needs.
        #[non_exhaustive]
        SmallWorkspace {
            /// The bytes that the plan needs.
            needed: u64,
            /// The bytes that it has.
            found: u64,
        } => (
            "the workspace has {found} bytes, and the plan needs {needed}; make it with `plan.workspace`"
        ),
        /// An attention has met a bad length or page number in device memory.
        Batch(invalid: InvalidBatch) => ("{invalid}"),
        /// A lookup has more rows, or its weights have more or longer rows, than a kernel can count.
        LookupTooLarge => ("a lookup takes fewer than 2^31 rows, of which 16 take less than 2 GiB"),
        /// A sparse matrix is malformed, or does not fit its type.
        Matrix(invalid: InvalidCsr) => ("{invalid}"),
        /// A workspace, a sparse matrix or a table of rows was to be allocated or uploaded on a stream that
        /// is being captured.
        Capturing => (
            "the stream is being captured; make workspaces, sparse plans and tables of rows before the capture begins"
        ),
        /// A safe `run` was called during a capture, which takes `run_raw`.
        RunInCapture => (
            "a stream is being captured, and a graph cannot hold the events by which `run` orders its buffers; capture `run_raw`"
        ),
        /// A call to the driver failed.
        #[non_exhaustive]
        Driver {
            /// What tilebake was trying to do.
            action: &'static str,
            /// The driver's status.
            cause: DriverError,
        } => ("cannot {action}: {}", Status(*cause)),
    }
}

// From 128 bytes on, clippy warns every function of a user's that returns it.
const _: () = assert!(size_of::<Error>() < 128);

impl Error {
    /// Whether this machine has no GPU to offer: no driver, or a driver that finds no GPU at all.
    ///
    /// A program that can do without one should fall back on this, and report every other error.
    pub fn is_no_driver(&self) -> bool {
        matches!(self, Self::NoDriver { .. } | Self::NoDevice { count: 0, .. })
    }
}

/// The message, which is then what `unwrap` and an error out of `main` show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// So that `?` serves for a program's own copies and allocations too.
impl From<DriverError> for Error {
    fn from(cause: DriverError) -> Self {
        Self::Driver { action: "complete a call to the driver", cause }
    }
}

impl From<InvalidCsr> for Error {
    fn from(invalid: InvalidCsr) -> Self {
        Self::Matrix(invalid)
    }
}

impl From<SelectError> for Error {
    fn from(error: SelectError) -> Self {
        Self::NoKernel(error)
    }
}

/// A status in the driver's words. Having one shows that there is a driver to ask.
pub(crate) struct Status(pub(crate) DriverError);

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
