//! Sparse matrices on the host: parsed from text, or generated.

pub mod generate;
mod market;
mod plans;

use anyhow::Result;
use tilebake::{Csr, InvalidCsr, SpmvPlan};

pub use self::market::{MAX_SIDE, parse};
pub use self::plans::plan_identity;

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

    pub fn csr(&self) -> Result<Csr<'_, u32, f64>, InvalidCsr> {
        Csr::new(self.rows, self.columns, &self.offsets, &self.indices, &self.values)
    }
}

/// The matrix as the plan has stored it, and x and y, once each.
pub fn traffic_bytes(plan: &SpmvPlan) -> f64 {
    let elements = plan.pattern().rows() + plan.pattern().columns();
    plan.footprint_bytes() as f64 + (elements * plan.kernel().compute().bytes()) as f64
}
