//! Which tiles and K steps a block computes. The host's `Partition` divides them.

pub(super) mod dependent;
mod groups;
mod order;
pub(super) mod pieces;

use std::ops::Range;

use tilebake_dispatch::Operand;
use tilebake_dispatch::internal::{BAND_ROWS, GemmConfig, Schedule};

use self::order::Grid;
use super::operands::{Operands, argument, divisor, fixed, major};
use crate::ptx::{Builder, Pred, U32};
use crate::tiles::{Major, Matrix, Point, WORD_BYTES};

/// One tile of one product, or a piece of its sums.
#[derive(Clone)]
pub(super) struct Job<'k> {
    pub(super) gemm: Operands<'k>,
    /// Where the block's tile starts in D.
    pub(super) corner: Point<'k>,
    pub(super) steps: Range<U32<'k>>,
    pub(super) is_piece: Pred<'k>,
    /// For a piece, its tile's number among the shared ones.
    pub(super) shared_tile: U32<'k>,
}

/// A job's part of one factor, for whatever only moves it. Quantised weights count as words, with a
/// line for each band.
#[derive(Clone, Copy)]
pub(super) struct Factor<'k> {
    pub(super) matrix: Matrix<'k>,
    pub(super) major: Major,
    pub(super) first_line: U32<'k>,
    pub(super) lines: u32,
    pub(super) step_depth: u32,
}

impl<'k> Job<'k> {
    pub(super) fn factor(&self, operand: Operand) -> Factor<'k> {
        let GemmConfig { signature, schedule: Schedule { tile, .. }, .. } = *self.gemm.config;
        let major = major(signature.layout, operand);
        let (first_line, lines) = if operand == Operand::A {
            (self.corner.row, tile.m)
        } else {
            (self.corner.column, tile.n)
        };
        match self.gemm.packed(operand) {
            None => Factor {
                matrix: self.gemm.matrix(operand),
                major,
                first_line,
                lines,
                step_depth: tile.k,
            },
            Some(packed) => Factor {
                matrix: packed.as_words(self.gemm.k),
                major,
                first_line: first_line / BAND_ROWS,
                lines: lines / BAND_ROWS,
                step_depth: tile.k / packed.record.depth * packed.record.bytes() / WORD_BYTES,
            },
        }
    }

    pub(super) fn step_count(&self) -> U32<'k> {
        self.steps.end - self.steps.start
    }

    /// The same job, after a main loop that has wanted every register.
    ///
    /// A block with only one job works it out again, from a copy of its number that ptxas does not
    /// see through. Then nothing has to be kept through the loop.
    pub(super) fn recall(&self) -> Self {
        let (k, config) = (self.gemm.k, self.gemm.config);
        if config.schedule.splits
            || config.schedule.form.facts().is_persistent
            || config.signature.groups.is_some()
        {
            return self.clone();
        }
        Scheduler { k, config, block: k.block_id().broadcast() }.first_job()
    }
}

/// Every warp of a cluster that walks it finds the same jobs in the same order.
#[derive(Clone, Copy)]
pub(super) struct Scheduler<'k> {
    k: &'k Builder,
    config: &'k GemmConfig,
    block: U32<'k>,
}

impl<'k> Scheduler<'k> {
    pub(super) fn new(k: &'k Builder, config: &'k GemmConfig) -> Self {
        Self { k, config, block: k.block_id() }
    }

