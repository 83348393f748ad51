//! What can be wrong with one argument of a transform or an SpMV.

use std::fmt;

use cudarc::driver::CudaContext;
use cudarc::driver::sys::CUdeviceptr;

use crate::cuda::memory::buffer::sealed::Buffer;
use crate::{DType, Error};

/// What is wrong with one argument of a transform or an SpMV.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flaw {
    /// Its elements are not of the type that was planned.
    #[non_exhaustive]
    WrongType {
        /// The plan's type.
        expected: DType,
        /// The buffer's type.
        found: DType,
    },
    /// It has too few elements.
    #[non_exhaustive]
    Short {
        /// The elements that the plan is for.
        needed: usize,
        /// The elements that it has.
        found: usize,
    },
    /// It belongs to another context than the plan.
    Foreign,
    /// It is a number and should be a buffer, or is the wrong kind of raw buffer.
    NotABuffer,
    /// It is a buffer, or a number that the scalar's type does not hold.
    NotAScalar(DType),
    /// It is [`InPlace`](crate::InPlace) of an output that does not exist.
    NoSuchOutput,
    /// It is in place of an output, and other items would read what one item writes.
    NotPerItem,
    /// This raw address is null, or not aligned to its element, or its buffer would wrap around.
    BadPointer(u64),
    /// It shares memory with the argument of this name, other than by being computed in place.
    Overlap(&'static str),
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WrongType { expected, found } => {
                write!(f, "holds {found}, but the plan is for {expected}")
            }
            Self::Short { needed, found } => {
                write!(f, "has {found} elements, but the plan is for {needed}")
            }
            Self::Foreign => f.write_str("belongs to another context than the plan"),
            Self::NotABuffer => {
                f.write_str("must be a buffer; arguments go in the closure's order")
            }
            Self::NotAScalar(dtype) => write!(
                f,
                "must be a number that {dtype} holds; arguments go in the closure's order"
            ),
            Self::NoSuchOutput => {
                f.write_str("is in place of an output that does not exist; they count from 0")
            }
            Self::NotPerItem => {
                f.write_str("cannot be in place, since it has no value of its own for each item")
            }
            Self::BadPointer(address) => write!(
                f,
                "cannot start at {address:#x}, which is null, not a multiple of its element's size, \
                 or too near the end of memory"
            ),
            Self::Overlap(other) => write!(f, "overlaps `{other}`"),
        }
    }
}

/// A buffer that a plan takes.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub(crate) name: &'static str,
    pub(crate) dtype: DType,
    pub(crate) len: usize,
}

impl Need {
    pub(crate) fn refuse<T>(self, flaw: Flaw) -> Result<T, Error> {
        Err(Error::Argument { name: self.name, flaw })
    }

    pub(crate) fn check(self, context: &CudaContext, buffer: &dyn Buffer) -> Result<(), Error> {
        if buffer.dtype() != self.dtype {
            self.refuse(Flaw::WrongType { expected: self.dtype, found: buffer.dtype() })
        } else if buffer.elements() < self.len {
            self.refuse(Flaw::Short { needed: self.len, found: buffer.elements() })
        } else if buffer.context() != context {
            self.refuse(Flaw::Foreign)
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
                Ok(Span { need: self, address, end })
            }
            _ => self.refuse(Flaw::BadPointer(address)),
        }
    }
}

/// The same at its address.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) need: Need,
    pub(crate) address: CUdeviceptr,
    end: CUdeviceptr,
}

impl Span {
    pub(crate) fn check_apart(self, other: Self) -> Result<(), Error> {
        let overlaps = self.address.max(other.address) < self.end.min(other.end);
        if overlaps { self.need.refuse(Flaw::Overlap(other.need.name)) } else { Ok(()) }
    }

    /// Whether each item of the one has the bytes of the same item of the other.
    pub(crate) fn coincides(self, other: Self) -> bool {
        (self.address, self.end) == (other.address, other.end)
    }
}
