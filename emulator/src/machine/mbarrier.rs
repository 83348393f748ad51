//! mbarriers.
//!
//! Each is an agent in the clocks, whose time counts its completed phases. Work that lands in a
//! phase is stamped with the end of that phase, so it is over for whoever has seen the phase end.

use std::collections::BTreeMap;

use super::access::Touched;
use super::deadlock::Suspicion;
use super::execute::Executor;
use super::order::{Clock, Stamp};
use super::race::Kind;
use super::signal::Effect;
use super::warp::{Sleep, Warp};
use super::{Result, Site, Violation, each, first, select};
use crate::FaultKind::{self, *};
use crate::program::{self, Address, Arrive, MbarrierAction, Reg, Semantics};

const BYTES: usize = 8;
/// The greatest count of arrivals or of bytes.
const MAX_COUNT: u32 = (1 << 20) - 1;

/// Where an mbarrier is.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub rank: usize,
    pub offset: usize,
}

struct Mbarrier {
    offset: usize,
    is_valid: bool,
    init: Site,
    init_time: u32,
    /// The completion of the cluster's barrier that publishes the initialisation, once it is fenced.
    published_by: Option<u32>,
    /// Its agent, and the time at which its phase 0 began.
    start: Stamp,
    phase: u32,
    expected: u32,
    pending: u32,
    /// The bytes that have been expected, less those that have come.
    bytes: i64,
    /// Whether a test has seen the previous phase complete.
    is_awaited: bool,
    gathering: Clock,
    completed: Clock,
}

impl Mbarrier {
    /// The moment at which `phase` begins, and the one before it is complete.
    fn start_of(&self, phase: u32) -> Stamp {
        Stamp { time: self.start.time + phase, ..self.start }
    }

    /// Whether `past` shows that the mbarrier has come as far as `phase`.
    fn is_known_to_reach(&self, phase: u32, past: &Clock) -> bool {
        phase == 0 || past.knows(self.start_of(phase))
    }

    #[cold]
    fn violation(&self, site: Site, kind: FaultKind, what: &str) -> Box<Violation> {
        let Self { offset, phase, .. } = self;
        site.violation(
            kind,
            format!("the mbarrier at shared offset {offset}, in phase {phase}, {what}"),
        )
    }

    fn add_bytes(&mut self, bytes: i64, site: Site) -> Result {
        self.bytes += bytes;
        if self.bytes.abs() > MAX_COUNT.into() {
            let what = format!("counts {} bytes, beyond the limit of {MAX_COUNT}", self.bytes);
            return Err(self.violation(site, WrongByteCount, &what));
        }
        Ok(())
    }

    fn arrive(&mut self, count: u32, site: Site) -> Result {
        if !self.is_awaited {
            let what = "gets an arrival before any thread has waited for the phase before";
            return Err(self.violation(site, WrongPhase, what));
        }
        if !(1..=self.pending).contains(&count) {
            let what = format!("gets {count} arrivals while it lacks {}", self.pending);
            return Err(self.violation(site, InvalidMbarrier, &what));
        }
        self.pending -= count;
        Ok(())
    }

    /// Completes the phase if nothing is missing, and returns whether it did.
    fn settle(&mut self, site: Site) -> Result<bool> {
        if self.pending == 0 && self.bytes < 0 {
            let what = format!("gets {} bytes more than it expects", -self.bytes);
            return Err(self.violation(site, WrongByteCount, &what));
        }
        let is_complete = self.pending == 0 && self.bytes == 0;
        if is_complete {
            (self.phase, self.pending, self.is_awaited) = (self.phase + 1, self.expected, false);
            self.gathering.learn(self.start_of(self.phase));
            self.completed.clone_from(&self.gathering);
        }
        Ok(is_complete)
    }
}

/// One block's mbarriers, by offset.
#[derive(Default)]
pub(super) struct Mbarriers {
    all: BTreeMap<usize, Mbarrier>,
    /// How many phases they have completed.
    pub phases: u64,
}

impl Mbarriers {
    fn get(&mut self, offset: usize, site: Site) -> Result<&mut Mbarrier> {
        self.all.get_mut(&offset).filter(|barrier| barrier.is_valid).ok_or_else(|| {
            site.violation(
                InvalidMbarrier,
                format!("shared offset {offset} holds no initialised mbarrier"),
            )
        })
    }

    /// Changes an mbarrier, and returns the end of the phase in which that happened.
    fn change(
        &mut self,
        offset: usize,
        site: Site,
        change: impl FnOnce(&mut Mbarrier) -> Result,
    ) -> Result<Stamp> {
        let barrier = self.get(offset, site)?;
        let end = barrier.start_of(barrier.phase + 1);
        change(barrier)?;
        self.phases += u64::from(barrier.settle(site)?);
        Ok(end)
    }

    /// Lands work that was issued knowing `past`, and returns the end of the phase it lands in.
    pub fn signal(
        &mut self,
        offset: usize,
        effect: Effect,
        past: &Clock,
        site: Site,
    ) -> Result<Stamp> {
        self.change(offset, site, |barrier| {
            barrier.gathering.join(past);
            match effect {
                Effect::Arrivals(count) => barrier.arrive(count, site),
                Effect::Bytes(bytes) if barrier.is_known_to_reach(barrier.phase, past) => {
                    barrier.add_bytes(-i64::from(bytes), site)
                }
                Effect::Bytes(bytes) => {
                    let what = format!(
                        "gets {bytes} bytes that were sent with no sign that the phase before was \
                         over: that phase expected too few, or a wait is missing"
                    );
                    Err(barrier.violation(site, WrongByteCount, &what))
                }
            }
        })
    }

    /// `fence.mbarrier_init`: the warp's next arrival at the cluster's barrier publishes what it
    /// has initialised, even if that arrival is relaxed.
    pub fn fence(&mut self, warp: &Warp) {
        for barrier in self.all.values_mut().filter(|barrier| barrier.init.warp_id() == warp.id) {
            barrier.published_by.get_or_insert(warp.cluster_arrivals + 1);
        }
    }

    /// What the mbarrier at `offset`, which some lanes have tested, still lacks.
    pub fn describe_wait(&self, offset: usize) -> (Suspicion, String) {
        let Mbarrier { phase, pending, expected, bytes, .. } = self.all[&offset];
        let lack = match bytes {
            0 => String::new(),
            1.. => format!(" and {bytes} expected bytes"),
            _ => format!(" and has {} bytes too many", -bytes),
        };
        let detail = format!(
            "phase {phase} of the mbarrier at shared offset {offset} lacks {pending} of its \
             {expected} arrivals{lack}"
        );
        (if pending == 0 { Suspicion::Bytes } else { Suspicion::Arrivals }, detail)
    }
}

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
