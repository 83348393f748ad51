//! Sparse matrices on the host: read from files, or generated.

mod file;
pub mod generate;
mod market;
mod product;
mod source;

use anyhow::Result;

pub use self::file::{is_stdin, read, write_vector};
pub use self::market::{MAX_SIDE, parse};
pub use self::product::traffic_bytes;
pub use self::source::MatrixSource;

/// Checks that the host can hold such a matrix while it is read, laid out, multiplied and checked, on a
/// device that may share its memory.
pub fn ensure_room(rows: usize, columns: usize, entries: usize) -> Result<()> {
    let bytes = 56.0 * entries as f64 + 64.0 * rows as f64 + 32.0 * columns as f64;
    crate::memory::ensure_room(bytes, format_args!("a matrix of {rows} rows and {entries} entries"))
}

/// Compressed sparse rows. Within a row, the columns ascend and none is repeated.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    /// Where each row starts among the entries, and then their count.
    pub offsets: Vec<u32>,
    /// The column of each entry.
    pub indices: Vec<u32>,
    pub values: Vec<f64>,
}

impl Matrix {
    /// The stored entries, zeros among them.
    pub fn entries(&self) -> usize {
        self.values.len()
    }

    /// The column and value of each entry of a row.
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (usize, f64)> {
        let entries = self.offsets[row] as usize..self.offsets[row + 1] as usize;
        entries.map(|entry| (self.indices[entry] as usize, self.values[entry]))
    }
}
