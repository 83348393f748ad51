//! A factor's tile in shared memory, and the way to fill it that always works.

use tilebake_dispatch::DType;

use super::layout::TileLayout;
use super::matrix::{LooseWord, Matrix, Point, Team, WORD_BYTES};
use super::thread_map::ThreadMap;
use crate::ptx::{Builder, Shared, U32};

/// The most that a thread asks for before it waits for the first.
const GATHER_ELEMENTS: u32 = 16;
const GATHER_BYTES: u32 = 32;

/// Which of a factor's dimensions is contiguous in memory. Its tiles keep that orientation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Major {
    K,
    /// The one that is not summed over: m for the left factor, and n for the right.
    Mn,
}

impl Major {
    /// The row and column of a position along m or n, and along k.
    pub(crate) fn orient<T>(self, side: T, depth: T) -> [T; 2] {
        match self {
            Self::K => [side, depth],
            Self::Mn => [depth, side],
        }
    }

    pub(crate) fn point<'k>(self, side: U32<'k>, depth: U32<'k>) -> Point<'k> {
        let [row, column] = self.orient(side, depth);
        Point { row, column }
    }

    pub(crate) fn layout(self, side: u32, depth: u32, dtype: DType) -> TileLayout {
        let [rows, columns] = self.orient(side, depth);
        TileLayout::new(rows, columns, dtype)
    }
}

/// A factor's tile at its address.
#[derive(Clone, Copy)]
pub(crate) struct SharedTile<'k> {
    pub(crate) base: Shared<'k>,
    pub(crate) layout: TileLayout,
    pub(crate) major: Major,
}

impl<'k> SharedTile<'k> {
    pub(crate) fn end(self) -> Shared<'k> {
        self.base.plus(self.layout.bytes())
    }

    /// The address that lies a constant number of rows and columns from `point`.
    #[track_caller]
    pub(crate) fn address(self, point: Point<'k>, apart: [u32; 2]) -> Shared<'k> {
        self.layout.address(self.base, point, apart)
    }

    /// A team over one panel, with `bytes` to each thread.
    pub(crate) fn thread_map(self, k: &'k Builder, team: Team<'k>, bytes: u32) -> ThreadMap<'k> {
        let layout = self.layout.for_copies_of(bytes);
        let map = ThreadMap::new(
            k,
            team,
            [layout.rows, layout.panel_columns],
            bytes / layout.element_bytes,
        )
        .across(layout.columns);
        if layout.needs_rows_apart() { map.with_rows_apart() } else { map }
    }

    /// Runs `body` for every `passes`-th pass of `map` over each panel. It is given the pass's
    /// first row, and this thread's position in the tile.
    pub(crate) fn for_each_pass(
        self,
        k: &'k Builder,
        (map, passes): (ThreadMap<'k>, u32),
        body: impl FnOnce(U32<'k>, Point<'k>),
    ) {
        let TileLayout { rows, columns, .. } = self.layout;
        k.for_range(0..columns, map.columns, |left| {
            k.when(map.reaches(left), || {
                k.for_range(0..rows, passes * map.rows_per_pass, |top| {
                    body(top, map.start.plus(top, left));
                });
            });
        });
    }

    /// Fills the tile through registers, from a matrix of any alignment. What lies outside it
    /// becomes zero.
    pub(crate) fn gather(
        self,
        k: &'k Builder,
        team: Team<'k>,
        matrix: Matrix<'k>,
        corner: Point<'k>,
    ) {
        let bytes = WORD_BYTES.max(self.layout.element_bytes);
        let map = self.thread_map(k, team, bytes);
        let passes = map.passes().len() as u32;
        let most =
            (GATHER_ELEMENTS * self.layout.element_bytes / WORD_BYTES).min(GATHER_BYTES / bytes);
        let batch = (1..=most).rfind(|&batch| passes.is_multiple_of(batch)).unwrap_or(1);
        self.for_each_pass(k, (map, batch), |top, at| {
            let source = corner.plus(at.row, at.column);
            // A mask that has folded away knows nothing of the threads that a last pass leaves out.
            let matrix = if map.is_ragged() { matrix.masked(k) } else { matrix };
            let load = |rows| (rows, matrix.gather(source, rows, bytes / WORD_BYTES));
            let loads: Vec<_> = map.passes().take(batch as usize).map(load).collect();
            for (rows, words) in loads {
                k.when(map.takes_part(top + rows), || {
                    self.address(at, [rows, 0])
                        .store_words(&words.into_iter().map(LooseWord::join).collect::<Vec<_>>())
                });
            }
        });
    }
}
