//! Everything that can go wrong on a target, with the same variant for a cause on either.

use std::fmt;

use tilebake_dispatch::__call_errors;

use crate::{InvalidBatch, InvalidCsr, InvalidWeights};

__call_errors! {
    /// Why a target refused a plan, a call or some memory.
    #[non_exhaustive]
    pub enum Error {
        /// The operation is invalid, or no baked kernel can run it here. The text says what to declare.
        NoKernel(message: String) => ("{message}"),
        /// An attention has met a bad length or page number. A GPU reports it at the next `read`.
        Batch(invalid: InvalidBatch) => ("{invalid}"),
        /// A sparse matrix is malformed, or does not fit its type.
        Matrix(invalid: InvalidCsr) => ("{invalid}"),
        /// Quantised weights cannot be packed together.
        Weights(invalid: InvalidWeights) => ("{invalid}"),
        /// A slice or a write does not lie inside its buffer.
        #[non_exhaustive]
        OutOfRange {
            /// Its first element.
            start: usize,
            /// The element after its last.
            end: usize,
            /// The elements of the buffer.
            len: usize,
        } => ("elements {start}..{end} do not lie inside a buffer of {len}"),
        /// An output shares memory with another buffer of the call.
        Overlap => (
            "an output shares memory with another buffer of the call; to work in place, \
             use `InPlace` in a transform, or beta in a product"
        ),
        /// A buffer, a plan or a graph was made by another target.
        Foreign => ("a buffer, a plan or a graph belongs to another target"),
        /// The target was asked for something that a graph cannot repeat.
        #[non_exhaustive]
        Recording {
            /// What that was.
            action: &'static str,
        } => ("cannot {action} while a graph is being recorded; do it before or after `record`"),
        /// The target has too little memory left.
        OutOfMemory => ("the target has run out of memory"),
        /// Anything that only one kind of target has, such as a failed call to the driver. It holds a
        /// `tilebake::Error` or a `tilebake::cpu::Error`.
        Backend(cause: Box<dyn std::error::Error + Send + Sync>) => ("{cause}"),
    }
}

/// The message, which is then what `unwrap` and an error out of `main` show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<InvalidCsr> for Error {
    fn from(invalid: InvalidCsr) -> Self {
        Self::Matrix(invalid)
    }
}

impl From<InvalidWeights> for Error {
    fn from(invalid: InvalidWeights) -> Self {
        Self::Weights(invalid)
    }
}

#[cfg(feature = "cuda")]
impl From<crate::Error> for Error {
    #[allow(clippy::wildcard_enum_match_arm, reason = "the rest are a GPU's alone")]
    fn from(error: crate::Error) -> Self {
        use crate::Error as Gpu;
        use crate::cudarc::driver::sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY;
        match error {
            Gpu::NoKernel(_) => Self::NoKernel(error.to_string()),
            Gpu::Batch(invalid) => Self::Batch(invalid),
            Gpu::Matrix(invalid) => Self::Matrix(invalid),
            Gpu::Weights(invalid) => Self::Weights(invalid),
            Gpu::Driver { cause, .. } if cause.0 == CUDA_ERROR_OUT_OF_MEMORY => Self::OutOfMemory,
            _ => error.to_call_error().map_or_else(|| Self::Backend(error.into()), Self::from),
        }
    }
}

#[cfg(feature = "cpu")]
impl From<crate::cpu::Error> for Error {
    #[allow(clippy::wildcard_enum_match_arm, reason = "the rest are the CPU's alone")]
    fn from(error: crate::cpu::Error) -> Self {
        use crate::cpu::Error as Cpu;
        match error {
            Cpu::Invalid(_)
            | Cpu::NoKernel(_)
            | Cpu::InvalidAttention(_)
            | Cpu::NoAttention(_)
            | Cpu::InvalidTransform(_)
            | Cpu::NoTransform(_)
            | Cpu::InvalidRouting(_)
            | Cpu::NoRouting(_)
            | Cpu::NoSpmv(_) => Self::NoKernel(error.to_string()),
            Cpu::Batch(invalid) => Self::Batch(invalid),
            Cpu::Matrix(invalid) => Self::Matrix(invalid),
            Cpu::Weights(invalid) => Self::Weights(invalid),
            Cpu::OutOfMemory { .. } => Self::OutOfMemory,
            _ => error.to_call_error().map_or_else(|| Self::Backend(error.into()), Self::from),
        }
    }
}
