//! Whether one buffer holds all of its operand.

use super::CallError;
use crate::{DType, Gemm, Operand};

/// What a buffer holds.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Contents {
    /// The operand in its own format, as `len` elements.
    Elements { dtype: DType, len: usize },
    /// So many values of another type, which the target converts as it reads them.
    Converted { len: usize },
    /// Weights in a layout of the target's, which checks their shape itself.
    Packed { dtype: DType },
    /// A table of `len` indices that [`check_row_indices`](super::check_row_indices) took for `rows`.
    RowIndices { len: usize, rows: usize },
}

impl Contents {
    /// Whether it can be this operand, so that a kernel stays inside it.
    pub fn check(self, gemm: &Gemm, operand: Operand) -> Result<(), CallError> {
        let format = gemm.format(operand);
        let values = gemm.storage(operand).span();
        let expected = format.dtype();
        let check_type = |found| {
            if found == expected {
                Ok(())
            } else {
                Err(CallError::WrongType { operand, expected, found })
            }
        };
        let check_len = |needed: u64, found: usize| {
            if found as u64 >= needed {
                Ok(())
            } else {
                Err(CallError::ShortBuffer { operand, needed, found })
            }
        };
        match self {
            Self::Elements { dtype, len } => {
                check_type(dtype)?;
                check_len(format.bytes(values).div_ceil(dtype.bytes() as u64), len)
            }
            Self::Converted { len } => check_len(values, len),
            Self::Packed { dtype } => check_type(dtype),
            Self::RowIndices { len, rows: table } => {
                check_len(values, len)?;
                let rows = gemm.indexed_rows().unwrap_or(0);
                if table > rows { Err(CallError::RowsPastOutput { table, rows }) } else { Ok(()) }
            }
        }
    }
}
