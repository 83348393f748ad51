//! What selection knows of a sparse matrix.

use crate::compare::{max, min};

/// The size of a sparse matrix, and how its entries are spread over its rows.
///
/// A plan measures it. To select in a constant, describe the matrices that are to come.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Pattern {
    rows: usize,
    columns: usize,
    entries: usize,
    longest_row: usize,
    empty_rows: usize,
    deviation: f64,
    is_local: bool,
}

impl Pattern {
    /// The most rows or columns, and the most entries.
    pub const MAX_EXTENT: usize = i32::MAX as usize;

    /// With the entries spread evenly over the rows, and anywhere in them.
    pub const fn new(rows: usize, columns: usize, entries: usize) -> Self {
        let longest_row = if rows == 0 { 0 } else { entries.div_ceil(rows) };
        let empty_rows = rows.saturating_sub(entries);
        Self { rows, columns, entries, longest_row, empty_rows, deviation: 0.0, is_local: false }
    }

    setters! {
        /// With this many entries in its longest row.
        fn with_longest_row(longest_row: usize) => longest_row;
        /// With this many rows that have no entries.
        fn with_empty_rows(empty_rows: usize) => empty_rows;
        /// Sets [`Self::is_local`].
        fn with_locality(is_local: bool) => is_local;
    }

    /// With this standard deviation of the rows' lengths. What is not above 0 counts as 0.
    pub const fn with_deviation(self, deviation: f64) -> Self {
        Self {
            deviation: if deviation > 0.0 { deviation.min(Self::MAX_EXTENT as f64) } else { 0.0 },
            ..self
        }
    }

    getters! {
        /// The length of y.
        fn rows -> usize = rows;
        /// The length of x.
        fn columns -> usize = columns;
        /// The values that are stored, zeros included.
        fn entries -> usize = entries;
        /// The entries of its longest row.
        fn longest_row -> usize = longest_row;
        /// The rows that have no entries.
        fn empty_rows -> usize = empty_rows;
        /// The standard deviation of their lengths.
        fn deviation -> f64 = deviation;
        /// Whether the columns of neighbouring entries lie in a few short ranges, as in a stencil or a
        /// band. The balanced kernel then stores them in 16 bits.
        fn is_local -> bool = is_local;
    }

    /// The mean length of its rows.
    pub const fn mean(&self) -> f64 {
        self.entries as f64 / max(self.rows as u64, 1) as f64
    }

    pub(crate) const fn is_in_range(&self) -> bool {
        self.rows <= Self::MAX_EXTENT
            && self.columns <= Self::MAX_EXTENT
            && self.entries <= Self::MAX_EXTENT
    }

    /// Equal for the patterns that one timing stands for: alike in size to a power of four, in the
    /// mean and the relative spread to a power of two, and in the longest row to a power of sixteen.
    #[doc(hidden)]
    pub const fn class(&self) -> u64 {
        const fn power(number: f64, base: u64) -> u64 {
            max(number as u64, 1).ilog(base) as u64
        }
        let mean = self.mean().max(1.0);
        let size = min(power(self.entries as f64, 4), 12);
        let (spread, peak) = (1.0 + 2.0 * self.deviation / mean, self.longest_row as f64 / mean);
        size << 32
            | power(mean, 2) << 24
            | power(spread, 2) << 16
            | power(peak, 16) << 8
            | self.is_local as u64
    }
}
