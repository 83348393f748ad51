//! Joining what several warps, and several blocks, have made of different keys for the same rows.
//!
//! The warps of a block meet in shared memory. If the tile has other parts, the block then leaves its
//! piece in the workspace and counts itself in. The last to do so merges all pieces in the order of
//! their keys, its own too. So the result does not depend on who is last, and no block waits for another.

use tilebake_dispatch::DType::F32;
use tilebake_dispatch::internal::{Blocking, COUNTER_BYTES};

use super::job::{self, Job, Share};
use super::softmax::{Softmax, Weights, offset};
use super::{AttentionConfig, argument, rows};
use crate::ptx::{Cache, Global, Number, Pred, Shared, Sum, U32};
use crate::tiles::{Accumulator, MMA_N, WORD_BYTES};

/// The adjacent columns that one thread merges.
const RUN: u32 = 4;
/// The pieces that a thread asks L2 for before it waits for the first.
const PIECES_IN_FLIGHT: u32 = 16;

/// A run of one row's sums over some of its keys.
struct Piece<'k> {
    weights: Weights<'k>,
    sums: Vec<Number<'k>>,
}

impl<'k> Piece<'k> {
    fn new(weights: &[Number<'k>], sums: Vec<Number<'k>>) -> Self {
        Self { weights: Weights { maximum: weights[0], total: weights[1] }, sums }
    }

    /// The piece over the keys of all of these.
    fn merge(pieces: &[Self]) -> Self {
        let maxima = || pieces.iter().map(|piece| piece.weights.maximum);
        let maximum = maxima().reduce(Number::max).expect("there is a piece");
        let less = offset(maximum);
        let factors: Vec<_> = maxima().map(|own| (own - less).exp2_flushed()).collect();
        let weighted = |term: &dyn Fn(&Self) -> Number<'k>| {
            let rest = pieces.iter().zip(&factors).skip(1);
            rest.fold(term(&pieces[0]) * factors[0], |sum, (piece, &factor)| {
                term(piece).mul_add(factor, sum)
            })
        };
        Self {
            weights: Weights { maximum, total: weighted(&|piece| piece.weights.total) },
            sums: (0..RUN as usize).map(|column| weighted(&|piece| piece.sums[column])).collect(),
        }
    }

    /// For one that covers all the row's keys.
    fn store_output(self, job: &Job<'k>, row: U32<'k>, column: U32<'k>) {
        let row = job.row(row);
        let factor = self.weights.finish(job, row, column.eq(0));
        let values: Vec<_> = self.sums.into_iter().map(|sum| sum * factor).collect();
        rows::output(job, row, column).store_run(job.config.variant.dtype, row.exists, &values);
    }
}

/// A row in shared memory has its sums, its maximum and its total. The padding after them puts the four
/// rows that half a warp writes at once on different banks.
fn shared_row_bytes(config: &AttentionConfig) -> u32 {
    (config.variant.head_dim + 8) * WORD_BYTES
}

/// These take the place of the tiles, which are no longer needed.
pub(super) fn shared_bytes(config: &AttentionConfig) -> u32 {
    config.key_warps() * config.blocking.rows * shared_row_bytes(config)
}

fn shared_row<'k>(job: &Job<'k>, key_warp: U32<'k>, row: U32<'k>) -> Shared<'k> {
    let warp_bytes = job.config.blocking.rows * shared_row_bytes(job.config);
    job.k.shared_memory().plus(key_warp * warp_bytes).plus(row * shared_row_bytes(job.config))
}

/// Ends a block whose warps have all left the main loop, which ends with a barrier.
pub(super) fn finish<'k>(
    job: &Job<'k>,
    key_warp: U32<'k>,
    softmax: &Softmax<'_, 'k>,
    sums: &Accumulator<'k>,
) {
    let (k, is_alone) = (job.k, job.share.parts.eq(1));
    leave_in_shared_memory(job, key_warp, softmax, sums);
    k.sync_block();
    for_each_run(job, |row, column| {
        let of_warp = |warp| {
            let start = shared_row(job, k.constant(warp), row);
            let weights = start.plus(job.config.variant.head_dim * WORD_BYTES).load_run(F32, 2);
            Piece::new(&weights, start.plus(column * WORD_BYTES).load_run(F32, RUN as usize))
        };
        let piece = Piece::merge(&Vec::from_iter((0..job.config.key_warps()).map(of_warp)));
        let slot = Slot::new(job, job.share.part, row, column);
        k.when(!is_alone, || slot.store(&piece, column.eq(0)));
        k.when(is_alone, || piece.store_output(job, row, column));
    });
    k.when(!is_alone, || {
        k.when(is_last(job), || {
            for_each_run(job, |row, column| {
                merge_parts(job, row, column).store_output(job, row, column)
            });
        });
    });
}