    /// This block's number in its cluster.
    pub(super) fn rank(self) -> U32<'k> {
        self.block % self.config.schedule.cluster_size()
    }

    fn worker(self) -> U32<'k> {
        self.block / self.config.schedule.cluster_size()
    }

    /// Persistent workers go on to a share after their whole tiles. Others have one or the other.
    pub(super) fn sharer(self) -> U32<'k> {
        if self.config.schedule.form.facts().is_persistent {
            self.worker()
        } else {
            self.worker().saturating_sub(self.whole_tiles())
        }
    }

    fn whole_tiles(self) -> U32<'k> {
        argument!(self.k, partition.whole_tiles)
    }

    /// This worker's part of the shared tiles' steps, which may be empty.
    fn share(self) -> Range<U32<'k>> {
        let k = self.k;
        let (share, long_shares): (U32, U32) =
            (argument!(k, partition.share), argument!(k, partition.long_shares));
        let sharers: U32 = argument!(k, partition.sharers);
        let [start, end] = [self.sharer(), self.sharer() + 1].map(|sharer| {
            let sharer = sharer.min(sharers);
            sharer * share - sharer.saturating_sub(long_shares)
        });
        if self.config.schedule.form.facts().is_persistent {
            start..end
        } else {
            start..self.worker().lt(self.whole_tiles()).select(0, end)
        }
    }

    /// The sharer that takes this one of the shared steps.
    pub(super) fn sharer_of(self, step: U32<'k>) -> U32<'k> {
        let (long, short) = (divisor!(self.k, long_share), divisor!(self.k, short_share));
        let long_shares: U32 = argument!(self.k, partition.long_shares);
        let early = step.min(long_shares * long.value);
        long.divide(early).0 + short.divide(step - early).0
    }

    pub(super) fn for_each_job(self, body: impl FnOnce(&Job<'k>)) {
        let (k, schedule) = (self.k, &self.config.schedule);
        if let Some(groups) = self.config.signature.groups {
            return groups::for_each_job(self, groups.into(), body);
        } else if !schedule.splits && !schedule.form.facts().is_persistent {
            return body(&self.first_job());
        }
        let workers: U32 = argument!(k, partition.workers);
        if !schedule.splits {
            let tiles = self.worker()..self.whole_tiles();
            return k.for_range(tiles, workers, |tile| body(&self.whole_job(tile)));
        }
        // One loop for both kinds of job, so that the kernel has one copy of its body.
        let (tile, step) = (k.var(self.worker()), k.var(self.share().start));
        k.repeat(|| {
            let job = self.next_job(tile.get(), step.get());
            body(&job);
            let span: U32 = argument!(k, partition.span);
            let tile_end = (job.shared_tile + 1) * span;
            step.set(job.is_piece.select(tile_end, step.get()));
            tile.set(tile.get() + job.is_piece.select(0, workers));
            tile.get().lt(self.whole_tiles()) | step.get().lt(self.share().end)
        });
    }

    /// Every worker has one.
    pub(super) fn first_job(self) -> Job<'k> {
        if self.config.schedule.splits {
            self.next_job(self.worker(), self.share().start)
        } else {
            self.whole_job(self.worker())
        }
    }

    /// `tile` if it is a whole one, and else the piece that starts at `step` of the shared steps.
    fn next_job(self, tile: U32<'k>, step: U32<'k>) -> Job<'k> {
        let is_piece = self.whole_tiles().le(tile);
        let (shared_tile, first) = divisor!(self.k, span).divide(step);
        let job = self.whole_job(is_piece.select(self.whole_tiles() + shared_tile, tile));
        let end = job.steps.end.min(first + (self.share().end - step));
        let steps = is_piece.select(first, 0)..is_piece.select(end, job.steps.end);
        Job { steps, is_piece, shared_tile, ..job }
    }

    fn whole_job(self, index: U32<'k>) -> Job<'k> {
        let Self { k, config, .. } = self;
        let (tile, [cluster_m, cluster_n]) = (config.schedule.tile, config.schedule.cluster);
        let (height, width) = (tile.m * cluster_m, tile.n * cluster_n);
        // A range of sizes may still make one count of tiles.
        let down = fixed(config, |shape| shape.m.map(|m| m.div_ceil(height)));
        let across = fixed(config, |shape| shape.n.map(|n| n.div_ceil(width)));
        let grid = match down.zip(across).filter(|&(down, across)| {
            down.checked_mul(across).is_some_and(|tiles| tiles >> 31 == 0)
        }) {
            Some((down, across)) => Grid::constant(k, config.order, down, across),
            None => Grid::argument(k, config.order),
        };

        let zero = k.constant(0);
        let (batch, index) = if fixed(config, |shape| shape.batch) == Some(1) {
            ([zero; 2], index)
        } else {
            let (product, index) = grid.tiles.divide(index);
            (divisor!(k, inner_batches).divide(product).into(), index)
        };

        let position = grid.locate(index);
        let (right, below) = self.rank().div_rem(cluster_m);
        let right = if cluster_n > 1 { right } else { zero };
        Job {
            gemm: Operands::new(k, config, batch),
            corner: Point { row: position.row * height, column: position.column * width }
                .plus(below * tile.m, right * tile.n),
            steps: zero..argument!(k, partition.steps),
            is_piece: k.constant(false),
            shared_tile: zero,
        }
    }
}
