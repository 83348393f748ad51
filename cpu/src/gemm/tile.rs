//! A finished part of D, as a closure sees it.

use std::marker::PhantomData;
use std::ops::Range;
use std::{fmt, slice};

use super::rows::stored_row;

/// Where a finished block is. No other thread touches it.
pub(crate) struct Finished<'a> {
    pub(crate) product: usize,
    pub(crate) rows: Range<usize>,
    pub(crate) columns: Range<usize>,
    /// The block's first column, in the first row of its matrix.
    pub(crate) start: *mut u8,
    pub(crate) pitch_bytes: usize,
    pub(crate) table: Option<&'a [u32]>,
}

/// A block of D that has just been written, and is still in the cache of the thread that has it.
///
/// The tiles of a call cover each element once. Rows are what is contiguous, so in a column-major
/// product they are D's columns.
pub struct Tile<'a, T> {
    block: Finished<'a>,
    elements: PhantomData<&'a mut [T]>,
}

impl<'a, T> Tile<'a, T> {
    /// D's elements must be of type `T`.
    pub(crate) unsafe fn new(block: Finished<'a>) -> Self {
        Self { block, elements: PhantomData }
    }

    /// Which product of the batch it is in, with the inner dimension counted first, or which group.
    pub fn product(&self) -> usize {
        self.block.product
    }

    /// Its rows of the product, before any table of rows.
    pub fn rows(&self) -> Range<usize> {
        self.block.rows.clone()
    }

    /// Its columns.
    pub fn columns(&self) -> Range<usize> {
        self.block.columns.clone()
    }

    /// Each of [`Self::rows`], with its elements in [`Self::columns`]. A row that the table skips is left out.
    pub fn rows_mut(&mut self) -> impl Iterator<Item = (usize, &mut [T])> {
        let Finished { start, pitch_bytes, table, .. } = self.block;
        let len = self.block.columns.len();
        self.rows().filter_map(move |row| {
            let stored = stored_row(table, row)?;
            // SAFETY: the block is this tile's alone, and no two of its rows are the same.
            Some((row, unsafe {
                slice::from_raw_parts_mut(start.add(stored * pitch_bytes).cast(), len)
            }))
        })
    }
}

impl<T> fmt::Debug for Tile<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Tile");
        fields.field("product", &self.product()).field("rows", &self.rows());
        fields.field("columns", &self.columns()).finish_non_exhaustive()
    }
}
