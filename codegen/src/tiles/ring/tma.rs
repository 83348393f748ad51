//! A ring that a producer fills, and the protocol between it and its consumers.
//!
//! Each stage has two mbarriers. `full` ends a phase when the stage's bytes have landed, and `empty`
//! when every warp that reads the stage has released it, in all blocks of the cluster: a producer's
//! copies land in its peers too. Each side counts its own laps of the ring, and waits on their parity.

use std::ops::Range;

use super::stage::{Slot, StageLayout};
use crate::ptx::{Barrier, Builder, Pred, U32, Var, WARPGROUP_SIZE};
use crate::tiles::SharedTile;

/// It lies at the start of shared memory.
#[derive(Clone, Copy)]
pub(crate) struct Ring<'k> {
    pub(super) k: &'k Builder,
    pub(super) stage: &'k StageLayout,
    stages: u32,
    full: Barrier<'k>,
    empty: Barrier<'k>,
    cluster: Cluster<'k>,
}

/// The blocks whose rings may be filled together.
#[derive(Clone, Copy)]
pub(crate) struct Cluster<'k> {
    pub(crate) blocks: u32,
    /// Whether they copy for each other. Nothing else keeps them in step, so if they do not, they must
    /// not signal each other either.
    pub(crate) is_coupled: Pred<'k>,
}

impl<'k> Cluster<'k> {
    /// The blocks that must release each stage.
    fn readers(self) -> U32<'k> {
        self.is_coupled.select(self.blocks, 1)
    }
}

impl<'k> Ring<'k> {
    pub(crate) const BARRIERS_PER_STAGE: u32 = 2;

    pub(crate) fn new(
        k: &'k Builder,
        stage: &'k StageLayout,
        stages: u32,
        barriers: Barrier<'k>,
        cluster: Cluster<'k>,
    ) -> Self {
        let empty = barriers.nth(k.constant(stages));
        Self { k, stage, stages, full: barriers, empty, cluster }
    }

    /// For one thread, before any other uses the ring. `warps` read each stage in each block.
    pub(crate) fn init(self, warps: u32) {
        let readers = self.cluster.readers() * warps;
        for stage in (0..self.stages).map(|stage| self.k.constant(stage)) {
            self.full.nth(stage).init(1);
            self.empty.nth(stage).init(readers);
        }
    }

    /// It starts a lap behind, so its first wait on each stage passes at once.
    pub(crate) fn producer(self) -> Producer<'k> {
        Producer { ring: self, cursor: Cursor::new(self, 1) }
    }

    pub(super) fn reader(self) -> Reader<'k> {
        let Self { k, empty, cluster: Cluster { blocks, .. }, .. } = self;
        let empty =
            if blocks > 1 { empty.in_block((k.block_id() + k.lane_id()) % blocks) } else { empty };
        Reader {
            cursor: Cursor::new(self, 0),
            full: self.full,
            empty,
            tells: k.lane_id().lt(self.cluster.readers()),
        }
    }
}

/// A place in the ring.
struct Cursor<'k> {
    stages: u32,
    stage: Var<'k, u32>,
    parity: Var<'k, u32>,
}

impl<'k> Cursor<'k> {
    fn new(Ring { k, stages, .. }: Ring<'k>, parity: u32) -> Self {
        Self { stages, stage: k.var(0), parity: k.var(parity) }
    }

    /// Waits on the present stage's barrier among `barriers`, and moves on to the next stage.
    fn pass(&self, barriers: Barrier<'k>) -> U32<'k> {
        let stage = self.stage.get();
        let parity = self.parity.get();
        barriers.nth(stage).wait(parity);
        let wraps = stage.eq(self.stages - 1);
        self.stage.set(wraps.select(0, stage + 1));
        self.parity.set(wraps.select(parity ^ 1, parity));
        stage
    }
}

/// A stage that nobody is reading any more.
pub(crate) struct Vacant<'k> {
    ring: Ring<'k>,
    number: U32<'k>,
    /// Tells the consumers when it is filled.
    pub(crate) full: Barrier<'k>,
}

impl<'k> Vacant<'k> {
    pub(crate) fn tile(&self, slot: Slot) -> SharedTile<'k> {
        slot.tile(self.ring.k, self.number * self.ring.stage.bytes)
    }
}

pub(crate) struct Producer<'k> {
    ring: Ring<'k>,
    cursor: Cursor<'k>,
}

impl<'k> Producer<'k> {
    pub(crate) fn wait_vacant(&self) -> Vacant<'k> {
        let number = self.cursor.pass(self.ring.empty);
        Vacant { ring: self.ring, number, full: self.ring.full.nth(number) }
    }

    /// Fills a stage for each of `steps` with `cp.async`, which all of the producer's threads may use.
    ///
    /// A thread must wait for its copies and fence them before `wgmma` may read them. So `leader` tells
    /// the consumers of each stage a few steps late, and of the last ones at the end.
    pub(crate) fn fill_by_threads(
        &self,
        steps: Range<U32<'k>>,
        leader: Pred<'k>,
        fill: impl FnOnce(U32<'k>, Vacant<'k>),
    ) {
        /// More would cover no more of the latency.
        const MOST_IN_FLIGHT: u32 = 3;
        let Ring { k, stages, full, .. } = self.ring;
        // A consumer keeps one stage until it has the next.
        let lag = (stages - 2).min(MOST_IN_FLIGHT);
        let oldest = k.var(self.cursor.stage.get());
        let publish = |pending| {
            k.wait_copies(pending);
            k.fence_async_proxy();
            k.sync_group(WARPGROUP_SIZE);
            full.nth(oldest.get()).arrive_if(leader);
            oldest.set(oldest.get().eq(stages - 1).select(0, oldest.get() + 1));
        };
        k.for_range(steps.clone(), 1, |step| {
            fill(step, self.wait_vacant());
            k.commit_copies();
            k.when((steps.start + lag).le(step), || publish(lag));
        });
        k.for_range(k.constant(0)..(steps.end - steps.start).min(lag), 1, |_| publish(0));
    }

    /// Keeps the block's shared memory until its cluster is done with it. Once every stage has been
    /// released, no copy or arrival is left on its way, so this needs no fence as a barrier would.
    pub(crate) fn outlast_peers(self) {
        let Ring { k, stages, cluster, .. } = self.ring;
        if cluster.blocks > 1 {
            k.for_range(0..stages, 1, |_| _ = self.wait_vacant());
        }
    }
}

/// A warp's side of the barriers. It works with bare stage numbers, so only this folder may hold one.
pub(super) struct Reader<'k> {
    cursor: Cursor<'k>,
    full: Barrier<'k>,
    /// Lane 0 of each warp tells its own block through these, and the next lanes its peers.
    empty: Barrier<'k>,
    tells: Pred<'k>,
}

impl<'k> Reader<'k> {
    pub(super) fn wait_full(&self) -> U32<'k> {
        self.cursor.pass(self.full)
    }

    pub(super) fn release(&self, stage: U32<'k>) {
        self.empty.nth(stage).arrive_if(self.tells);
    }

    pub(super) fn skip(&self, steps: U32<'k>) {
        let Cursor { stages, stage, parity } = self.cursor;
        let (laps, next) = (stage.get() + steps).div_rem(stages);
        stage.set(next);
        parity.set(parity.get() ^ (laps % 2));
    }
}
