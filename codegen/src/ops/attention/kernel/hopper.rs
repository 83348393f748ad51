//! Prefill on Hopper: a producer warpgroup fills a ring with K and V, and two consumers multiply them
//! with `wgmma`, each for 64 rows.
//!
//! A softmax takes about as long as its two multiplies, so both ways of hiding it are used. Each
//! consumer starts the next step's scores before the last step's values, and has its softmax run under
//! the latter. And the consumers start their multiplies in turn, so that one's run under the other's
//! softmax:
//!
//! ```text
//! tensor cores   S1 PV0    S1 PV0    S2 PV1    S2 PV1
//! consumer 0        softmax 1 ..        softmax 2 ..
//! consumer 1                  softmax 1 ..        softmax 2 ..
//! ```

use tilebake_dispatch::DType;

use super::job::Job;
use super::softmax::{self, Softmax};
use super::{AttentionConfig, producer, rows};
use crate::ptx::{Barrier, Builder, Sum, U32, WARP_SIZE};
use crate::tiles::ring::left::Left;
use crate::tiles::ring::stage::{Slot, StageLayout};
use crate::tiles::ring::tma::{Cluster, Ring};
use crate::tiles::ring::turns::Turns;
use crate::tiles::ring::wgmma::{Consumer, Sums, WGMMA_M};
use crate::tiles::{Accumulator, Arrangement, MMA_M, Major, Roles, WARPS_PER_GROUP};

const ROLES: Roles = Roles { consumers: 2, producer_registers: 56 };
/// The barrier of both consumers. The producer has the one before it.
const CONSUMERS_BARRIER: u32 = 2;

pub(super) fn barrier_bytes(config: &AttentionConfig) -> u32 {
    (config.blocking.stages * Ring::BARRIERS_PER_STAGE + Turns::BARRIERS) * Barrier::BYTES
}

pub(super) fn kernel(k: &Builder, config: &AttentionConfig) {
    let stage = &mut StageLayout::default();
    let keys = stage.push(Major::K, config.layout(config.blocking.keys));
    let values = stage.alias(keys, Major::Mn);

    let stages = config.blocking.stages;
    let barriers = Barrier::at(k.shared_memory().plus(config.tiles_bytes()));
    let ring =
        Ring::new(k, stage, stages, barriers, Cluster { blocks: 1, is_coupled: k.constant(false) });
    let turn_barriers = barriers.nth(k.constant(stages * Ring::BARRIERS_PER_STAGE));
    let warp = k.uniform_warp_id();
    k.when(warp.eq(0) & k.elect_one(), || {
        producer::prefetch_maps(k);
        ring.init(config.blocking.warps);
        Turns::init(k, turn_barriers);
        // TMA updates the barriers from the async proxy.
        k.fence_async_proxy();
    });
    k.sync_warp();
    k.sync_block();

    Job::run(k, config, |job| {
        ROLES.split(
            k,
            warp,
            |warp| consume(job, warp, ring, [keys, values], turn_barriers),
            |warp| producer::produce(job, warp, ring, keys),
        );
    });
}

fn consume<'k>(
    job: &Job<'k>,
    warp: U32<'k>,
    ring: Ring<'k>,
    [keys, values]: [Slot; 2],
    turn_barriers: Barrier<'k>,
) {
    let Job { k, config, .. } = *job;
    let dtype = config.variant.dtype;
    let consumer = warp / WARPS_PER_GROUP;
    let threads = config.blocking.warps * WARP_SIZE;
    rows::fetch(job, (k.thread_id(), threads));
    k.commit_copies();

    let ring = Consumer::new(ring, dtype, |_| k.constant(0));
    let turns = Turns::new(k, turn_barriers, consumer);
    let accumulator =
        |columns| Accumulator::new(k, dtype, [MMA_M, columns], Arrangement::of_mma(k));
    let (scores, sums) = (accumulator(config.blocking.keys), accumulator(config.variant.head_dim));
    let softmax = Softmax::new(job, warp * MMA_M, &scores);
    let weights = RoundedWeights::new(job);
    let queries = Left::Tile { tile: rows::tile(job), first_row: consumer * WGMMA_M };
    let start_scores = |stage| queries.multiply(stage, keys, scores.band(0), Sums::Overwrite);
    let start_values =
        |stage| weights.left().multiply(stage, values, sums.band(0), Sums::Accumulate);
    sums.clear();

    k.wait_copies(0);
    k.fence_async_proxy();
    k.sync_numbered(CONSUMERS_BARRIER, threads);

    k.when(job.steps.start.lt(job.steps.end), || {
        start_scores(ring.wait_full()).wait().release();
        // There are no sums to correct yet.
        _ = softmax.step(&scores, job.steps.start, k.constant(0));
        weights.set(&scores);

        let mut held = ring.wait_full().hold();
        k.for_range(job.steps.start + 1..job.steps.end, 1, |step| {
            held.exchange(|stage| {
                turns.take();
                let next_scores = start_scores(stage);
                let last_values = start_values(ring.wait_full());
                turns.hand_over();

                next_scores.wait_before(&last_values).release();
                let corrections = softmax.step(&scores, step, k.constant(0));
                // Without a loop here, ptxas moves the wait for the values above the softmax.
                let next_stage = ring.wait_full();
                last_values.wait().release();
                corrections.apply(&sums);
                weights.set(&scores);
                next_stage
            });
        });
        start_values(held.take()).wait().release();
    });
    rows::store(job, &softmax, &sums);
}

/// P, in registers of its own, so that the tensor cores can read it while they write the next scores.
struct RoundedWeights<'a, 'k> {
    job: &'a Job<'k>,
    words: Vec<Sum<'k>>,
}

impl<'a, 'k> RoundedWeights<'a, 'k> {
    fn new(job: &'a Job<'k>) -> Self {
        let words =
            (0..job.config.blocking.keys / 4).map(|_| job.k.unset_sum(DType::I32)).collect();
        Self { job, words }
    }

    fn set(&self, weights: &Accumulator<'k>) {
        for (slice, words) in (0..).zip(self.words.chunks(4)) {
            let rounded = softmax::left_factor(self.job, weights, 0, slice);
            words.iter().zip(rounded).for_each(|(word, value)| word.set(value));
        }
    }

    fn left(&self) -> Left<'k> {
        Left::Registers(self.words.iter().map(|word| word.peek()).collect())
    }
}
