//! The checks of a buffer that is one run of elements, as those of a transform or an SpMV are.

use cudarc::driver::CudaContext;
use cudarc::driver::sys::CUdeviceptr;
use tilebake_dispatch::internal::{Format, check_elements};

use super::Buffer;
use crate::{ArgumentError, DType, Error, Operand, Parameter};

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
        self.check_elements((buffer.dtype(), buffer.elements()))?;
        self.check_context(context, buffer)
    }

    pub(crate) fn check_elements(self, (dtype, len): (DType, usize)) -> Result<(), Error> {
        let operand = Operand::Extra(self.parameter);
        Ok(check_elements(operand, Format::Plain(self.dtype), self.len as u64, dtype, len)?)
    }

    pub(crate) fn check_context(
        self,
        context: &CudaContext,
        buffer: &dyn Buffer,
    ) -> Result<(), Error> {
        let operand = Operand::Extra(self.parameter);
        if buffer.context() == context { Ok(()) } else { Err(Error::ForeignBuffer { operand }) }
    }

    /// Refuses the addresses that can be seen to be wrong without knowing the allocation.
    pub(crate) fn at(self, address: CUdeviceptr) -> Result<Span, Error> {
        let size = self.dtype.bytes() as u64;
        let end = (self.len as u64).checked_mul(size).and_then(|bytes| address.checked_add(bytes));
        match end {
            Some(end) if self.len == 0 || address != 0 && address.is_multiple_of(size) => {
                Ok(Span { spec: self, address, end, rows: None })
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
    rows: Option<Rows>,
}

/// The part of a span that is used, if it has gaps.
#[derive(Clone, Copy)]
struct Rows {
    bytes: u64,
    pitch_bytes: u64,
}

impl Span {
    /// With only the first `columns` of every `pitch` elements in use.
    pub(crate) fn in_rows(self, columns: usize, pitch: usize) -> Self {
        let bytes = |elements| (elements * self.spec.dtype.bytes()) as u64;
        let rows = || Rows { bytes: bytes(columns), pitch_bytes: bytes(pitch) };
        Self { rows: (pitch > columns).then(rows), ..self }
    }

    /// Whether its rows lie in the other's gaps, as two slices of one wider matrix do.
    fn interleaves(self, other: Self) -> bool {
        let (Some(own), Some(others)) = (self.rows, other.rows) else { return false };
        let pitch = own.pitch_bytes;
        let ahead = (other.address % pitch + pitch - self.address % pitch) % pitch;
        pitch == others.pitch_bytes && own.bytes <= ahead && ahead + others.bytes <= pitch
    }

    pub(crate) fn check_apart(self, other: Self) -> Result<(), Error> {
        let overlaps = self.address.max(other.address) < self.end.min(other.end);
        if overlaps && !self.interleaves(other) {
            self.spec.refuse(ArgumentError::Overlap(other.spec.parameter.name()))
        } else {
            Ok(())
        }
    }

    /// For two spans whose items have the same places, whether they also have the same bytes.
    pub(crate) fn coincides(self, other: Self) -> bool {
        (self.address, self.end) == (other.address, other.end)
    }
}
