//! A table of output rows that is known to be safe.

use tilebake_dispatch::internal::{SKIPPED_ROW, check_row_indices};

use crate::Error;

/// For each row of a product, the row of D that it goes to, such as a token's slot in a KV cache.
///
/// Its indices were checked when they were given, so no call has to.
#[derive(Clone, Debug)]
pub struct RowIndices {
    indices: Vec<u32>,
    /// Each index with its position, kept so that an update need not allocate.
    sorted: Vec<(u32, usize)>,
    rows: usize,
}

impl RowIndices {
    /// The index of a row that is not written, such as that of a padding token. It can stand any number
    /// of times.
    pub const SKIP: u32 = SKIPPED_ROW;

    /// Checks a table for a D that has at least `rows` rows.
    ///
    /// # Errors
    ///
    /// If an index other than [`Self::SKIP`] is `rows` or more, or stands twice.
    pub fn new(indices: &[u32], rows: usize) -> Result<Self, Error> {
        let mut table = Self { indices: Vec::new(), sorted: Vec::new(), rows };
        table.update(indices).map(|()| table)
    }

    /// An empty table that [`Self::update`] can give `capacity` indices without allocating.
    ///
    /// # Errors
    ///
    /// If memory has run out.
    pub fn with_capacity(capacity: usize, rows: usize) -> Result<Self, Error> {
        // More would repeat a row.
        let capacity = capacity.min(rows);
        let (mut indices, mut sorted) = (Vec::new(), Vec::new());
        let bytes = capacity.saturating_mul(size_of::<u32>() + size_of::<(u32, usize)>());
        let reserved = sorted.try_reserve_exact(capacity).and(indices.try_reserve_exact(capacity));
        reserved.map(|()| Self { indices, sorted, rows }).map_err(|_| Error::OutOfMemory { bytes })
    }

    /// Replaces the indices. It allocates only for more than it has had room for.
    ///
    /// # Errors
    ///
    /// As for [`Self::new`]. The table then keeps its old indices.
    pub fn update(&mut self, indices: &[u32]) -> Result<(), Error> {
        check(indices, self.rows, &mut self.sorted)?;
        indices.clone_into(&mut self.indices);
        Ok(())
    }

    /// Replaces the whole table, in which an index that is not below `rows` becomes [`Self::SKIP`].
    /// After an error it is empty.
    pub(crate) fn refill(&mut self, indices: &[u32], rows: usize) -> Result<(), Error> {
        let kept = |&index| if (index as usize) < rows { index } else { Self::SKIP };
        self.rows = rows;
        self.indices.clear();
        self.indices.extend(indices.iter().map(kept));
        check(&self.indices, rows, &mut self.sorted).inspect_err(|_| self.indices.clear())
    }

    /// How many indices it has.
    pub fn len(&self) -> usize {
        self.indices.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.indices.is_empty()
    }

    /// The number that every index is below.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The indices. A product uses the first m.
    pub fn as_slice(&self) -> &[u32] {
        &self.indices
    }
}

/// `sorted` gets room for the whole table even if this one needs none, so that the next need not allocate.
fn check(indices: &[u32], rows: usize, sorted: &mut Vec<(u32, usize)>) -> Result<(), Error> {
    sorted.clear();
    sorted.reserve(indices.len());
    Ok(check_row_indices(indices, rows, sorted)?)
}

/// The row of C and D for a row of the product, unless the table skips it.
pub(crate) fn stored_row(table: Option<&[u32]>, row: usize) -> Option<usize> {
    match table.map(|table| table[row]) {
        Some(SKIPPED_ROW) => None,
        Some(index) => Some(index as usize),
        None => Some(row),
    }
}
