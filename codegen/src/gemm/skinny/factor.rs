//! A lane's loads from A or B. K is contiguous in both, so a line is a row as it is stored.

use std::array;

use tilebake_dispatch::Operand;

use crate::gemm::layout::CHUNK_BYTES;
use crate::gemm::matrix::{LooseWord, Matrix, Point, WORD_BYTES};
use crate::gemm::operands::Operands;
use crate::ptx::{Cache, Pred, U32};

/// 16 bytes along K.
pub(super) type Chunk<'k> = [U32<'k>; 4];

/// A block's lines of one factor. A lane has one of every eight.
#[derive(Clone, Copy)]
pub(super) struct Factor<'k> {
    gemm: Operands<'k>,
    operand: Operand,
    matrix: Matrix<'k>,
    cache: Cache<'k>,
    /// This lane's first.
    line: U32<'k>,
    pub(super) lines: u32,
}

impl<'k> Factor<'k> {
    pub(super) fn new(gemm: Operands<'k>, operand: Operand, first: U32<'k>, lines: u32) -> Self {
        let (matrix, line) = (gemm.matrix(operand), first + gemm.k.lane_id() / 4);
        Self {
            gemm,
            operand,
            matrix,
            cache: Cache::Hinted(gemm.eviction_policy(operand)),
            line,
            lines,
        }
    }

    /// Keeps it out of L1, which the blocks of an SM share the other factor through.
    pub(super) fn past_l1(self) -> Self {
        Self { cache: Cache::Streaming(self.gemm.eviction_policy(self.operand)), ..self }
    }

    /// Whether every chunk is aligned, and all inside or all outside.
    pub(super) fn is_aligned(self) -> Pred<'k> {
        let run = CHUNK_BYTES / self.matrix.element_bytes();
        self.matrix.is_aligned(CHUNK_BYTES) & self.matrix.columns.len.is_multiple_of(run)
    }

    /// A line past the edge repeats the last one, which saves a mask: its sums are never stored.
    fn lines_at(self, column: U32<'k>) -> impl Iterator<Item = Point<'k>> {
        let rows =
            (0..self.lines).step_by(8).map(move |below| self.matrix.rows.clamp(self.line + below));
        rows.map(move |row| Point { row, column })
    }

    /// The chunk at `start + offset` of each of the lane's lines, or zeros where `mask` does not hold.
    #[track_caller]
    pub(super) fn load(self, start: U32<'k>, offset: u32, mask: Pred<'k>) -> Vec<Chunk<'k>> {
        let offset_bytes = offset * self.matrix.element_bytes();
        self.lines_at(start)
            .map(|point| self.matrix.at(point).plus(offset_bytes).load_through(self.cache, mask))
            .collect()
    }

    /// The same at any alignment, an element at a time.
    pub(super) fn gather(self, start: U32<'k>) -> Vec<Chunk<'k>> {
        let per_word = WORD_BYTES / self.matrix.element_bytes();
        let words =
            |point| array::from_fn(|word| self.matrix.gather(point, [0, word as u32 * per_word]));
        self.lines_at(start).map(|point| words(point).map(LooseWord::join)).collect()
    }
}
