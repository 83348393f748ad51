//! How threads share out a tile.

use super::matrix::Point;
use crate::ptx::{Builder, Pred, U32};

/// Threads laid over a panel, each on a run of adjacent elements, that move down it in passes.
///
/// Neighbouring threads take neighbouring runs, so a warp's accesses coalesce.
#[derive(Clone, Copy)]
pub(crate) struct ThreadMap<'k> {
    k: &'k Builder,
    /// This thread's run in the first pass.
    pub(crate) start: Point<'k>,
    pub(crate) rows_per_pass: u32,
    rows: u32,
    pub(crate) columns: u32,
    /// Of all panels together.
    all_columns: u32,
}

impl<'k> ThreadMap<'k> {
    #[track_caller]
    pub(crate) fn new(
        k: &'k Builder,
        (thread, threads): (U32<'k>, u32),
        [rows, columns]: [u32; 2],
        run: u32,
    ) -> Self {
        let runs_per_row = columns / run;
        let start = Point { row: thread / runs_per_row, column: thread % runs_per_row * run };
        Self {
            k,
            start,
            rows_per_pass: threads / runs_per_row,
            rows,
            columns,
            all_columns: columns,
        }
    }

    /// The same over panel after panel, as far as `all_columns`.
    pub(crate) fn across(self, all_columns: u32) -> Self {
        Self { all_columns, ..self }
    }

    /// Whether this thread has a run in the panel that starts at `left`.
    #[track_caller]
    pub(crate) fn reaches(self, left: U32<'k>) -> Pred<'k> {
        let is_whole = |left| left + self.columns <= self.all_columns;
        if self.all_columns.is_multiple_of(self.columns) || left.known().is_some_and(is_whole) {
            self.k.constant(true)
        } else {
            (self.start.column + left).lt(self.all_columns)
        }
    }

    /// The same, with the rows of each four in the order 0, 2, 1, 3. A pass has a multiple of four.
    pub(crate) fn with_rows_apart(self) -> Self {
        assert!(self.rows_per_pass.is_multiple_of(4), "some rows would be taken twice");
        let row = self.start.row;
        Self { start: Point { row: row / 4 * 4 + row % 2 * 2 + row / 2 % 2, ..self.start }, ..self }
    }

    /// The first row of each pass.
    pub(crate) fn passes(self) -> impl ExactSizeIterator<Item = u32> + Clone + use<> {
        (0..self.rows).step_by(self.rows_per_pass as usize)
    }

    /// Whether the last pass needs fewer threads than there are.
    pub(crate) fn is_ragged(self) -> bool {
        !self.rows.is_multiple_of(self.rows_per_pass)
    }

    /// Whether this thread has a run in the pass that starts at `first_row`.
    #[track_caller]
    pub(crate) fn takes_part(self, first_row: U32<'k>) -> Pred<'k> {
        let full = |row| row + self.rows_per_pass <= self.rows;
        if !self.is_ragged() || first_row.known().is_some_and(full) {
            self.k.constant(true)
        } else {
            (self.start.row + first_row).lt(self.rows)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use tilebake_dispatch::Arch;

    use super::*;

    #[test]
    fn a_pass_with_its_rows_apart_takes_the_same_runs() {
        let k = Builder::new(Arch::Sm80);
        for (threads, run) in
            [32, 64, 96, 128].into_iter().flat_map(|threads| [2, 4].map(|run| (threads, run)))
        {
            let starts = |change: fn(ThreadMap<'_>) -> ThreadMap<'_>| -> HashSet<_> {
                let maps = (0..threads)
                    .map(|thread| ThreadMap::new(&k, (k.constant(thread), threads), [48, 16], run));
                maps.map(change)
                    .map(|map| (map.start.row.known(), map.start.column.known()))
                    .collect()
            };
            assert_eq!(
                starts(|map| map.with_rows_apart()),
                starts(|map| map),
                "{threads} threads, runs of {run}"
            );
        }
    }
}
