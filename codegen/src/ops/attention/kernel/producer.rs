//! Hopper's producer warpgroup: from the cache to the ring.
//!
//! TMA copies a step whose keys are all live, with a box for each page. It cannot leave out part of a
//! box, so the steps at the two ends of a sequence are copied by all 128 threads, into the same layout.
//! So is every step of a cache that TMA cannot take.

use tilebake_dispatch::internal::AttentionOperand;

use super::cache::Copier;
use super::job::Job;
use super::{address, argument};
use crate::ptx::{Builder, Global, Pred, U32, WARPGROUP_SIZE};
use crate::tiles::ring::stage::Slot;
use crate::tiles::ring::tma::{Producer, Ring};

/// Those of K and of V.
pub(super) const TENSOR_MAPS: usize = 2;

fn is_mapped(k: &Builder) -> Pred<'_> {
    let flag: U32 = argument!(k, is_mapped);
    flag.ne(0)
}

pub(super) fn prefetch_maps(k: &Builder) {
    (0..TENSOR_MAPS).for_each(|map| k.tensor_map(map).prefetch_if(is_mapped(k)));
}

/// `warp` is this one's number in the warpgroup.
pub(super) fn produce<'k>(job: &Job<'k>, warp: U32<'k>, ring: Ring<'k>, slot: Slot) {
    let k = job.k;
    let team = (k.thread_id() % WARPGROUP_SIZE, WARPGROUP_SIZE);
    let filler = Filler {
        job,
        copier: Copier::new(job, team, job.live_keys()),
        ring: ring.producer(),
        slot,
        is_leader: warp.eq(0) & k.elect_one(),
    };
    // The consumers take K0, K1, V0, K2, V1 and so on: the values lag a step behind.
    let tiles = (job.steps.end - job.steps.start) * 2;
    k.for_range(k.constant(0)..tiles, 1, |nth| {
        let is_last = (nth + 1).eq(tiles);
        let is_values = is_last | (!nth.has_bit(0) & nth.ne(0));
        filler.fill(job.steps.start + is_values.select((nth - 1) / 2, (nth + 1) / 2), is_values);
    });
    filler.copier.pages.finish();
}

struct Filler<'a, 'k> {
    job: &'a Job<'k>,
    copier: Copier<'a, 'k>,
    ring: Producer<'k>,
    slot: Slot,
    is_leader: Pred<'k>,
}

impl<'k> Filler<'_, 'k> {
    fn fill(&self, step: U32<'k>, is_values: Pred<'k>) {
        let Job { k, config, .. } = *self.job;
        match config.blocking.box_keys(&config.variant) {
            Some(box_keys) => k.if_else(
                is_mapped(k) & self.job.lies_within(step, &self.job.live_keys()),
                || self.by_boxes(step, is_values, box_keys),
                || self.by_threads(step, is_values),
            ),
            None => self.by_threads(step, is_values),
        }
    }

    fn by_boxes(&self, step: U32<'k>, is_values: Pred<'k>, box_keys: u32) {
        let Job { k, config, kv_head, .. } = *self.job;
        let (pages, layout) = (&self.copier.pages, self.slot.layout);
        let first_key = step * config.blocking.keys;
        let boxes = config.blocking.keys / box_keys;
        // Each lane looks up the page of one box, while the stage is still being read.
        let entry = k.var(0);
        pages.look_up(entry, first_key + k.lane_id() * box_keys, k.lane_id().lt(boxes));
        let vacant = self.ring.wait_vacant();
        let own_page = pages.page(entry);
        let box_pages: Vec<_> = (0..boxes).map(|lane| own_page.of_lane(lane)).collect();

        // Parity tells a lap only from its neighbours, so no warp may fall behind the leader's.
        k.sync_group(WARPGROUP_SIZE);
        k.when(self.is_leader, || {
            let map = k.tensor_map(0).unless(is_values, || k.tensor_map(1));
            let policy = k.eviction_policy(k.constant(false));
            vacant.full.arrive_expecting(layout.bytes());
            for (top, page) in (0..).step_by(box_keys as usize).zip(box_pages) {
                for left in layout.panels() {
                    let target = vacant.tile(self.slot).base.plus(layout.plain_offset([top, left]));
                    let corner = [k.constant(left), pages.place(first_key + top), kv_head, page];
                    map.load(corner, (target, vacant.full), 1, policy);
                }
            }
        });
        k.sync_warp();
    }

    fn by_threads(&self, step: U32<'k>, is_values: Pred<'k>) {
        let k = self.job.k;
        let [keys, values] = [AttentionOperand::K, AttentionOperand::V].map(|own| address(k, own));
        self.copier.look_up(step);
        let vacant = self.ring.wait_vacant();
        let source = Global::new(is_values.select(values, keys));
        self.copier.copy(source, step, vacant.tile(self.slot), |chunk| chunk);
        k.commit_copies();
        k.wait_copies(0);
        k.fence_async_proxy();
        k.sync_group(WARPGROUP_SIZE);
        vacant.full.arrive_if(self.is_leader);
    }
}
