//! A block's sixteen barriers.

use super::execute::Executor;
use super::order::Clock;
use super::warp::{Wait, Warp};
use super::{Result, Site, each, first};
use crate::FaultKind;
use crate::program::{Barrier, BarrierKind, Kernel, Op, Reg};

const BARRIERS: u32 = 16;

pub(super) struct Barriers {
    block_warps: u32,
    /// The barriers that some warp has arrived at.
    open: Vec<Gathering>,
    /// The distinct last stores of the threads that have exited.
    final_stores: Vec<Site>,
}

/// How one thread uses a barrier.
#[derive(Clone, Copy)]
struct Arrival {
    site: Site,
    line: u32,
    id: u32,
    warps: u32,
    kind: BarrierKind,
    /// Whether every thread of the block must run this same instruction.
    is_block_aligned: bool,
}

impl Arrival {
    fn agrees_with(&self, earlier: &Self) -> Result {
        let is_exclusive = |kind| !matches!(kind, BarrierKind::Sync | BarrierKind::Arrive);
        let detail = if (self.id, self.warps) != (earlier.id, earlier.warps) {
            "threads that meet here disagree on the barrier's number or its thread count"
        } else if self.kind != earlier.kind
            && (is_exclusive(self.kind) || is_exclusive(earlier.kind))
        {
            "a reduction or a cluster barrier meets a different operation"
        } else if self.is_block_aligned && earlier.is_block_aligned && self.line != earlier.line {
            "an aligned barrier for the whole block is reached by two different instructions"
        } else {
            return Ok(());
        };
        Err(self.site.violation(FaultKind::DivergentBarrier, detail).against(earlier.site))
    }
}

struct Gathering {
    opener: Arrival,
    arrived: u32,
    /// The warps that wait, as those that only arrive do not.
    waiting: u32,
    past: Clock,
    /// The warp, lane and destination of each thread in a reduction.
    voters: Vec<(usize, usize, Reg)>,
    votes: usize,
}

impl Barriers {
    pub fn new(block_warps: usize) -> Self {
        Self { block_warps: block_warps as u32, open: Vec::new(), final_stores: Vec::new() }
    }

    pub fn note_exit(&mut self, warp: &Warp, lanes: u32) {
        for lane in each(lanes) {
            if let Some(pc) = warp.last_stores[lane].map(|pc| pc as usize)
                && self.final_stores.iter().all(|store| store.pc != pc)
            {
                self.final_stores.push(Site::new(warp.id, lane, pc));
            }
        }
    }

    /// Completes the barriers that have all their warps, given those that are still `live`.
    pub fn release(&mut self, kernel: &Kernel, warps: &mut [Warp], live: u32) -> Result {
        let block_warps = self.block_warps;
        // A barrier for the whole block does not wait for warps that have exited.
        let is_complete = |open: &mut Gathering| match open.opener.warps {
            count if count == block_warps => live & !open.arrived == 0,
            count => open.arrived.count_ones() >= count,
        };
        for mut done in self.open.extract_if(.., is_complete) {
            // Threads may exit before a barrier, but not go around it and carry on.
            let is_after = |store: &&Site| kernel.strictly_precedes(done.opener.site.pc, store.pc);
            if done.opener.is_block_aligned
                && let Some(&store) = self.final_stores.iter().find(is_after)
            {
                let detail = "another thread went around this barrier and ran the code after it";
                return Err(done
                    .opener
                    .site
                    .violation(FaultKind::DivergentBarrier, detail)
                    .against(store));
            }
            if done.opener.warps == block_warps {
                for exited in warps[..block_warps as usize].iter_mut().filter(|warp| warp.live == 0)
                {
                    done.past.join(&exited.order.publish());
                }
            }
            for number in each(done.waiting) {
                warps[number].order.acquire(&done.past);
                warps[number].wait = None;
            }
            let result = match done.opener.kind {
                BarrierKind::All => u64::from(done.votes == done.voters.len()),
                BarrierKind::Any => u64::from(done.votes > 0),
                _ => done.votes as u64,
            };
            done.voters.iter().for_each(|&(number, lane, dst)| warps[number][dst][lane] = result);
        }
        Ok(())
    }

