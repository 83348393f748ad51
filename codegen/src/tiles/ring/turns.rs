//! Ping-pong: two consumers that take a ring's jobs in turn.

use crate::ptx::{Barrier, Builder, U32, Var};
use crate::tiles::WARPS_PER_GROUP;

/// The right to the ring and the tensor cores.
///
/// It is more than a matter of speed. Parity tells a lap only from its neighbours, so a consumer must
/// not wait for a stage until the other has taken all that come before.
pub(crate) struct Turns<'k> {
    k: &'k Builder,
    barriers: Barrier<'k>,
    consumer: U32<'k>,
    parity: Var<'k, u32>,
    /// Whose job comes next.
    owner: Var<'k, u32>,
}

impl<'k> Turns<'k> {
    pub(crate) const BARRIERS: u32 = 2;

    /// For one thread, before any other uses the barriers.
    pub(crate) fn init(k: &'k Builder, barriers: Barrier<'k>) {
        for consumer in 0..Self::BARRIERS {
            barriers.nth(k.constant(consumer)).init(WARPS_PER_GROUP);
        }
    }

    /// Consumer 0 has the first.
    pub(crate) fn new(k: &'k Builder, barriers: Barrier<'k>, consumer: U32<'k>) -> Self {
        Self { k, barriers, consumer, parity: k.var(consumer ^ 1), owner: k.var(0) }
    }

    /// Does the next job if it is this consumer's, and otherwise passes over it.
    pub(crate) fn alternate(&self, own: impl FnOnce(), others: impl FnOnce()) {
        self.k.if_else(self.owner.get().eq(self.consumer), own, others);
        self.owner.set(self.owner.get() ^ 1);
    }

    pub(crate) fn take(&self) {
        self.barriers.nth(self.consumer).wait(self.parity.get());
        self.parity.set(self.parity.get() ^ 1);
    }

    pub(crate) fn hand_over(&self) {
        self.barriers.nth(self.consumer ^ 1).arrive_if(self.k.lane_id().eq(0));
    }
}
