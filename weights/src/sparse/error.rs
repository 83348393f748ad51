//! Why a sparse matrix is refused.

use tilebake_dispatch::error_enum;
use tilebake_dispatch::internal::Float;
use tilebake_dispatch::{DType, Pattern};

error_enum! {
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
        } => (
            "the matrix has {count} {what}, and 32-bit indices allow {}; split it",
            Pattern::MAX_EXTENT
        ),
        /// There is not one offset more than there are rows.
        #[non_exhaustive]
        OffsetCount {
            /// The rows.
            rows: usize,
            /// The offsets.
            found: usize,
        } => ("{rows} rows need {} offsets, and there are {found}", rows + 1),
        /// The first offset is not 0.
        FirstOffset(first: i128)
            => ("the first offset is {first}; offsets and columns count from 0"),
        /// A row ends before it starts.
        #[non_exhaustive]
        FallingOffsets {
            /// Which row.
            row: usize,
            /// Its offset and the next.
            offsets: [i128; 2],
        } => (
            "row {row} starts at offset {} and ends at {}; offsets cannot fall", offsets[0], offsets[1]
        ),
        /// The last offset, the column indices and the values do not agree on the number of entries.
        #[non_exhaustive]
        EntryCount {
            /// The last offset.
            last_offset: i128,
            /// How many column indices there are.
            indices: usize,
            /// How many values there are.
            values: usize,
        } => (
            "the last offset is {last_offset}, and there are {indices} column indices and {values} values; all three must be equal"
        ),
        /// An entry lies outside the matrix.
        #[non_exhaustive]
        Column {
            /// Its row.
            row: usize,
            /// Its column.
            column: i128,
            /// How many columns there are.
            columns: usize,
        } => (
            "row {row} has an entry in column {column}, but there are {columns} columns, numbered from 0"
        ),
        /// Some finite values would become infinite.
        #[non_exhaustive]
        Overflow {
            /// How many.
            count: usize,
            /// The type that cannot hold them: that of storage, or else of the sums.
            dtype: DType,
            /// The narrowest type that can.
            suggestion: DType,
        } => (
            "{count} of the values would overflow {dtype}; {}, or scale the matrix",
            advice(*suggestion)
        ),
    }
}

fn advice(suggestion: DType) -> &'static str {
    match suggestion.expect_float() {
        Float::F16 => "store them as f16 or f32",
        Float::Bf16 => "store them as bf16 or f32",
        Float::F32 => "store them as f32",
        Float::F64 => "use f64 for both storage and compute",
    }
}

impl std::error::Error for InvalidCsr {}
