//! The end of asynchronous work that signals an mbarrier.
//!
//! Such work holds its shared memory from its issue, under every schedule. An early schedule lands
//! it there and then. A late one lands it only when no warp of the cluster can run.

use super::cluster::Common;
use super::execute::Executor;
use super::mbarrier::Target;
use super::order::Clock;
use super::region::Layout;
use super::{Launch, Result, Site};
use crate::FaultKind;

/// Beyond this much work in flight more lands at once, so that a runaway loop cannot fill the
/// host's memory.
pub(super) const MAX_IN_FLIGHT: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum Effect {
    Bytes(u32),
    Arrivals(u32),
}

pub(super) struct Signal {
    site: Site,
    /// What the issuing warp knew.
    past: Clock,
    /// The mbarriers, each with the completions that it reports.
    targets: Vec<(Target, Vec<u32>)>,
    effect: Effect,
    /// Global memory to copy first, to this offset in the block of each mbarrier.
    load: Option<(Layout, usize)>,
}

impl Executor<'_> {
    /// Notes that an operation uses the shared memory of a block until it completes.
    pub fn hold(&mut self, rank: usize, completion: u32, lane: usize) {
        let site = self.site(lane);
        self.common.blocks[rank].operations.push((completion, site));
    }

    pub fn check_same_block(&self, rank: usize, barrier: Target, lane: usize) -> Result {
        if rank == barrier.rank {
            return Ok(());
        }
        let detail = format!(
            "the destination is in the block of rank {rank}, but its mbarrier in rank {}",
            barrier.rank
        );
        Err(self.site(lane).violation(FaultKind::InvalidOperand, detail))
    }

    /// Lands some work now or later, as the schedule has it.
    pub fn send(
        &mut self,
        lane: usize,
        targets: Vec<(Target, Vec<u32>)>,
        effect: Effect,
        load: Option<(Layout, usize)>,
    ) -> Result {
        let (site, past) = (self.site(lane), self.warp.order.publish());
        let signal = Signal { site, past, targets, effect, load };
        if self.launch.schedule.copies_land_late() && self.common.in_flight.len() < MAX_IN_FLIGHT {
            self.common.in_flight.push(signal);
            return Ok(());
        }
        self.common.land(self.launch, signal)
    }
}

impl Common {
    pub fn land(&mut self, launch: &Launch<'_>, signal: Signal) -> Result {
        let Signal { site, past, targets, effect, load } = signal;
        self.retries = 0;
        for (Target { rank, offset }, completions) in targets {
            let block = &mut self.blocks[rank];
            if let Some((layout, start)) = &load {
                layout.load(launch, &mut block.shared, *start, site)?;
            }
            let stamp = block.mbarriers.signal(offset, effect, &past, site)?;
            completions
                .into_iter()
                .for_each(|id| self.completions[id as usize].signal = Some(stamp));
        }
        Ok(())
    }
}
