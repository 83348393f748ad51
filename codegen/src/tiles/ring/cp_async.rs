//! The ring of stages in shared memory, and the protocol that keeps its readers and writers apart.
//!
//! At the start of each K step, one stage is [`Filled`], the one before it is [`Vacant`], and
//! copies into the others are in flight, one group to a stage. Only [`Ring::advance`] moves on.

use tilebake_dispatch::Arch;

use crate::ptx::{Builder, Shared, U32, Var};

/// A stage that every thread's copies have reached.
pub(crate) struct Filled<'k>(U32<'k>);

/// A stage that no warp is reading any more.
pub(crate) struct Vacant<'k>(U32<'k>);

impl<'k> Filled<'k> {
    /// For a tile whose copies were started before [`Ring::prime`], which has waited for them too.
    pub(crate) fn outside_the_ring(k: &'k Builder) -> Self {
        Self(k.constant(0))
    }

    /// Moves an address in the first stage to this one.
    #[track_caller]
    pub(crate) fn locate(&self, address: Shared<'k>) -> Shared<'k> {
        address.plus(self.0)
    }
}

impl<'k> Vacant<'k> {
    /// Moves an address in the first stage to this one.
    #[track_caller]
    pub(crate) fn locate(&self, address: Shared<'k>) -> Shared<'k> {
        address.plus(self.0)
    }
}

pub(crate) struct Ring<'k> {
    k: &'k Builder,
    is_asynchronous: bool,
    stages: u32,
    stage_bytes: u32,
    filled_offset: Var<'k, u32>,
    vacant_offset: Var<'k, u32>,
}

impl<'k> Ring<'k> {
    pub(crate) fn new(k: &'k Builder, arch: Arch, stages: u32, stage_bytes: u32) -> Self {
        let (filled_offset, vacant_offset) = (k.var(0), k.var((stages - 1) * stage_bytes));
        Self {
            k,
            is_asynchronous: arch.is_at_least(Arch::Sm80),
            stages,
            stage_bytes,
            filled_offset,
            vacant_offset,
        }
    }

    /// Without `cp.async` nothing is in flight between steps, so there is only the barrier.
    pub(crate) fn is_asynchronous(&self) -> bool {
        self.is_asynchronous
    }

    fn commit(&self) {
        if self.is_asynchronous {
            self.k.commit_copies();
        }
    }

    /// How many steps the copies run ahead of the multiplies.
    pub(crate) fn lead(&self) -> u32 {
        self.stages - 1
    }

    /// Has `fetch` start the first steps, and waits for step 0.
    pub(crate) fn prime(&self, fetch: impl FnOnce(&Vacant<'k>, U32<'k>)) {
        self.k.for_range(0..self.lead(), 1, |step| {
            fetch(&Vacant(step * self.stage_bytes), step);
            self.commit();
        });
        self.wait_for_oldest();
    }

    pub(crate) fn filled(&self) -> Filled<'k> {
        Filled(self.filled_offset.get())
    }

    pub(crate) fn vacant(&self) -> Vacant<'k> {
        Vacant(self.vacant_offset.get())
    }

    /// Ends a step: nothing more is read from the one stage, or copied to the other.
    pub(crate) fn advance(&self, Filled(done): Filled<'k>, _: Vacant<'k>) {
        // A step with nothing to fetch commits an empty group, so that the count stays right.
        self.commit();
        self.wait_for_oldest();
        let next = done + self.stage_bytes;
        self.filled_offset.set(next.eq(self.stages * self.stage_bytes).select(0, next));
        self.vacant_offset.set(done);
    }

    fn wait_for_oldest(&self) {
        if self.is_asynchronous {
            self.k.wait_copies(self.lead() - 1);
        }
        // The wait covers this thread's copies alone. The barrier extends it to everyone's, and
        // also tells each warp that the others have finished with the stage that is refilled next.
        self.k.sync_block();
    }
}
