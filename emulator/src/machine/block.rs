//! What the warps of one block share, and what must be over before the block may end.

use super::barrier::Barriers;
use super::mbarrier::Mbarriers;
use super::order::{Clock, IN_FLIGHT};
use super::peer::Visit;
use super::race::Completion;
use super::shared::SharedMemory;
use super::warp::Warp;
use super::warpgroup::Warpgroups;
use super::{Launch, Result, Site};
use crate::FaultKind;

pub(super) struct Block {
    pub shared: SharedMemory,
    pub barriers: Barriers,
    pub mbarriers: Mbarriers,
    pub warpgroups: Warpgroups,
    /// The warps that have not exited.
    pub live: u32,
    /// Where the last of them did.
    pub exit: Option<Site>,
    pub has_launched_dependents: bool,
    /// The completion and origin of each asynchronous operation on this block's shared memory.
    pub operations: Vec<(u32, Site)>,
    /// The latest uses of that memory by the warps of other blocks.
    pub visits: Vec<Visit>,
}

impl Block {
    pub fn new(launch: &Launch<'_>, mut shared: SharedMemory) -> Self {
        let warps = launch.threads_per_block().div_ceil(32) as usize;
        shared.reset(launch.shared_bytes() as usize);
        Self {
            shared,
            barriers: Barriers::new(warps),
            mbarriers: Mbarriers::default(),
            warpgroups: Warpgroups::new(launch.kernel, warps),
            live: u32::MAX >> (32 - warps),
            exit: None,
            has_launched_dependents: false,
            operations: Vec::new(),
            visits: Vec::new(),
        }
    }

    /// Ends the block at `exit`. Its shared memory goes with it, so for each use of that memory
    /// one of its `warps` must know that the use is over.
    pub fn end(&mut self, exit: Site, warps: &[Warp], completions: &[Completion]) -> Result {
        self.exit = Some(exit);
        let mut past = Clock::default();
        warps.iter().for_each(|warp| past.join(&warp.order.known));
        let is_over = |id: u32| {
            let Completion { signal, waited } = completions[id as usize];
            waited != IN_FLIGHT || signal.is_some_and(|stamp| past.knows(stamp))
        };
        if let Some(&(_, origin)) = self.operations.iter().find(|operation| !is_over(operation.0)) {
            let detail = "the block ends with no wait for an asynchronous use of its shared memory";
            return Err(exit.violation(FaultKind::EarlyExit, detail).against(origin));
        }
        if let Some(visit) = self.visits.iter().find(|visit| !visit.is_in(&past)) {
            let detail =
                "the block ends while another can still signal it or use its shared memory";
            return Err(exit.violation(FaultKind::EarlyExit, detail).against(visit.site));
        }
        Ok(())
    }
}
