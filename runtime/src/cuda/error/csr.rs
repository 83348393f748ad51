//! Why a sparse matrix is refused.

use std::fmt;

use tilebake_dispatch::internal::Float;

use crate::{DType, Pattern};

/// Why a sparse matrix is refused. Rows and columns count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InvalidCsr {
    /// It has more than [`Pattern::MAX_EXTENT`] of something.
    #[non_exhaustive]
    TooLarge {
        /// `"rows"`, `"columns"` or `"entries"`.
        what: &'static str,
        /// How many.
        count: u64,
    },
    /// There is not one offset more than there are rows.
    #[non_exhaustive]
    OffsetCount {
        /// The rows.
        rows: usize,
        /// The offsets.
        found: usize,
    },
    /// The first offset is not 0.
    FirstOffset(i128),
    /// A row ends before it starts.
    #[non_exhaustive]
    FallingOffsets {
        /// Which row.
        row: usize,
        /// Its offset and the next.
        offsets: [i128; 2],
    },
    /// The last offset, the column indices and the values do not agree on the number of entries.
    #[non_exhaustive]
    EntryCount {
        /// The last offset.
        last_offset: i128,
        /// How many column indices there are.
        indices: usize,
        /// How many values there are.
        values: usize,
    },
    /// An entry lies outside the matrix.
    #[non_exhaustive]
    Column {
        /// Its row.
        row: usize,
        /// Its column.
        column: i128,
        /// How many columns there are.
        columns: usize,
    },
    /// Some finite values would become infinite.
    #[non_exhaustive]
    Overflow {
        /// How many.
        count: usize,
        /// The type that cannot hold them: that of storage, or else of the sums.
        dtype: DType,
        /// The narrowest type that can.
        suggestion: DType,
    },
}

impl fmt::Display for InvalidCsr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::TooLarge { what, count } => {
                write!(
                    f,
                    "the matrix has {count} {what}, and 32-bit indices allow {}; split it",
                    Pattern::MAX_EXTENT
                )
            }
            Self::OffsetCount { rows, found } => {
                write!(f, "{rows} rows need {} offsets, and there are {found}", rows + 1)
            }
            Self::FirstOffset(first) => {
                write!(f, "the first offset is {first}; offsets and columns count from 0")
            }
            Self::FallingOffsets { row, offsets: [start, end] } => {
                write!(
                    f,
                    "row {row} starts at offset {start} and ends at {end}; offsets cannot fall"
                )
            }
            Self::EntryCount { last_offset, indices, values } => write!(
                f,
                "the last offset is {last_offset}, and there are {indices} column indices and {values} values; all three must be equal"
            ),
            Self::Column { row, column, columns } => {
                write!(
                    f,
                    "row {row} has an entry in column {column}, but there are {columns} columns, numbered from 0"
                )
            }
            Self::Overflow { count, dtype, suggestion } => {
                write!(f, "{count} of the values would overflow {dtype}; ")?;
                match suggestion.expect_float() {
                    Float::F16 | Float::Bf16 => {
                        write!(f, "store them as {suggestion} or f32, or scale the matrix")
                    }
                    Float::F32 => f.write_str("store them as f32, or scale the matrix"),
                    Float::F64 => {
                        f.write_str("use f64 for both storage and compute, or scale the matrix")
                    }
                }
            }
        }
    }
}
