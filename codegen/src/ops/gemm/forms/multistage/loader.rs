//! From global memory to the ring, for any step and alignment.

use tilebake_dispatch::{Arch, Operand};

use super::unit;
use crate::ops::gemm::operands::weights;
use crate::ops::gemm::scheduler::{Factor, Job};
use crate::ptx::{Builder, Pred, Shared, U32};
use crate::tiles::ring::cp_async::Vacant;
use crate::tiles::{Major, Matrix, Point, SharedTile, Team, WORD_BYTES};

/// Fetches one operand of a job, a K step at a time. What lies outside the matrix becomes zero.
#[derive(Clone, Copy)]
pub(super) struct Loader<'k> {
    pub(super) k: &'k Builder,
    pub(super) team: Team<'k>,
    pub(super) matrix: Matrix<'k>,
    /// Whether it has `cp.async`, or must go through registers.
    pub(super) is_asynchronous: bool,
    /// Where the job starts along m or n, and its first step.
    origin: (U32<'k>, U32<'k>),
    /// Of one step.
    pub(super) depth: u32,
    /// Its part of the ring's first stage.
    pub(super) tile: SharedTile<'k>,
}

impl<'k> Loader<'k> {
    /// For A, and for each B. They follow one another in each stage.
    pub(super) fn all(job: &Job<'k>) -> Vec<Self> {
        let mut loaders = vec![Self::new(job, Operand::A, job.gemm.k.shared_memory())];
        for (earlier, &operand) in weights(job.gemm.config.signature).iter().enumerate() {
            loaders.push(Self::new(job, operand, loaders[earlier].tile.end()));
        }
        loaders
    }

    fn new(job: &Job<'k>, operand: Operand, base: Shared<'k>) -> Self {
        let (k, config) = (job.gemm.k, job.gemm.config);
        let team = (k.thread_id(), config.schedule.threads);
        let tile = config.schedule.tile;
        let Factor { matrix, major, first_line, step_depth, .. } = job.factor(operand);
        Self {
            k,
            team,
            matrix,
            is_asynchronous: config.arch.is_at_least(Arch::Sm80),
            origin: (first_line, job.steps.start),
            depth: step_depth,
            tile: SharedTile {
                base,
                layout: unit::layout(config.arch, config.signature, tile, operand),
                major,
            },
        }
    }

    /// The corner in the matrix of the tile for one of the job's steps.
    pub(super) fn corner(self, step: U32<'k>) -> Point<'k> {
        let (side, first_step) = self.origin;
        self.tile.major.point(side, (first_step + step) * self.depth)
    }

    /// Loads any step, by the widest means that the operand's real address and pitch allow.
    pub(super) fn fill(self, stage: &Vacant<'k>, step: U32<'k>) {
        let Self { k, team, matrix, .. } = self;
        let (corner, tile) =
            (self.corner(step), SharedTile { base: stage.locate(self.tile.base), ..self.tile });
        // Rows on odd addresses are beyond `cp.async`, so they go through registers. The stores are
        // published by the same barrier as the copies.
        let gather = || tile.gather(k, team, matrix, corner);
        if !self.is_asynchronous {
            return gather();
        }
        let (wide, narrow) =
            (tile.layout.widest_copy_bytes(), WORD_BYTES.max(matrix.element_bytes()));
        k.if_else(
            matrix.is_aligned(wide),
            || self.copy(tile, corner, wide),
            || k.if_else(matrix.is_aligned(narrow), || self.copy(tile, corner, narrow), gather),
        );
    }

    /// Asynchronous copies of `bytes` each, cut short at the matrix's edges.
    fn copy(self, tile: SharedTile<'k>, corner: Point<'k>, bytes: u32) {
        let Self { k, team, matrix, .. } = self;
        let (map, element_bytes) = (tile.thread_map(k, team, bytes), matrix.element_bytes());
        tile.for_each_pass(k, (map, 1), |top, at| {
            let source = corner.plus(at.row, at.column);
            let inside = matrix.columns.inside(source.column, bytes / element_bytes);
            let valid_bytes = matrix.rows.covers(source.row).select(inside * element_bytes, 0);
            tile.address(at, [0, 0]).copy_async_if(
                map.takes_part(top),
                matrix.at(source),
                (bytes, valid_bytes),
            );
        });
    }

    /// Whether each of the widest copies of a whole step is aligned, and all inside or all outside.
    pub(super) fn is_steady(self) -> Pred<'k> {
        let bytes = self.tile.layout.widest_copy_bytes();
        let aligned = self.matrix.is_aligned(bytes);
        match self.tile.major {
            Major::K => aligned,
            Major::Mn => {
                let end = self.origin.0 + self.tile.layout.columns;
                aligned
                    & self.matrix.columns.has_whole_runs(bytes / self.matrix.element_bytes(), end)
            }
        }
    }
}
