//! From entries in any order to compressed rows, in linear time.

use anyhow::{Result, ensure};

use crate::sparse::Matrix;

#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub row: u32,
    pub column: u32,
    pub value: f64,
}

/// Duplicates are summed in the order given.
pub fn assemble(rows: usize, columns: usize, entries: Vec<Entry>) -> Result<Matrix> {
    let by_column = sorted(entries, columns, |entry| entry.column);
    let entries = sorted(by_column, rows, |entry| entry.row);
    let (mut offsets, mut indices, mut values) = (vec![0; rows + 1], Vec::new(), Vec::new());
    for duplicates in entries.chunk_by(|a, b| (a.row, a.column) == (b.row, b.column)) {
        let Entry { row, column, .. } = duplicates[0];
        let value: f64 = duplicates.iter().map(|entry| entry.value).sum();
        ensure!(
            value.is_finite(),
            "the sum of the entries at row {}, column {} overflows f64",
            row + 1,
            column + 1
        );
        offsets[row as usize + 1] += 1;
        indices.push(column);
        values.push(value);
    }
    accumulate(&mut offsets);
    Ok(Matrix { rows, columns, offsets, indices, values })
}

/// A stable counting sort, by keys under `keys`.
fn sorted(entries: Vec<Entry>, keys: usize, key: impl Fn(&Entry) -> u32) -> Vec<Entry> {
    if entries.is_sorted_by_key(&key) {
        return entries;
    }
    let mut places = vec![0; keys + 1];
    entries.iter().for_each(|entry| places[key(entry) as usize + 1] += 1);
    accumulate(&mut places);
    let mut sorted = vec![Entry::default(); entries.len()];
    for entry in entries {
        let place = &mut places[key(&entry) as usize];
        sorted[*place as usize] = entry;
        *place += 1;
    }
    sorted
}

fn accumulate(counts: &mut [u32]) {
    for index in 1..counts.len() {
        counts[index] += counts[index - 1];
    }
}
