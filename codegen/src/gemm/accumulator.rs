//! A warp's part of D, while it is being summed.

use super::operands::Point;
use crate::ptx::{Builder, Var};

/// The rows of one tensor-core result.
pub(super) const MMA_M: u32 = 16;
/// The columns of one tensor-core result.
pub(super) const MMA_N: u32 = 8;

/// Sums in f32 registers, as a grid of 16x8 blocks.
pub(super) struct Accumulator<'k> {
    pub(super) rows: u32,
    pub(super) columns: u32,
    blocks: Vec<[Var<'k, f32>; 4]>,
}

impl<'k> Accumulator<'k> {
    pub(super) fn zeroed(k: &'k Builder, [rows, columns]: [u32; 2]) -> Self {
        let count = rows / MMA_M * (columns / MMA_N);
        let blocks = (0..count).map(|_| [0.0; 4].map(|zero| k.var(zero))).collect();
        Self { rows, columns, blocks }
    }

    /// This lane's share of the block whose corner is at `row` and `column`: the element at
    /// [`Self::lane_position`] and the one to its right, then the two that lie 8 rows below them.
    pub(super) fn block(&self, row: u32, column: u32) -> [Var<'k, f32>; 4] {
        self.blocks[(row / MMA_M * (self.columns / MMA_N) + column / MMA_N) as usize]
    }

    /// Where this lane's first element lies in each block.
    pub(super) fn lane_position(k: &'k Builder) -> Point<'k> {
        Point { row: k.lane_id() / 4, column: k.lane_id() % 4 * 2 }
    }
}
