//! One block: its warps, what they share, and the turns that they take.

use std::collections::HashMap;
use std::sync::Mutex;

use super::barrier::Barriers;
use super::execute::Executor;
use super::order::Clock;
use super::shared::SharedMemory;
use super::warp::Warp;
use super::{Launch, Result, Site, Violation, first, select};
use crate::schedule::Turns;
use crate::{Counters, FaultKind, lock};

/// A slice ends after this cost, or this many polls, so that the worker can look around.
const SLICE_COST: u64 = 1 << 16;
const SLICE_POLLS: u32 = 256;

/// The storage of finished blocks. Mapping it afresh would take longer than most small blocks run.
static SPARE: Mutex<Vec<(Vec<Warp>, SharedMemory)>> = Mutex::new(Vec::new());
const MAX_SPARE: usize = 32;

/// What a block did in one go.
#[derive(Clone, Copy, Default)]
pub(super) struct Slice {
    pub cost: u64,
    pub progressed: bool,
    /// Strong reads that reached no new address, as a spin loop makes.
    pub polls: u32,
    pub last_poll: Option<Site>,
}

/// The state that all the warps of a block act on.
pub(super) struct Common {
    pub shared: SharedMemory,
    pub barriers: Barriers,
    /// What has been released at each generic address that a strong write has touched.
    pub releases: HashMap<u64, Clock>,
    pub slice: Slice,
    /// The lowest and highest global address that each instruction has reached.
    reach: Vec<(u64, u64)>,
}

impl Common {
    /// Notes an access to global memory, and returns whether it breaks new ground.
    pub fn reach(&mut self, pc: usize, address: u64) -> bool {
        let (low, high) = self.reach[pc];
        self.reach[pc] = (low.min(address), high.max(address));
        let is_new = !(low..=high).contains(&address);
        self.slice.progressed |= is_new;
        is_new
    }
}

pub(super) struct Block<'a> {
    launch: &'a Launch<'a>,
    index: u64,
    /// The block's warps, followed by any spare ones left from a larger block.
    warps: Vec<Warp>,
    /// The warps that have not exited.
    live: u32,
    turns: Turns,
    common: Common,
}

impl<'a> Block<'a> {
    pub fn new(launch: &'a Launch<'a>, index: u64) -> Self {
        let (mut warps, mut shared) = lock(&SPARE).pop().unwrap_or_default();
        let count = launch.threads_per_block().div_ceil(32) as usize;
        warps.resize_with(count.max(warps.len()), Warp::default);
        for (number, warp) in warps[..count].iter_mut().enumerate() {
            warp.reset(launch, index, number);
        }
        shared.reset(launch.shared_bytes() as usize);
        let common = Common {
            shared,
            barriers: Barriers::new(count),
            releases: HashMap::new(),
            slice: Slice::default(),
            reach: vec![(u64::MAX, 0); launch.kernel.code.len()],
        };
        let (live, turns) = (u32::MAX >> (32 - count), launch.schedule.turns(index));
        Self { launch, index, warps, live, turns, common }
    }

    pub fn index(&self) -> u64 {
        self.index
    }

    pub fn is_finished(&self) -> bool {
        self.live == 0
    }

    pub fn run_slice(&mut self, counters: &mut Counters) -> Result<Slice> {
        while !self.is_finished()
            && self.common.slice.cost < SLICE_COST
            && self.common.slice.polls < SLICE_POLLS
        {
            let ready = select(self.live, |number| !self.warps[number].is_at_barrier);
            if ready == 0 {
                return Err(self.common.barriers.deadlock());
            }
            let (number, fuel) = self.turns.next(ready);
            let warp = &mut self.warps[number];
            Executor { launch: self.launch, common: &mut self.common, counters, warp, pc: 0, fuel }
                .run()?;
            if warp.live == 0 {
                self.live &= !(1 << number);
                self.common.slice.progressed = true;
            }
            self.common.barriers.release(self.launch.kernel, &mut self.warps, self.live)?;
        }
        Ok(std::mem::take(&mut self.common.slice))
    }

    /// The fault to report when the block has gone on too long, `slice` being its latest.
    pub fn why_endless(&self, slice: Slice) -> Box<Violation> {
        if let Some(poll) = slice.last_poll {
            let detail = "it keeps polling memory that no thread able to run is going to change";
            return poll.violation(FaultKind::Deadlock, detail);
        }
        let running = select(self.live, |number| !self.warps[number].is_at_barrier);
        let warp = &self.warps[first(if running == 0 { self.live } else { running })];
        let lanes = if warp.live == warp.parked { warp.live } else { warp.live & !warp.parked };
        let detail = "it has run for very long with no warp exiting and no new global address used";
        warp.site(first(lanes)).violation(FaultKind::EndlessLoop, detail)
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        let mut spare = lock(&SPARE);
        if spare.len() < MAX_SPARE {
            spare.push((std::mem::take(&mut self.warps), std::mem::take(&mut self.common.shared)));
        }
    }
}
