//! What each mbarrier instruction does for the lanes that run it.

use super::{MAX_COUNT, Mbarrier, Target};
use crate::FaultKind::*;
use crate::machine::address::Touched;
use crate::machine::execute::Executor;
use crate::machine::order::{Clock, Stamp};
use crate::machine::race::Kind;
use crate::machine::signal::Effect;
use crate::machine::warp::Sleep;
use crate::machine::{Result, Site, each, first, select};
use crate::program::{self, Address, Arrive, MbarrierAction, Reg, Semantics};

const BYTES: usize = 8;

impl Executor<'_> {
    /// Finds an mbarrier whose initialisation this thread is certain to see.
    pub fn locate_mbarrier(
        &mut self,
        address: &Address,
        lane: usize,
        may_be_remote: bool,
    ) -> Result<Target> {
        let (touched, site) = (&mut Touched::default(), self.site(lane));
        let (rank, offset) = match may_be_remote {
            true => self.locate_in_cluster(address, lane, (BYTES, BYTES), touched)?,
            false => {
                (self.warp.rank(), self.locate_shared(address, lane, (BYTES, BYTES), touched)?)
            }
        };
        self.check_mbarrier(Target { rank, offset }, site)
    }

    pub fn check_mbarrier(&mut self, target: Target, site: Site) -> Result<Target> {
        self.check_peer(target.rank, site.thread as usize % 32)?;
        let barrier = self.common.blocks[target.rank].mbarriers.get(target.offset, site)?;
        let (known, agent) = (&self.warp.order.known, barrier.init.warp_id());
        if agent == self.warp.id
            || known.knows(Stamp { agent, time: barrier.init_time })
            || barrier.published_by.is_some_and(|count| count <= known.cluster_barriers)
        {
            return Ok(target);
        }
        let what = "is used with no barrier since its initialisation, or only a relaxed one with no \
                    `fence.mbarrier_init`";
        Err(barrier.violation(site, InvalidMbarrier, what).against(barrier.init))
    }

    /// Executes an mbarrier instruction. If it is a test that fails, says how its lanes can sleep.
    pub fn mbarrier(&mut self, op: &program::Mbarrier, mut active: u32) -> Result<Option<Sleep>> {
        let &program::Mbarrier { ref address, action, semantics } = op;
        let mut sleep = None;
        // The lanes that name the same mbarrier act on it together.
        while active != 0 {
            let (leader, bases) = (first(active), &self.warp[address.base]);
            let lanes =
                select(active, |lane| address.width.truncate(bases[lane] ^ bases[leader]) == 0);
            active &= !lanes;
            match action {
                MbarrierAction::Test { dst, phase, is_parity } => {
                    let offset = self.locate_mbarrier(address, leader, false)?.offset;
                    sleep = self.test(offset, lanes, (dst, phase, is_parity), semantics)?.or(sleep);
                    continue;
                }
                MbarrierAction::Init { count } => self.init(address, count, lanes)?,
                MbarrierAction::Invalidate => {
                    let (target, site) =
                        (self.locate_mbarrier(address, leader, false)?, self.site(leader));
                    self.block().mbarriers.get(target.offset, site)?.is_valid = false;
                    self.block().shared.reserve(target.offset, false);
                }
                MbarrierAction::Expect { bytes } => self.count_bytes(address, bytes, 1, lanes)?,
                MbarrierAction::Complete { bytes } => {
                    self.count_bytes(address, bytes, -1, lanes)?
                }
                MbarrierAction::Arrive(arrive) => {
                    self.arrive_on(address, arrive, semantics, lanes)?
                }
                MbarrierAction::TrackCopies { increments } => {
                    let (target, site) =
                        (self.locate_mbarrier(address, leader, false)?, self.site(leader));
                    let barrier = self.block().mbarriers.get(target.offset, site)?;
                    barrier.pending += if increments { lanes.count_ones() } else { 0 };
                    let targets = vec![(target, self.track_copies(lanes))];
                    self.send(leader, targets, Effect::Arrivals(lanes.count_ones()), None)?;
                }
            }
            self.common.retries = 0;
        }
        Ok(sleep)
    }

    fn init(&mut self, address: &Address, count: Reg, lanes: u32) -> Result {
        let (lane, rank) = (first(lanes), self.warp.rank());
        let offset = self.locate_shared(address, lane, (BYTES, BYTES), &mut Touched::default())?;
        let (init, count) = (self.site(lane), self.warp[count][lane] as u32);
        if !(1..=MAX_COUNT).contains(&count) {
            let detail = format!("an mbarrier expects from 1 to {MAX_COUNT} arrivals, not {count}");
            return Err(init.violation(InvalidOperand, detail));
        }
        let access = self.access(Kind::Init, lanes, offset, BYTES);
        let (shared, viewer) = self.shared(rank);
        shared.claim(offset, access, viewer)?;
        shared.reserve(offset, true);
        let start = match self.block().mbarriers.all.get(&offset) {
            Some(earlier) => earlier.start_of(earlier.phase + 1),
            None => Stamp { agent: self.common.new_agent(), time: 0 },
        };
        let barrier = Mbarrier {
            offset,
            is_valid: true,
            init,
            init_time: access.time,
            published_by: None,
            start,
            phase: 0,
            expected: count,
            pending: count,
            bytes: 0,
            is_awaited: true,
            gathering: Clock::default(),
            completed: Clock::default(),
        };
        self.block().mbarriers.all.insert(offset, barrier);
        Ok(())
    }

    /// `mbarrier.expect_tx`, or with a `sign` of -1 `mbarrier.complete_tx`.
    fn count_bytes(&mut self, address: &Address, bytes: Reg, sign: i64, lanes: u32) -> Result {
        let Target { rank, offset } = self.locate_mbarrier(address, first(lanes), true)?;
        for lane in each(lanes) {
            let (site, bytes) = (self.site(lane), sign * i64::from(self.warp[bytes][lane] as u32));
            let mbarriers = &mut self.common.blocks[rank].mbarriers;
            let end = mbarriers.change(offset, site, |barrier| barrier.add_bytes(bytes, site))?;
            self.visit(rank, lane, Some(end))?;
        }
        Ok(())
    }

    fn arrive_on(
        &mut self,
        address: &Address,
        arrive: Arrive,
        semantics: Semantics,
        lanes: u32,
    ) -> Result {
        let Target { rank, offset } =
            self.locate_mbarrier(address, first(lanes), arrive.state.is_none())?;
        let (site, mbarriers) = (self.site(first(lanes)), &mut self.common.blocks[rank].mbarriers);
        let barrier = mbarriers.get(offset, site)?;
        let end = barrier.start_of(barrier.phase + 1);
        self.visit(rank, first(lanes), Some(end))?;
        let mut past = self.warp.order.arrive(semantics.releases, semantics.scope);
        for lane in each(lanes) {
            let site = self.site(lane);
            let [count, bytes] =
                [arrive.count, arrive.bytes].map(|reg| self.warp[reg][lane] as u32);
            self.common.blocks[rank].mbarriers.change(offset, site, |barrier| {
                if let Some(state) = arrive.state {
                    self.warp[state][lane] =
                        u64::from(barrier.pending) << 32 | u64::from(barrier.phase);
                }
                if let Some(past) = past.take() {
                    barrier.gathering.join(&past);
                }
                barrier.add_bytes(bytes.into(), site)?;
                barrier.arrive(count, site)?;
                if arrive.drops {
                    barrier.expected = barrier.expected.saturating_sub(count);
                }
                if !arrive.may_complete && barrier.pending == 0 && barrier.bytes == 0 {
                    return Err(barrier.violation(
                        site,
                        InvalidMbarrier,
                        "is completed by `.noComplete`",
                    ));
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn test(
        &mut self,
        offset: usize,
        lanes: u32,
        (dst, phase, is_parity): (Reg, Reg, bool),
        semantics: Semantics,
    ) -> Result<Option<Sleep>> {
        let (site, mbarriers) =
            (self.site(first(lanes)), &mut self.common.blocks[self.warp.rank()].mbarriers);
        let (phases, barrier) = (mbarriers.phases, mbarriers.get(offset, site)?);
        let mut passed = 0;
        for lane in each(lanes) {
            let is_complete = match (self.warp[phase][lane] as u32, is_parity) {
                (parity @ (0 | 1), true) => barrier.phase % 2 != parity,
                (phase, false) if barrier.phase.wrapping_sub(phase) <= 1 => phase != barrier.phase,
                (phase, _) => {
                    let name = if is_parity { "parity" } else { "phase" };
                    return Err(barrier.violation(
                        site,
                        WrongPhase,
                        &format!("is tested for {name} {phase}"),
                    ));
                }
            };
            self.warp[dst][lane] = is_complete.into();
            passed |= u32::from(is_complete) << lane;
        }
        if passed != 0 && barrier.phase > 0 {
            let order = &mut self.warp.order;
            if is_parity && !barrier.is_known_to_reach(barrier.phase - 1, &order.known) {
                let what = "passes a test that nothing keeps from running two phases earlier";
                return Err(barrier.violation(site, WrongPhase, what));
            }
            barrier.is_awaited = true;
            order.known.learn(barrier.start_of(barrier.phase));
            if semantics.acquires { &mut order.known } else { &mut order.observed }
                .join(&barrier.completed);
        }
        Ok((passed == 0).then_some(Sleep { lanes, site, offset, phases }))
    }
}
