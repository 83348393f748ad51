//! A sparse matrix on the host, checked and measured.

use std::ops::Range;

use half::{bf16, f16};
use tilebake_dispatch::Pattern;

use super::{InvalidCsr, steps};

mod sealed {
    pub trait Index: Copy {
        fn widen(self) -> i128;
    }

    pub trait Value: Copy + Into<f64> {}
}

/// The type of a [`Csr`]'s offsets and columns: `i32`, `u32`, `i64`, `u64` or `usize`.
pub trait CsrIndex: sealed::Index {}

/// The type of its values on the host: `f16`, `bf16`, `f32` or `f64`.
pub trait CsrValue: sealed::Value {}

macro_rules! types {
    ($($index:ty),*; $($value:ty),*) => {
        $(impl CsrIndex for $index {}
        impl sealed::Index for $index {
            fn widen(self) -> i128 {
                self as i128
            }
        })*
        $(impl CsrValue for $value {}
        impl sealed::Value for $value {})*
    };
}

types!(i32, u32, i64, u64, usize; f16, bf16, f32, f64);

/// A matrix in compressed sparse rows, on the host. It has been checked, so no kernel has to.
///
/// A row's entries can be in any order, and a column can stand in it twice.
#[derive(Clone, Copy, Debug)]
pub struct Csr<'a, I, V> {
    offsets: &'a [I],
    indices: &'a [I],
    values: &'a [V],
    pattern: Pattern,
}

impl<'a, I: CsrIndex, V: CsrValue> Csr<'a, I, V> {
    /// Row `r` has the entries from `offsets[r]` up to `offsets[r + 1]`, each with its column in
    /// `indices`. It takes time in proportion to the entries.
    ///
    /// # Errors
    ///
    /// If the arrays do not make up such a matrix or it is too large.
    pub fn new(
        rows: usize,
        columns: usize,
        offsets: &'a [I],
        indices: &'a [I],
        values: &'a [V],
    ) -> Result<Self, InvalidCsr> {
        let mut csr =
            Self { offsets, indices, values, pattern: Pattern::new(rows, columns, values.len()) };
        csr.check()?;

        let (mean, lengths) = (csr.pattern.mean(), || csr.rows().map(|row| row.len()));
        let squares: f64 = lengths().map(|length| (length as f64 - mean).powi(2)).sum();
        csr.pattern = (csr.pattern)
            .with_longest_row(lengths().max().unwrap_or(0))
            .with_empty_rows(lengths().filter(|&length| length == 0).count())
            .with_deviation((squares / rows.max(1) as f64).sqrt());
        let is_local = steps::is_local(&csr.pattern, csr.rows(), |entry| csr.column(entry));
        csr.pattern = csr.pattern.with_locality(is_local);
        Ok(csr)
    }

    fn check(&self) -> Result<(), InvalidCsr> {
        let (rows, columns) = (self.pattern.rows(), self.pattern.columns());
        let last_offset = self.offsets.last().map_or(0, |last| last.widen());
        for (what, count) in
            [("rows", rows as i128), ("columns", columns as i128), ("entries", last_offset)]
        {
            if count > Pattern::MAX_EXTENT as i128 {
                return Err(InvalidCsr::TooLarge { what, count: count as u64 });
            }
        }
        if self.offsets.len() != rows + 1 {
            return Err(InvalidCsr::OffsetCount { rows, found: self.offsets.len() });
        } else if self.offsets[0].widen() != 0 {
            return Err(InvalidCsr::FirstOffset(self.offsets[0].widen()));
        }
        let mut ends =
            self.offsets.array_windows().map(|pair: &[I; 2]| pair.map(I::widen)).enumerate();
        if let Some((row, offsets)) = ends.find(|(_, [start, end])| end < start) {
            return Err(InvalidCsr::FallingOffsets { row, offsets });
        }
        let (indices, values) = (self.indices.len(), self.values.len());
        if last_offset != indices as i128 || indices != values {
            return Err(InvalidCsr::EntryCount { last_offset, indices, values });
        }
        for (row, entries) in self.rows().enumerate() {
            let mut own = self.indices[entries].iter().map(|column| column.widen());
            if let Some(column) = own.find(|column| !(0..columns as i128).contains(column)) {
                return Err(InvalidCsr::Column { row, column, columns });
            }
        }
        Ok(())
    }

    /// Its size, and how its entries are spread.
    pub fn pattern(&self) -> Pattern {
        self.pattern
    }

    /// The entries of each row.
    #[doc(hidden)]
    pub fn rows(&self) -> impl Iterator<Item = Range<usize>> + use<'a, I, V> {
        self.offsets
            .array_windows()
            .map(|[start, end]| start.widen() as usize..end.widen() as usize)
    }

    #[doc(hidden)]
    pub fn row(&self, row: usize) -> Range<usize> {
        self.offsets[row].widen() as usize..self.offsets[row + 1].widen() as usize
    }

    #[doc(hidden)]
    pub fn column(&self, entry: usize) -> u32 {
        self.indices[entry].widen() as u32
    }

    #[doc(hidden)]
    pub fn value(&self, entry: usize) -> f64 {
        self.values[entry].into()
    }
}
