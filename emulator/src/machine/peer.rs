//! What the blocks of a cluster do to each other: their barrier, and their use of a peer's memory.

use super::address::Touched;
use super::cluster::Cluster;
use super::execute::Executor;
use super::order::{Clock, Stamp};
use super::race::{Access, Kind};
use super::signal::Effect;
use super::warp::Wait;
use super::{Result, Site, each, first, select};
use crate::FaultKind;
use crate::program::{PeerStore, Scope};
use crate::ptx::Space;

#[derive(Default)]
pub(super) struct ClusterBarrier {
    /// Whether some warp has arrived since it last completed.
    pub is_open: bool,
    gathering: Clock,
    /// What its latest completion published. A warp must wait for that before it arrives again.
    completed: Clock,
}

/// A use of a block's shared memory or mbarriers by a warp of another block.
pub(super) struct Visit {
    pub site: Site,
    time: u32,
    /// The phase of the mbarrier that it signalled.
    signal: Option<Stamp>,
    /// The completion of the cluster's barrier that comes after it.
    barrier: u32,
}

impl Visit {
    pub fn is_in(&self, past: &Clock) -> bool {
        past.knows(Stamp { agent: self.site.warp_id(), time: self.time })
            || self.signal.is_some_and(|stamp| past.knows(stamp))
            || self.barrier <= past.cluster_barriers
    }
}

impl Cluster<'_> {
    /// Completes the cluster's barrier if every live warp has arrived, and lets its waiters go.
    pub fn release_cluster_barrier(&mut self) {
        let done = self.common.barrier.completed.cluster_barriers;
        if self.common.barrier.is_open && self.live_warps().all(|warp| warp.cluster_arrivals > done)
        {
            let barrier = &mut self.common.barrier;
            barrier.completed = std::mem::take(&mut barrier.gathering);
            barrier.completed.cluster_barriers = done + 1;
            barrier.is_open = false;
        }
        let completed = &self.common.barrier.completed;
        for (block, warps) in self.common.blocks.iter().zip(&mut self.warps) {
            for number in each(block.live) {
                let warp = &mut warps[number];
                if matches!(warp.wait, Some(Wait::Cluster(_)))
                    && warp.cluster_waits < completed.cluster_barriers
                {
                    warp.order.acquire(completed);
                    warp.cluster_waits += 1;
                    warp.wait = None;
                }
            }
        }
    }
}

impl Executor<'_> {
    pub fn arrive_in_cluster(&mut self, releases: bool) -> Result {
        if self.warp.cluster_arrivals > self.warp.cluster_waits {
            let detail = "the warp arrives at the cluster's barrier again, with no wait between";
            return Err(self
                .site(first(self.warp.live))
                .violation(FaultKind::DivergentBarrier, detail));
        }
        self.warp.cluster_arrivals += 1;
        self.common.barrier.is_open = true;
        if let Some(past) = self.warp.order.arrive(releases, Scope::Cluster) {
            self.common.barrier.gathering.join(&past);
        }
        Ok(())
    }

    /// Checks that the block of this rank is certain to have started, and has not ended.
    pub fn check_peer(&self, rank: usize, lane: usize) -> Result {
        if rank == self.warp.rank() {
            Ok(())
        } else if self.warp.order.known.cluster_barriers == 0 {
            let detail = format!("it reaches the block of rank {rank} before any cluster barrier");
            Err(self.site(lane).violation(FaultKind::PeerNotStarted, detail))
        } else if let Some(exit) = self.common.blocks[rank].exit {
            let detail = format!("it reaches the block of rank {rank}, which has ended");
            Err(self.site(lane).violation(FaultKind::EarlyExit, detail).against(exit))
        } else {
            Ok(())
        }
    }

    /// Notes a use of a block's shared memory. If that is a peer, it must learn of this before it ends.
    #[inline]
    pub fn visit(&mut self, rank: usize, lane: usize, signal: Option<Stamp>) -> Result {
        if rank == self.warp.rank() {
            return Ok(());
        }
        self.check_peer(rank, lane)?;
        let (time, barrier) = (self.warp.order.now, self.warp.cluster_arrivals + 1);
        let visit = Visit { site: self.site(lane), time, signal, barrier };
        let key = |visit: &Visit| (visit.site.warp_id(), visit.signal.map(|stamp| stamp.agent));
        let visits = &mut self.common.blocks[rank].visits;
        match visits.iter_mut().find(|earlier| key(earlier) == key(&visit)) {
            Some(earlier) => *earlier = visit,
            None => visits.push(visit),
        }
        Ok(())
    }

    /// `st.async` and `red.async`. The lanes that name the same mbarrier signal it together.
    pub fn store_to_peer(&mut self, store: &PeerStore, mut active: u32) -> Result {
        let PeerStore { transfer, barrier, update } = store;
        let len = transfer.element_bytes * transfer.registers.len();
        while active != 0 {
            let leader = first(active);
            let address = self.evaluate(barrier, leader);
            let lanes = select(active, |lane| self.evaluate(barrier, lane) == address);
            active &= !lanes;
            let target = self.locate_mbarrier(barrier, leader, true)?;
            if self.common.blocks.len() == 1 || update.is_some() && target.rank == self.warp.rank()
            {
                let detail = "it needs a cluster of several blocks, and `red.async` another block";
                return Err(self.site(leader).violation(FaultKind::InvalidOperand, detail));
            }
            let id = self.common.begin_operation();
            self.hold(target.rank, id, leader);
            for lane in each(lanes) {
                let touched = &mut Touched::default();
                let (rank, offset) =
                    self.locate_in_cluster(&transfer.address, lane, (len, len), touched)?;
                self.check_same_block(rank, target, lane)?;
                let kind = if update.is_some() { Kind::PeerReduce } else { Kind::PeerWrite };
                let access = Access { time: id, ..self.access(kind, 1 << lane, offset, len) };
                let mut value = self.packed(transfer, lane);
                let (shared, viewer) = self.shared(rank);
                shared.claim(offset, access, viewer)?;
                if let Some(update) = update {
                    let old = shared.get(offset, len, access)? as u64;
                    value = update(old, [value as u64, 0], Space::Shared).into();
                }
                shared.set(offset, len, value);
            }
            let bytes = len as u32 * lanes.count_ones();
            self.send(leader, vec![(target, vec![id])], Effect::Bytes(bytes), None)?;
        }
        Ok(())
    }
}
