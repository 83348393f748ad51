//! One factor's part of a stage in shared memory, and the way to fill it that always works.

use tilebake_dispatch::{DType, Layout, Operand};

use super::layout::SharedTile;
use super::matrix::{LooseWord, Matrix, Point, Team, WORD_BYTES};
use super::sweep::Sweep;
use crate::ptx::{Builder, Shared, U32};

/// The most that a thread asks for before it waits for the first.
const GATHER_ELEMENTS: u32 = 16;
const GATHER_BYTES: u32 = 32;

/// Which of a factor's dimensions is contiguous in memory. Its tiles keep that orientation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Major {
    K,
    /// M for A, and N for B.
    Mn,
}

impl Major {
    pub(super) fn of(layout: Layout, operand: Operand) -> Self {
        let along_k =
            if operand == Operand::A { !layout.transposes_a() } else { layout.transposes_b() };
        if along_k { Self::K } else { Self::Mn }
    }

    /// The row and column of a position along m or n, and along k.
    pub(super) fn orient<T>(self, side: T, depth: T) -> [T; 2] {
        match self {
            Self::K => [side, depth],
            Self::Mn => [depth, side],
        }
    }

    pub(super) fn point<'k>(self, side: U32<'k>, depth: U32<'k>) -> Point<'k> {
        let [row, column] = self.orient(side, depth);
        Point { row, column }
    }

    pub(super) fn layout(self, side: u32, depth: u32, dtype: DType) -> SharedTile {
        let [rows, columns] = self.orient(side, depth);
        SharedTile::new(rows, columns, dtype)
    }
}

/// A factor's tile at its address.
#[derive(Clone, Copy)]
pub(super) struct OperandTile<'k> {
    pub(super) base: Shared<'k>,
    pub(super) layout: SharedTile,
    pub(super) major: Major,
}

impl<'k> OperandTile<'k> {
    pub(super) fn end(self) -> Shared<'k> {
        self.base.plus(self.layout.bytes())
    }

    /// The address that lies a constant number of rows and columns from `point`.
    #[track_caller]
    pub(super) fn address(self, point: Point<'k>, apart: [u32; 2]) -> Shared<'k> {
        self.layout.address(self.base, point, apart)
    }

    /// A team over one panel, with `bytes` to each thread.
    pub(super) fn sweep(self, k: &'k Builder, team: Team<'k>, bytes: u32) -> Sweep<'k> {
        let layout = self.layout.for_copies_of(bytes);
        let sweep =
            Sweep::new(k, team, [layout.rows, layout.panel_columns], bytes / layout.element_bytes);
        if layout.needs_rows_apart() { sweep.with_rows_apart() } else { sweep }
    }

    /// Runs `body` for every `passes`-th pass of `sweep` over each panel. It is given the pass's
    /// first row, and this thread's position in the tile.
    pub(super) fn for_each_pass(
        self,
        k: &'k Builder,
        (sweep, passes): (Sweep<'k>, u32),
        body: impl FnOnce(U32<'k>, Point<'k>),
    ) {
        let SharedTile { rows, columns, .. } = self.layout;
        k.for_range(0..columns, sweep.columns, |left| {
            k.for_range(0..rows, passes * sweep.rows_per_pass, |top| {
                body(top, sweep.start.plus(top, left));
            });
        });
    }

    /// Fills the tile through registers, from a matrix of any alignment. What lies outside it
    /// becomes zero.
    pub(super) fn gather(
        self,
        k: &'k Builder,
        team: Team<'k>,
        matrix: Matrix<'k>,
        corner: Point<'k>,
    ) {
        let bytes = WORD_BYTES.max(self.layout.element_bytes);
        let sweep = self.sweep(k, team, bytes);
        let passes = sweep.passes().len() as u32;
        let most =
            (GATHER_ELEMENTS * self.layout.element_bytes / WORD_BYTES).min(GATHER_BYTES / bytes);
        let batch = (1..=most).rfind(|&batch| passes.is_multiple_of(batch)).unwrap_or(1);
        self.for_each_pass(k, (sweep, batch), |top, at| {
            let source = corner.plus(at.row, at.column);
            // A mask that has folded away knows nothing of the threads that a last pass leaves out.
            let matrix = if sweep.is_ragged() { matrix.masked(k) } else { matrix };
            let load = |rows| {
                (
                    rows,
                    (0..bytes / WORD_BYTES)
                        .map(|word| matrix.gather(source, rows, word))
                        .collect::<Vec<_>>(),
                )
            };
            let loads: Vec<_> = sweep.passes().take(batch as usize).map(load).collect();
            for (rows, words) in loads {
                k.when(sweep.takes_part(top + rows), || {
                    self.address(at, [rows, 0])
                        .store_words(&words.into_iter().map(LooseWord::join).collect::<Vec<_>>())
                });
            }
        });
    }
}
