//! The checks of a buffer that is one run of elements, as those of a transform or an SpMV are.

use cudarc::driver::CudaContext;
use cudarc::driver::sys::CUdeviceptr;

use crate::cuda::memory::buffer::sealed::Buffer;
use crate::{ArgumentError, DType, Error};

/// What a plan expects of one buffer.
#[derive(Clone, Copy)]
pub(crate) struct BufferSpec {
    pub(crate) name: &'static str,
    pub(crate) dtype: DType,
    pub(crate) len: usize,
}

impl BufferSpec {
    pub(crate) fn refuse<T>(self, cause: ArgumentError) -> Result<T, Error> {
        Err(Error::Argument { name: self.name, cause })
    }

    pub(crate) fn check(self, context: &CudaContext, buffer: &dyn Buffer) -> Result<(), Error> {
        if buffer.dtype() != self.dtype {
            self.refuse(ArgumentError::WrongType { expected: self.dtype, found: buffer.dtype() })
        } else if buffer.elements() < self.len {
            self.refuse(ArgumentError::Short { needed: self.len, found: buffer.elements() })
        } else if buffer.context() != context {
            self.refuse(ArgumentError::Foreign)
        } else {
            Ok(())
        }
    }

    /// Refuses the addresses that can be seen to be wrong without knowing the allocation.
    pub(crate) fn at(self, address: CUdeviceptr) -> Result<Span, Error> {
        let size = self.dtype.bytes() as u64;
        let end = (self.len as u64).checked_mul(size).and_then(|bytes| address.checked_add(bytes));
        match end {
            Some(end) if self.len == 0 || address != 0 && address.is_multiple_of(size) => {
                Ok(Span { spec: self, address, end })
            }
            _ => self.refuse(ArgumentError::BadPointer(address)),
        }
    }
}

/// The same at its address.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) spec: BufferSpec,
    pub(crate) address: CUdeviceptr,
    end: CUdeviceptr,
}

impl Span {
    pub(crate) fn check_apart(self, other: Self) -> Result<(), Error> {
        let overlaps = self.address.max(other.address) < self.end.min(other.end);
        if overlaps { self.spec.refuse(ArgumentError::Overlap(other.spec.name)) } else { Ok(()) }
    }

    /// Whether each item of the one has the bytes of the same item of the other.
    pub(crate) fn coincides(self, other: Self) -> bool {
        (self.address, self.end) == (other.address, other.end)
    }
}