    /// Where a warp waits at a barrier, and what that barrier lacks.
    pub fn describe_wait(&self, warp: &Warp) -> Option<(Site, String)> {
        let Gathering { opener, arrived, .. } =
            self.open.iter().find(|open| open.waiting >> warp.number() & 1 == 1)?;
        let (present, needed) = (32 * arrived.count_ones(), 32 * opener.warps);
        let detail = format!("barrier {} has {present} of its {needed} threads", opener.id);
        let lane = first(warp.live);
        Some((Site::new(warp.id, lane, warp.pcs[lane] - 1), detail))
    }
}

impl<'a> Executor<'a> {
    /// Marks the arrival of this warp, whose live lanes are all parked at barrier instructions.
    pub fn arrive(&mut self) -> Result {
        let (number, live) = (self.warp.number(), self.warp.live);
        let arrival = self.arrival(first(live))?;
        let (mut voters, mut votes, mut waits) = (Vec::new(), 0, false);
        for lane in each(live) {
            self.arrival(lane)?.agrees_with(&arrival)?;
            let barrier = self.barrier_of(lane);
            waits |= barrier.kind != BarrierKind::Arrive;
            if let Some((dst, predicate)) = barrier.reduction {
                voters.push((number, lane, dst));
                votes += self.warp[predicate][lane] as usize & 1;
            }
        }
        // The turn ends, so that a barrier which this completes is released before its next use.
        self.fuel = 0;
        match arrival.kind {
            BarrierKind::ClusterArrive { releases } => return self.arrive_in_cluster(releases),
            BarrierKind::ClusterWait => {
                self.warp.wait = Some(Wait::Cluster(self.pc));
                return Ok(());
            }
            _ => {}
        }
        let (arrived, past) = (1 << number, self.warp.order.publish());
        let waiting = if waits { arrived } else { 0 };
        self.warp.wait = waits.then_some(Wait::Barrier);

        let open = &mut self.block().barriers.open;
        let Some(gathering) = open.iter_mut().find(|open| open.opener.id == arrival.id) else {
            open.push(Gathering { opener: arrival, arrived, waiting, past, voters, votes });
            return Ok(());
        };
        arrival.agrees_with(&gathering.opener)?;
        if gathering.arrived & arrived != 0 {
            let detail = format!("the warp arrives at barrier {} twice in one phase", arrival.id);
            return Err(arrival.site.violation(FaultKind::DivergentBarrier, detail));
        }
        gathering.arrived |= arrived;
        gathering.waiting |= waiting;
        gathering.past.join(&past);
        gathering.voters.extend(voters);
        gathering.votes += votes;
        Ok(())
    }

    fn barrier_of(&self, lane: usize) -> &'a Barrier {
        match self.op_of(lane) {
            Op::Barrier(barrier) => barrier,
            _ => unreachable!("the lane is parked at a barrier"),
        }
    }

    fn arrival(&self, lane: usize) -> Result<Arrival> {
        let (site, barrier) = (self.warp.site(lane), self.barrier_of(lane));
        let id = self.warp[barrier.id][lane] as u32;
        let whole_block = 32 * self.common.blocks[self.warp.rank()].barriers.block_warps;
        let threads = barrier.threads.map_or(whole_block, |reg| self.warp[reg][lane] as u32);
        if id >= BARRIERS || threads == 0 || !threads.is_multiple_of(32) {
            let detail = format!(
                "barrier {id} for {threads} threads: there are {BARRIERS}, each for whole warps"
            );
            return Err(site.violation(FaultKind::InvalidOperand, detail));
        }
        Ok(Arrival {
            site,
            line: self.launch.kernel.code[site.pc].line,
            id,
            warps: threads / 32,
            kind: barrier.kind,
            is_block_aligned: barrier.is_aligned && barrier.threads.is_none(),
        })
    }
}
