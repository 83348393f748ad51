//! The ring of stages, and the protocol between its producer and its consumers.
//!
//! Each stage has two mbarriers. `full` ends a phase when the stage's bytes have landed, and `empty`
//! when every warp that reads the stage has released it, in all blocks of the cluster: a producer's
//! copies land in its peer too. Each side counts its own laps of the ring, and waits on their parity.

use tilebake_dispatch::Form;
use tilebake_dispatch::internal::{GemmConfig, MatrixArgs, Schedule};

use super::WARPS_PER_GROUP;
use super::memory::Memory;
use crate::ops::gemm::operands::Operands;
use crate::ptx::{Barrier, Builder, Pred, Retired, U32, Var};

#[derive(Clone, Copy)]
pub(super) struct Barriers<'k> {
    k: &'k Builder,
    schedule: &'k Schedule,
    full: Barrier<'k>,
    empty: Barrier<'k>,
    turn: Barrier<'k>,
    /// Whether the blocks of a cluster copy for each other. Nothing else keeps them in step, so if
    /// they do not, they must not signal each other either.
    coupled: Pred<'k>,
}

impl<'k> Barriers<'k> {
    pub(super) fn new(k: &'k Builder, config: &'k GemmConfig, memory: &Memory) -> Self {
        let schedule = &config.schedule;
        let multicast = memory.parts.iter().filter(|part| part.sharers > 1);
        let coupled = multicast.fold(k.constant(false), |any, part| {
            any | Operands::first(k, config).has(part.operand, MatrixArgs::MAPPED)
        });
        let [full, empty, turn] =
            [0, 1, 2].map(|set| memory.barriers(k).nth(k.constant(set * schedule.stages)));
        Self { k, schedule, full, empty, turn, coupled }
    }

    /// For one thread, before any other uses them.
    pub(super) fn init(self) {
        let Self { k, schedule, full, empty, turn, coupled } = self;
        let readers = coupled.select(schedule.cluster_size(), 1) * schedule.tile_warps();
        for stage in 0..schedule.stages {
            full.nth(k.constant(stage)).init(1);
            empty.nth(k.constant(stage)).init(readers);
        }
        if schedule.form == Form::PingPong {
            (0..2).for_each(|consumer| turn.nth(k.constant(consumer)).init(WARPS_PER_GROUP));
        }
        // TMA updates them from the async proxy.
        k.fence_async_proxy();
    }
}

/// A place in the ring.
struct Cursor<'k> {
    stages: u32,
    stage: Var<'k, u32>,
    parity: Var<'k, u32>,
}

impl<'k> Cursor<'k> {
    fn new(barriers: Barriers<'k>, parity: u32) -> Self {
        Self {
            stages: barriers.schedule.stages,
            stage: barriers.k.var(0),
            parity: barriers.k.var(parity),
        }
    }

    /// Waits on the present stage's barrier among `barriers`, and moves on to the next stage.
    fn pass(&self, barriers: Barrier<'k>) -> U32<'k> {
        let (stage, parity) = (self.stage.get(), self.parity.get());
        barriers.nth(stage).wait(parity);
        let wraps = stage.eq(self.stages - 1);
        self.stage.set(wraps.select(0, stage + 1));
        self.parity.set(wraps.select(parity ^ 1, parity));
        stage
    }

    fn skip(&self, steps: U32<'k>) {
        let (laps, stage) = (self.stage.get() + steps).div_rem(self.stages);
        self.stage.set(stage);
        self.parity.set(self.parity.get() ^ (laps % 2));
    }
}

/// A stage that nobody is reading any more, and the barrier that will tell when it is filled.
pub(super) struct Vacant<'k> {
    pub(super) stage: U32<'k>,
    pub(super) full: Barrier<'k>,
}

pub(super) struct Producer<'k>(Barriers<'k>, Cursor<'k>);

impl<'k> Producer<'k> {
    /// It starts a lap behind, so its first wait on each stage passes at once.
    pub(super) fn new(barriers: Barriers<'k>) -> Self {
        Self(barriers, Cursor::new(barriers, 1))
    }

    pub(super) fn wait_vacant(&self) -> Vacant<'k> {
        let stage = self.1.pass(self.0.empty);
        Vacant { stage, full: self.0.full.nth(stage) }
    }

    /// Keeps the block's shared memory until its cluster is done with it. Once every stage has been
    /// released, no copy or arrival is left on its way, so this needs no fence as a barrier would.
    pub(super) fn outlast_peers(self) {
        let Barriers { k, schedule, .. } = self.0;
        if schedule.cluster_size() > 1 {
            k.for_range(0..schedule.stages, 1, |_| _ = self.wait_vacant());
        }
    }
}

pub(super) struct Consumer<'k> {
    cursor: Cursor<'k>,
    full: Barrier<'k>,
    /// Lane 0 of each warp tells its own block through these, and lane 1 the peer.
    empty: Barrier<'k>,
    tells: Pred<'k>,
}

impl<'k> Consumer<'k> {
    pub(super) fn new(barriers: Barriers<'k>) -> Self {
        let Barriers { k, schedule, full, empty, coupled, .. } = barriers;
        let blocks = schedule.cluster_size();
        let empty =
            if blocks > 1 { empty.in_block((k.block_id() + k.lane_id()) % blocks) } else { empty };
        Self {
            cursor: Cursor::new(barriers, 0),
            full,
            empty,
            tells: k.lane_id().lt(coupled.select(blocks, 1)),
        }
    }

    /// The number of the next stage, once it is filled.
    pub(super) fn wait_full(&self) -> U32<'k> {
        self.cursor.pass(self.full)
    }

    /// The tensor cores read a stage until its batch retires.
    pub(super) fn release(&self, stage: U32<'k>, _: Retired) {
        self.empty.nth(stage).arrive_if(self.tells);
    }

    /// Passes over the stages of a job that the other consumer takes.
    pub(super) fn skip(&self, steps: U32<'k>) {
        self.cursor.skip(steps);
    }
}

/// In ping-pong, the right to the ring and the tensor cores.
///
/// It is more than a matter of speed. Parity tells a lap only from its neighbours, so a consumer must
/// not wait for a stage until the other has taken all that come before.
pub(super) struct Turn<'k> {
    barriers: Barriers<'k>,
    consumer: U32<'k>,
    parity: Var<'k, u32>,
}

impl<'k> Turn<'k> {
    /// Consumer 0 has the first.
    pub(super) fn new(barriers: Barriers<'k>, consumer: U32<'k>) -> Self {
        Self { barriers, consumer, parity: barriers.k.var(consumer ^ 1) }
    }

    pub(super) fn take(&self) {
        self.barriers.turn.nth(self.consumer).wait(self.parity.get());
        self.parity.set(self.parity.get() ^ 1);
    }

    pub(super) fn hand_over(&self) {
        self.barriers.turn.nth(self.consumer ^ 1).arrive_if(self.barriers.k.lane_id().eq(0));
    }
}
