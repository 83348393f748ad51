//! The checks of a buffer that is one run of elements, as those of a transform or an SpMV are.

use cudarc::driver::CudaContext;
use cudarc::driver::sys::CUdeviceptr;
use tilebake_dispatch::internal::{Format, check_elements};

use super::Buffer;
use crate::{ArgumentError, DType, Error, Operand, Parameter, Role};

/// Stands in errors for a buffer that no closure names, such as an output.
pub(crate) const fn named(name: &'static str) -> Parameter {
    Parameter::new(0, name, Role::PerItem, None)
}

/// What a plan expects of one buffer.
#[derive(Clone, Copy)]
pub(crate) struct BufferSpec {
    pub(crate) parameter: &'static Parameter,
    pub(crate) dtype: DType,
    pub(crate) len: usize,
}

impl BufferSpec {
    pub(crate) fn refuse<T>(self, cause: ArgumentError) -> Result<T, Error> {
        Err(Error::Argument { name: self.parameter.name(), cause })
    }

    pub(crate) fn check(self, context: &CudaContext, buffer: &dyn Buffer) -> Result<(), Error> {
        let operand = Operand::Extra(self.parameter);
        let format = Format::Plain(self.dtype);
        check_elements(operand, format, self.len as u64, buffer.dtype(), buffer.elements())?;
        if buffer.context() == context { Ok(()) } else { Err(Error::ForeignBuffer { operand }) }
    }

    /// Refuses the addresses that can be seen to be wrong without knowing the allocation.
    pub(crate) fn at(self, address: CUdeviceptr) -> Result<Span, Error> {
        let size = self.dtype.bytes() as u64;
        let end = (self.len as u64).checked_mul(size).and_then(|bytes| address.checked_add(bytes));
        match end {
            Some(end) if self.len == 0 || address != 0 && address.is_multiple_of(size) => {
                Ok(Span { spec: self, address, end })
            }
            _ => Err(Error::BadPointer { operand: Operand::Extra(self.parameter), address }),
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
        if overlaps {
            self.spec.refuse(ArgumentError::Overlap(other.spec.parameter.name()))
        } else {
            Ok(())
        }
    }

    /// Whether each item of the one has the bytes of the same item of the other.
    pub(crate) fn coincides(self, other: Self) -> bool {
        (self.address, self.end) == (other.address, other.end)
    }
}
