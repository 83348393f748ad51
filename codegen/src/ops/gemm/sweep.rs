//! How threads share out a tile.

use super::matrix::Point;
use crate::ptx::{Builder, Pred, U32};

/// Threads laid over a panel, each on a run of adjacent elements, that move down it in passes.
///
/// Neighbouring threads take neighbouring runs, so a warp's accesses coalesce.
#[derive(Clone, Copy)]
pub(super) struct Sweep<'k> {
    k: &'k Builder,
    /// This thread's run in the first pass.
    pub(super) start: Point<'k>,
    pub(super) rows_per_pass: u32,
    rows: u32,
    pub(super) columns: u32,
}

impl<'k> Sweep<'k> {
    #[track_caller]
    pub(super) fn new(
        k: &'k Builder,
        (thread, threads): (U32<'k>, u32),
        [rows, columns]: [u32; 2],
        run: u32,
    ) -> Self {
        let runs_per_row = columns / run;
        let start = Point { row: thread / runs_per_row, column: thread % runs_per_row * run };
        Self { k, start, rows_per_pass: threads / runs_per_row, rows, columns }
    }

    /// The same, with the rows of each four in the order 0, 2, 1, 3. A pass has a multiple of four.
    pub(super) fn with_rows_apart(self) -> Self {
        assert!(self.rows_per_pass.is_multiple_of(4), "some rows would be taken twice");
        let row = self.start.row;
        Self { start: Point { row: row / 4 * 4 + row % 2 * 2 + row / 2 % 2, ..self.start }, ..self }
    }

    /// The first row of each pass.
    pub(super) fn passes(self) -> impl ExactSizeIterator<Item = u32> + Clone + use<> {
        (0..self.rows).step_by(self.rows_per_pass as usize)
    }

    /// Whether the last pass needs fewer threads than there are.
    pub(super) fn is_ragged(self) -> bool {
        !self.rows.is_multiple_of(self.rows_per_pass)
    }

    /// Whether this thread has a run in the pass that starts at `first_row`.
    #[track_caller]
    pub(super) fn takes_part(self, first_row: U32<'k>) -> Pred<'k> {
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
            let starts = |change: fn(Sweep<'_>) -> Sweep<'_>| -> HashSet<_> {
                let sweeps = (0..threads)
                    .map(|thread| Sweep::new(&k, (k.constant(thread), threads), [48, 16], run));
                sweeps
                    .map(change)
                    .map(|sweep| (sweep.start.row.known(), sweep.start.column.known()))
                    .collect()
            };
            assert_eq!(
                starts(|sweep| sweep.with_rows_apart()),
                starts(|sweep| sweep),
                "{threads} threads, runs of {run}"
            );
        }
    }
}
