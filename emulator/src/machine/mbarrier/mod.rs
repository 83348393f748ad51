//! mbarriers.
//!
//! Each is an agent in the clocks, whose time counts its completed phases. Work that lands in a
//! phase is stamped with the end of that phase, so it is over for whoever has seen the phase end.

mod instructions;

use std::collections::BTreeMap;

use super::deadlock::Suspicion;
use super::order::{Clock, Stamp};
use super::signal::Effect;
use super::warp::Warp;
use super::{Result, Site, Violation};
use crate::FaultKind::{self, *};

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
