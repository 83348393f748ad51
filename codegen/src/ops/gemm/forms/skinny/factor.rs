//! A lane's loads from A or B. K is contiguous in both, so a line is a row as it is stored.

use std::array;

use tilebake_dispatch::{Arch, Operand};

use crate::ops::gemm::operands::Operands;
use crate::ptx::{Cache, Pred, U32};
use crate::tiles::{CHUNK_BYTES, Matrix, Point};

/// 16 bytes along K.
pub(super) type Chunk<'k> = [U32<'k>; 4];

/// The wide factor is kept out of L1, which the blocks of an SM share the other through.
pub(super) fn cache(gemm: Operands<'_>, operand: Operand, is_wide: bool) -> Cache<'_> {
    match (gemm.config.arch.is_at_least(Arch::Sm80), is_wide) {
        (true, true) => Cache::NoAllocate(gemm.eviction_policy(operand)),
        (true, false) => Cache::Hinted(gemm.eviction_policy(operand)),
        (false, true) => Cache::L2Only,
        (false, false) => Cache::Default,
    }
}

/// A block's lines of one factor. A lane has one of every eight.
pub(super) struct Factor<'k> {
    matrix: Matrix<'k>,
    cache: Cache<'k>,
    /// This lane's first.
    line: U32<'k>,
    pub(super) lines: u32,
    /// Where the lane's lines are stored, if they have to be looked up.
    gathered: Option<Vec<U32<'k>>>,
}

impl<'k> Factor<'k> {
    pub(super) fn new(
        gemm: Operands<'k>,
        operand: Operand,
        (first, lines): (U32<'k>, u32),
        is_wide: bool,
    ) -> Self {
        let cache = cache(gemm, operand, is_wide);
        let matrix = gemm.matrix(operand);
        let factor =
            Self { matrix, cache, line: first + gemm.k.lane_id() / 4, lines, gathered: None };
        let gathered = matrix
            .row_map
            .map(|map| factor.lines_at(first).map(|point| map.row(point.row)).collect());
        Self { gathered, ..factor }
    }

    /// Whether every chunk is aligned, and all inside or all outside.
    pub(super) fn is_aligned(&self) -> Pred<'k> {
        let run = CHUNK_BYTES / self.matrix.element_bytes();
        self.matrix.is_aligned(CHUNK_BYTES) & self.matrix.columns.len.is_multiple_of(run)
    }

    /// A line past the edge repeats the last one, which saves a mask: its sums are never stored.
    fn lines_at(&self, column: U32<'k>) -> impl Iterator<Item = Point<'k>> {
        let rows =
            (0..self.lines).step_by(8).map(move |below| self.matrix.rows.clamp(self.line + below));
        rows.map(move |row| Point { row, column })
    }

    /// The chunk at `start + offset` of each of the lane's lines, or zeros where `mask` does not hold.
    #[track_caller]
    pub(super) fn load(&self, start: U32<'k>, offset: u32, mask: Pred<'k>) -> Vec<Chunk<'k>> {
        let offset_bytes = offset * self.matrix.element_bytes();
        let load = |(nth, point): (usize, Point<'k>)| {
            let row = self.gathered.as_ref().map_or(point.row, |rows| rows[nth]);
            self.matrix
                .stored_at(Point { row, ..point })
                .plus(offset_bytes)
                .load_words(self.cache, mask)
        };
        self.lines_at(start).enumerate().map(load).collect()
    }

    /// The same at any alignment, an element at a time.
    pub(super) fn gather(&self, start: U32<'k>) -> Vec<Chunk<'k>> {
        let chunk = |point| {
            let mut words = self.matrix.gather(point, 0, 4).into_iter();
            array::from_fn(|_| words.next().expect("there are four").join())
        };
        self.lines_at(start).map(chunk).collect()
    }
}