fn leave_in_shared_memory<'k>(
    job: &Job<'k>,
    key_warp: U32<'k>,
    softmax: &Softmax<'_, 'k>,
    sums: &Accumulator<'k>,
) {
    let k = job.k;
    let lane = sums.arrangement.first().plus(softmax.first_row, 0);
    for (nth, (below, weights)) in sums.lane_rows().zip(softmax.weights()).enumerate() {
        let start = shared_row(job, key_warp, lane.row + below);
        k.when((lane.row + below).lt(job.rows), || {
            for (pair, left) in (0..sums.columns).step_by(MMA_N as usize).enumerate() {
                let values = [0, 1].map(|next| sums.at(nth, 2 * pair + next).peek());
                start.plus(lane.column * WORD_BYTES).plus(left * WORD_BYTES).store_run(&values);
            }
            k.when(lane.column.eq(0), || {
                start.plus(sums.columns * WORD_BYTES).store_run(&[weights.maximum, weights.total]);
            });
        });
    }
}

/// Shares out the runs of the rows that exist, by their row and first column.
fn for_each_run<'k>(job: &Job<'k>, each: impl FnOnce(U32<'k>, U32<'k>)) {
    let Job { k, config, rows, .. } = *job;
    let runs_per_row = config.variant.head_dim / RUN;
    k.for_range(k.thread_id()..rows * runs_per_row, config.threads(), |number| {
        let (row, run) = job::constant(k, runs_per_row).divide(number);
        each(row, run * RUN);
    });
}

/// Counts the block in. One thread's release and acquire serve it, with a barrier on each side.
fn is_last<'k>(job: &Job<'k>) -> Pred<'k> {
    let (k, Share { tile, parts, .. }) = (job.k, job.share);
    let is_leader = k.thread_id().eq(0);
    k.sync_block();
    let counter = Global::new(argument!(k, workspace)).item(tile, size_of::<u32>());
    k.shared_memory().store_if(is_leader, counter.count_if(is_leader, parts - 1).into());
    k.sync_block();
    k.shared_memory().load_words(1)[0].eq(parts - 1)
}

fn merge_parts<'k>(job: &Job<'k>, row: U32<'k>, column: U32<'k>) -> Piece<'k> {
    let (k, parts) = (job.k, job.share.parts);
    let start = |value| Sum::new(k.number(F32, value));
    let weights = [start(f64::NEG_INFINITY), start(0.0)];
    let sums = [(); RUN as usize].map(|()| start(0.0));
    let so_far = || Piece::new(&weights.map(Sum::get), sums.map(Sum::get).into());
    k.for_range(k.constant(0)..parts, PIECES_IN_FLIGHT, |first| {
        let load = |next| Slot::new(job, first + next, row, column).load((first + next).lt(parts));
        let pieces = Vec::from_iter([so_far()].into_iter().chain((0..PIECES_IN_FLIGHT).map(load)));
        let merged = Piece::merge(&pieces);
        weights[0].set(merged.weights.maximum);
        weights[1].set(merged.weights.total);
        sums.iter().zip(merged.sums).for_each(|(sum, value)| sum.set(value));
    });
    so_far()
}

/// The place in the workspace of one part's piece.
struct Slot<'k> {
    sums: Global<'k>,
    weights: Global<'k>,
    always: Pred<'k>,
}

impl<'k> Slot<'k> {
    /// Each block has room for all the rows of a tile.
    fn new(job: &Job<'k>, part: U32<'k>, row: U32<'k>, column: U32<'k>) -> Self {
        let Job { k, config, share, .. } = *job;
        let row_bytes = Blocking::piece_row_bytes(&config.variant);
        let start = Global::new(argument!(k, workspace))
            .plus(COUNTER_BYTES)
            .strided(row, row_bytes)
            .strided(k.block_id() - share.part + part, config.blocking.rows * row_bytes);
        Self {
            sums: start.strided(column, WORD_BYTES),
            weights: start.plus(config.variant.head_dim * WORD_BYTES),
            always: k.constant(true),
        }
    }

    fn store(&self, Piece { weights, sums }: &Piece<'k>, is_leader: Pred<'k>) {
        self.sums.store_run(F32, self.always, sums);
        self.weights.store_run(F32, is_leader, &[weights.maximum, weights.total]);
    }

    /// One over no keys, where it does not exist.
    fn load(&self, exists: Pred<'k>) -> Piece<'k> {
        let load =
            |from: Global<'k>, count| from.load_run(F32, count, Cache::L2Only, exists).widen();
        let weights = load(self.weights, 2);
        let maximum = weights[0].unless(!exists, f64::NEG_INFINITY);
        Piece::new(&[maximum, weights[1]], load(self.sums, RUN as usize))
    }
}
