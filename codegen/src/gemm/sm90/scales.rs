//! Applying fp8 scales to a warp's sums: those of rows and columns once, those of blocks in each step.

use tilebake_dispatch::Operand;

use super::resources::{WGMMA_M, scale_width};
use crate::gemm::accumulator::{Accumulator, MMA_N};
use crate::gemm::matrix::Point;
use crate::gemm::scheduler::Job;
use crate::ptx::{F32, U32};

/// The scales of the two rows that this lane has in a band.
fn row_scales<'k>(job: &Job<'k>, corner: Point<'k>, band: u32, block: U32<'k>) -> [F32<'k>; 2] {
    let row = corner.row + Accumulator::lane_position(job.gemm.k).row;
    [0, 8].map(|below| job.gemm.scale(Operand::ScaleA, row + (band * WGMMA_M + below), block))
}

pub(super) fn scale_rows_and_columns<'k>(job: &Job<'k>, corner: Point<'k>, sums: &Accumulator<'k>) {
    let (k, zero) = (job.gemm.k, job.gemm.k.constant(0));
    let rows: Vec<_> = (0..sums.bands()).map(|band| row_scales(job, corner, band, zero)).collect();
    let left = corner.column + Accumulator::lane_position(k).column;
    for column in sums.block_columns() {
        let columns =
            [0, 1].map(|next| job.gemm.scale(Operand::ScaleB, left + (column + next), zero));
        for (band, rows) in (0..).zip(&rows) {
            for (index, sum) in sums.block(band, column).into_iter().enumerate() {
                sum.scale(rows[index / 2] * columns[index % 2]);
            }
        }
    }
}

/// One step's scales for one lane.
pub(super) struct BlockScales<'k> {
    rows: Vec<[F32<'k>; 2]>,
    /// One for each run of `width` columns.
    columns: Vec<F32<'k>>,
    width: u32,
}

impl<'k> BlockScales<'k> {
    pub(super) fn load(
        job: &Job<'k>,
        corner: Point<'k>,
        sums: &Accumulator<'k>,
        step: U32<'k>,
    ) -> Self {
        let n = job.gemm.design.schedule.tile.n;
        let column = |left: u32| job.gemm.scale(Operand::ScaleB, corner.column + left, step);
        Self {
            rows: (0..sums.bands()).map(|band| row_scales(job, corner, band, step)).collect(),
            columns: (0..n).step_by(scale_width(n) as usize).map(column).collect(),
            width: scale_width(n),
        }
    }

    /// Adds a step's sums for one band to the real ones.
    pub(super) fn promote(&self, scratch: &Accumulator<'k>, sums: &Accumulator<'k>, band: u32) {
        for (run, &column_scale) in (0..).zip(&self.columns) {
            let scales = self.rows[band as usize].map(|row_scale| row_scale * column_scale);
            for column in (run * self.width..(run + 1) * self.width).step_by(MMA_N as usize) {
                let pairs = sums.block(band, column).into_iter().zip(scratch.block(0, column));
                for (index, (sum, part)) in pairs.enumerate() {
                    sum.add_product(part.peek(), scales[index / 2]);
                }
            }
        }
    }
}
