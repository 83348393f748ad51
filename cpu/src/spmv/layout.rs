//! A matrix as slices of [`LANES`] lanes. A step of a slice has one entry for each lane.

use std::cmp::Reverse;
use std::ops::Range;

use tilebake_dispatch::DType;
use tilebake_weights::internal::narrow;
use tilebake_weights::{Csr, CsrIndex, CsrValue};

pub(super) const LANES: usize = 16;
/// A lane sums so many steps apart from the earlier ones. With the next two, a term then meets at
/// most 23 roundings in a slice, as `Accuracy` allows.
pub(super) const BATCH_STEPS: usize = 16;
/// The most entries of a row that has one lane. A longer one has a slice, which it pads by under 1/8.
const SHORT_ROW: usize = 8 * BATCH_STEPS;
/// The most entries of such a slice. A longer row is cut into several, which can go to other threads.
const PIECE: usize = 4 * BATCH_STEPS * LANES;
/// The entries and rows of a task. Its short rows are sorted by length, which leaves little padding.
pub(super) const TASK_SIZE: usize = 1 << 14;

#[derive(Clone, Copy, Debug)]
pub(super) enum Slice {
    /// Neighbouring rows whose columns each move on by one from row to row, as in a stencil. A step
    /// has only its first column, and loads x as a vector.
    Band { first_row: u32, steps: u8 },
    /// Short rows, the longest first. A word for each lane stands before their columns: how far its
    /// row is past `first_row`, and in the lowest byte its length.
    Rows { first_row: u32, rows: u8 },
    /// One row across all lanes.
    Row { row: u32, entries: u16 },
    /// The same for a piece of a row, whose sum goes to the workspace.
    Piece { number: u32, entries: u16 },
}

/// Where a task starts in each of the arrays.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Start {
    pub(super) slice: usize,
    pub(super) word: usize,
    pub(super) value_byte: usize,
}

/// A row that is in several pieces.
#[derive(Debug)]
pub(super) struct CutRow {
    pub(super) row: usize,
    pub(super) pieces: Range<usize>,
}

/// Padding has the value 0 and the column 0, and no kernel lets it into a sum.
#[derive(Debug, Default)]
pub(super) struct Sliced {
    pub(super) slices: Vec<Slice>,
    pub(super) words: Vec<u32>,
    pub(super) values: Vec<u8>,
    /// One for each task, and one for the end.
    pub(super) starts: Vec<Start>,
    pub(super) cut_rows: Vec<CutRow>,
}

impl Sliced {
    pub(super) fn new<I: CsrIndex, V: CsrValue>(csr: &Csr<'_, I, V>, storage: DType) -> Self {
        let sliced = Self { starts: vec![Start::default()], ..Self::default() };
        let mut builder = Builder { csr, storage, sliced, short_rows: Vec::new(), task_size: 0 };
        let mut row = 0;
        while row < csr.pattern().rows() {
            row += builder.take(row);
        }
        builder.end_task();
        let mut sliced = builder.sliced;
        sliced.words.shrink_to_fit();
        sliced.values.shrink_to_fit();
        sliced
    }

    pub(super) fn pieces(&self) -> usize {
        self.cut_rows.last().map_or(0, |last| last.pieces.end)
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.slices)
            + size_of_val(&*self.words)
            + self.values.len()
            + size_of_val(&*self.starts)
            + size_of_val(&*self.cut_rows)
    }
}

struct Builder<'a, I, V> {
    csr: &'a Csr<'a, I, V>,
    storage: DType,
    sliced: Sliced,
    /// Those of this task that are in no slice yet.
    short_rows: Vec<usize>,
    task_size: usize,
}

impl<I: CsrIndex, V: CsrValue> Builder<'_, I, V> {
    /// Takes one row or a band of them, and tells how many.
    fn take(&mut self, row: usize) -> usize {
        let entries = self.csr.row(row);
        if entries.len() > SHORT_ROW {
            self.long_row(row, entries);
        } else if self.is_band(row) {
            for step in 0..entries.len() {
                self.sliced.words.push(self.csr.column(entries.start + step));
                (0..LANES)
                    .for_each(|lane| self.value(Some(entries.start + lane * entries.len() + step)));
            }
            self.sliced
                .slices
                .push(Slice::Band { first_row: row as u32, steps: entries.len() as u8 });
            self.count(LANES * (entries.len() + 1));
            return LANES;
        } else {
            self.short_rows.push(row);
            self.count(entries.len() + 1);
        }
        1
    }

    fn is_band(&self, first_row: usize) -> bool {
        let follows = |row: usize| {
            let [above, own] = [row - 1, row].map(|row| self.csr.row(row));
            above.len() == own.len()
                && above
                    .zip(own)
                    .all(|(above, own)| self.csr.column(above) + 1 == self.csr.column(own))
        };
        first_row + LANES <= self.csr.pattern().rows()
            && (first_row + 1..first_row + LANES).all(follows)
    }

    fn long_row(&mut self, row: usize, entries: Range<usize>) {
        let first_piece = self.sliced.pieces();
        let pieces = first_piece..first_piece + entries.len().div_ceil(PIECE);
        for (number, start) in pieces.clone().zip(entries.clone().step_by(PIECE)) {
            let len = PIECE.min(entries.end - start);
            (0..len.next_multiple_of(LANES))
                .for_each(|at| self.entry((at < len).then_some(start + at)));
            self.sliced.slices.push(match pieces.len() {
                1 => Slice::Row { row: row as u32, entries: len as u16 },
                _ => Slice::Piece { number: number as u32, entries: len as u16 },
            });
            self.count(len);
        }
        if pieces.len() > 1 {
            self.sliced.cut_rows.push(CutRow { row, pieces });
        }
    }

    fn count(&mut self, size: usize) {
        self.task_size += size;
        if self.task_size >= TASK_SIZE {
            self.end_task();
        }
    }

    fn end_task(&mut self) {
        let csr = self.csr;
        let mut short_rows = std::mem::take(&mut self.short_rows);
        let first_row = short_rows.first().copied().unwrap_or(0);
        short_rows.sort_by_key(|&row| Reverse(csr.row(row).len()));
        for rows in short_rows.chunks(LANES) {
            let of_lane = |lane: usize| rows.get(lane).map_or(0..0, |&row| csr.row(row));
            let word =
                |lane| rows.get(lane).map_or(0, |row| (row - first_row) << 8 | of_lane(lane).len());
            self.sliced.words.extend((0..LANES).map(|lane| word(lane) as u32));
            for step in 0..of_lane(0).len() {
                (0..LANES).for_each(|lane| self.entry(of_lane(lane).nth(step)));
            }
            self.sliced
                .slices
                .push(Slice::Rows { first_row: first_row as u32, rows: rows.len() as u8 });
        }
        if std::mem::take(&mut self.task_size) > 0 {
            let Sliced { slices, words, values, starts, .. } = &mut self.sliced;
            starts.push(Start { slice: slices.len(), word: words.len(), value_byte: values.len() });
        }
    }

    fn entry(&mut self, entry: Option<usize>) {
        self.sliced.words.push(entry.map_or(0, |entry| self.csr.column(entry)));
        self.value(entry);
    }

    fn value(&mut self, entry: Option<usize>) {
        let bits = entry.map_or(0, |entry| narrow(self.storage, self.csr.value(entry)).0);
        let bytes = self.storage.bytes();
        let unused = if cfg!(target_endian = "big") { size_of::<u64>() - bytes } else { 0 };
        self.sliced.values.extend(&bits.to_ne_bytes()[unused..][..bytes]);
    }
}
