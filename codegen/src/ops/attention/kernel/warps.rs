//! Decode and prefill on `mma.sync`. In prefill each warp has rows of its own. In decode there are too
//! few rows for that, so the warps share out the keys of each step.
//!
//! The ring's stages hold K and V in turn. There is an odd number of them, so the stage that falls
//! vacant is always due for the same operand as the one that is being read.

use tilebake_dispatch::internal::AttentionOperand;

use super::cache::Copier;
use super::job::Job;
use super::softmax::{self, Softmax};
use super::{AttentionConfig, address, merge, rows};
use crate::ptx::{Builder, Global, Number, Pred, U32};
use crate::tiles::ring::cp_async::{Filled, Ring, Vacant};
use crate::tiles::{Accumulator, Arrangement, MMA_N, Major, Reader, SharedTile, Side, WarpPart};

/// The depth of one multiply.
const SLICE: u32 = 16;

pub(super) fn kernel<'k>(k: &'k Builder, config: &'k AttentionConfig) {
    Job::run(k, config, |job| {
        let team = (k.thread_id(), config.threads());
        let copier = Copier::new(job, team, job.keys.clone());
        let ring = Ring::new(k, config.arch, config.blocking.stages, config.stage_bytes());
        let warp = Warp::new(job);
        let softmax = Softmax::new(job, warp.first_row, &warp.scores);

        let fetch = |stage: &Vacant<'k>, step: U32<'k>, is_values: Pred<'k>| {
            let [keys, values] =
                [AttentionOperand::K, AttentionOperand::V].map(|own| address(k, own));
            k.when(step.lt(job.steps.end), || {
                let source = Global::new(is_values.select(values, keys));
                copier.copy(source, step, first_stage(job, Major::K), |chunk| stage.locate(chunk));
                // The next step's pages arrive while this one is multiplied.
                k.when(is_values, || copier.look_up(step + 1));
            });
        };
        copier.look_up(job.steps.start);
        rows::fetch(job, team);
        ring.prime(|stage, nth| fetch(stage, job.steps.start + nth / 2, nth.has_bit(0)));

        k.for_range(job.steps.clone(), 1, |step| {
            let ahead = step + ring.lead() / 2;
            let (keys, vacant) = (ring.filled(), ring.vacant());
            fetch(&vacant, ahead, k.constant(false));
            k.when(warp.has_rows, || warp.score(&keys));
            ring.advance(keys, vacant);

            let (values, vacant) = (ring.filled(), ring.vacant());
            fetch(&vacant, ahead, k.constant(true));
            k.when(warp.has_rows, || {
                softmax.step(&warp.scores, step, warp.first_key).apply(&warp.sums);
                warp.add_values(&values);
            });
            ring.advance(values, vacant);
        });

        copier.pages.finish();
        if config.blocking.splits() {
            merge::finish(job, warp.key_warp, &softmax, &warp.sums);
        } else {
            k.when(warp.has_rows, || rows::store(job, &softmax, &warp.sums));
        }
    });
}

fn first_stage<'k>(job: &Job<'k>, major: Major) -> SharedTile<'k> {
    let layout = job.config.layout(job.config.blocking.keys);
    SharedTile { base: job.k.shared_memory(), layout, major }
}

/// A warp's rows of the tile, and its keys of each step.
struct Warp<'a, 'k> {
    job: &'a Job<'k>,
    first_row: U32<'k>,
    /// If not, it only helps with the copies. So a decode among prompts leaves the tensor cores to them.
    has_rows: Pred<'k>,
    /// Its number among the warps that have the same rows.
    key_warp: U32<'k>,
    first_key: U32<'k>,
    scores: Accumulator<'k>,
    sums: Accumulator<'k>,
}

impl<'a, 'k> Warp<'a, 'k> {
    fn new(job: &'a Job<'k>) -> Self {
        let Job { k, config, .. } = *job;
        let (row_warp, key_warp) = k.warp_id().div_rem(config.key_warps());
        let has_one_band = config.blocking.row_warps() == 1;
        let first_row = if has_one_band { k.constant(0) } else { row_warp * config.warp_rows() };
        let accumulator = |columns| {
            Accumulator::new(
                k,
                config.variant.dtype,
                [config.warp_rows(), columns],
                Arrangement::of_mma(k),
            )
        };
        let sums = accumulator(config.variant.head_dim);
        sums.clear();
        let scores = accumulator(config.warp_keys());
        Self {
            job,
            first_row,
            has_rows: if has_one_band { k.constant(true) } else { first_row.lt(job.rows) },
            key_warp,
            first_key: key_warp * config.warp_keys(),
            scores,
            sums,
        }
    }

    fn reader(&self, part: WarpPart<'k>, side: Side) -> Reader<'k> {
        Reader::new(self.job.k, part, self.job.config.variant.dtype, side)
    }

    /// S = Q Kᵀ.
    fn score(&self, stage: &Filled<'k>) {
        let Job { k, config, .. } = *self.job;
        let queries = WarpPart {
            tile: rows::tile(self.job),
            first: self.first_row,
            lines: config.warp_rows(),
        };
        let keys = WarpPart {
            tile: first_stage(self.job, Major::K),
            first: self.first_key,
            lines: config.warp_keys(),
        };
        self.scores.clear();
        for slice in 0..config.variant.head_dim / SLICE {
            let queries =
                self.reader(queries, Side::Rows).load(&Filled::outside_the_ring(k), slice);
            self.multiply(
                &self.scores,
                &queries,
                &self.reader(keys, Side::Columns).load(stage, slice),
            );
        }
    }

    /// O += P V, where the scores have become P.
    fn add_values(&self, stage: &Filled<'k>) {
        let Job { k, config, .. } = *self.job;
        let tile = first_stage(self.job, Major::Mn);
        // The warp's keys start on a whole period of the swizzle.
        let tile =
            SharedTile { base: tile.base.plus(self.first_key * tile.layout.row_bytes()), ..tile };
        let values = WarpPart { tile, first: k.constant(0), lines: config.variant.head_dim };
        for slice in 0..config.warp_keys() / SLICE {
            let of_band = |band| softmax::left_factor(self.job, &self.scores, band, slice);
            let weights: Vec<_> = (0..self.sums.bands()).flat_map(of_band).collect();
            self.multiply(
                &self.sums,
                &weights,
                &self.reader(values, Side::Columns).load(stage, slice),
            );
        }
    }

    /// Over one slice, with four registers of `left` for each band and two of `right` for each block.
    fn multiply(&self, sums: &Accumulator<'k>, left: &[Number<'k>], right: &[Number<'k>]) {
        let Job { k, config, .. } = *self.job;
        for (block, right) in (0..sums.columns / MMA_N).zip(right.chunks(2)) {
            for (band, left) in (0..).zip(left.chunks(4)) {
                k.mma(config.variant.dtype, sums.block(band, block), left, right);
            }
        }
    }
}
