//! One cluster: its blocks, what they share, and the turns that their warps take.

use std::collections::HashMap;
use std::sync::Mutex;

use super::block::Block;
use super::execute::Executor;
use super::global::Global;
use super::order::{Clock, Order};
use super::peer::ClusterBarrier;
use super::race::{Completion, Viewer};
use super::shared::SharedMemory;
use super::signal::Signal;
use super::warp::{Wait, Warp};
use super::{Launch, Result, Site, select, warpgroup};
use crate::schedule::{Choices, Turns};
use crate::{Counters, lock};

/// A slice ends after this cost, or this many polls, so that the worker can look around.
const SLICE_COST: u64 = 1 << 16;
const SLICE_POLLS: u32 = 256;
/// How often sleeping lanes retry in vain before they are taken to wait forever.
const RETRIES: u32 = 1 << 12;

/// The storage of finished blocks. Mapping it afresh would take longer than most small blocks run.
static SPARE: Mutex<Vec<(Vec<Warp>, SharedMemory)>> = Mutex::new(Vec::new());
const MAX_SPARE: usize = 32;

/// What a cluster did in one go.
#[derive(Clone, Copy, Default)]
pub(super) struct Slice {
    pub cost: u64,
    pub progressed: bool,
    /// Strong reads that reached no new address, as a spin loop makes.
    pub polls: u32,
    pub last_poll: Option<Site>,
}

/// The state that all the warps of a cluster act on.
pub(super) struct Common {
    /// The cluster's place in the grid.
    pub index: u64,
    pub blocks: Vec<Block>,
    pub barrier: ClusterBarrier,
    /// What has been released at each generic address that a strong write has touched.
    pub releases: HashMap<u64, Clock>,
    pub completions: Vec<Completion>,
    /// The work that is still to land, under a schedule that lands it late.
    pub in_flight: Vec<Signal>,
    pub slice: Slice,
    /// How often sleeping lanes have retried since anything changed.
    pub retries: u32,
    agents: usize,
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

    /// A place in the clocks for something that is not a warp.
    pub fn new_agent(&mut self) -> usize {
        self.agents += 1;
        self.agents - 1
    }

    /// The index of a fresh [`Completion`].
    pub fn begin_operation(&mut self) -> u32 {
        self.completions.push(Completion::PENDING);
        self.completions.len() as u32 - 1
    }

    /// The shared memory of a block, and the view of its past that `order` gives.
    pub fn shared<'s>(
        &'s mut self,
        launch: &Launch<'_>,
        rank: usize,
        order: &'s Order,
    ) -> (&'s mut SharedMemory, Viewer<'s>) {
        let (completions, forgives_copies) = (&self.completions, launch.forgives_unfenced_copies);
        (&mut self.blocks[rank].shared, Viewer { order, completions, forgives_copies })
    }
}

pub(super) struct Cluster<'a> {
    pub launch: &'a Launch<'a>,
    global: &'a Global,
    /// The warps of each block, followed by any spare ones left from a larger block.
    pub warps: Vec<Vec<Warp>>,
    turns: Vec<Turns>,
    choices: Choices,
    pub common: Common,
}

impl<'a> Cluster<'a> {
    pub fn new(launch: &'a Launch<'a>, global: &'a Global, index: u64) -> Self {
        let (size, count) = (launch.blocks_per_cluster(), launch.threads_per_block().div_ceil(32));
        let start_block = |rank: usize| {
            let (mut warps, shared) = lock(&SPARE).pop().unwrap_or_default();
            warps.resize_with(warps.len().max(count as usize), Warp::default);
            for (number, warp) in warps[..count as usize].iter_mut().enumerate() {
                warp.reset(launch, index, 32 * rank + number);
            }
            (warps, Block::new(launch, shared))
        };
        let (warps, blocks) = (0..size).map(start_block).unzip();
        let common = Common {
            index,
            blocks,
            barrier: ClusterBarrier::default(),
            releases: HashMap::new(),
            completions: Vec::new(),
            in_flight: Vec::new(),
            slice: Slice::default(),
            retries: 0,
            agents: 32 * (size - 1) + count as usize,
            reach: vec![(u64::MAX, 0); launch.kernel.code.len()],
        };
        let blocks = index * size as u64..(index + 1) * size as u64;
        let turns = blocks.map(|block| launch.schedule.turns(block)).collect();
        Self { launch, global, warps, turns, choices: launch.schedule.choices(index), common }
    }

    pub fn is_finished(&self) -> bool {
        self.common.blocks.iter().all(|block| block.live == 0)
    }

    pub fn live_warps(&self) -> impl Iterator<Item = &Warp> {
        let blocks = self.common.blocks.iter().zip(&self.warps);
        blocks.flat_map(|(block, warps)| super::each(block.live).map(|number| &warps[number]))
    }

    pub fn run_slice(&mut self, counters: &mut Counters) -> Result<Slice> {
        self.wake_all();
        self.choices.choose_leader(self.warps.len());
        while !self.is_finished()
            && self.common.slice.cost < SLICE_COST
            && self.common.slice.polls < SLICE_POLLS
        {
            let size = self.warps.len();
            let first = self.choices.first_block(size);
            let mut candidates = (first..size).chain(0..first).map(|rank| (rank, self.ready(rank)));
            match candidates.find(|&(_, ready)| ready != 0) {
                Some((rank, ready)) => self.take_turn(rank, ready, counters)?,
                None => self.unblock()?,
            }
        }
        let slice = std::mem::take(&mut self.common.slice);
        if slice.polls > 0 {
            // A warp that spins never lets the cluster fall idle, and may be waiting for these.
            for signal in std::mem::take(&mut self.common.in_flight) {
                self.common.land(self.launch, signal)?;
            }
        }
        if slice.polls > 0 || slice.progressed {
            self.common.retries = 0;
        }
        Ok(slice)
    }

    /// The warps of a block that can run, once those whose sleep is over are woken.
    fn ready(&mut self, rank: usize) -> u32 {
        let (block, warps) = (&self.common.blocks[rank], &mut self.warps[rank]);
        for number in super::each(block.live) {
            warps[number].sleep.take_if(|sleep| sleep.phases != block.mbarriers.phases);
        }
        select(block.live, |number| warps[number].is_ready())
    }

    fn wake_all(&mut self) {
        self.warps.iter_mut().flatten().for_each(|warp| warp.sleep = None);
    }

    fn take_turn(&mut self, rank: usize, ready: u32, counters: &mut Counters) -> Result {
        let Self { launch, global, common, .. } = self;
        let (number, fuel) = self.turns[rank].next(ready);
        let warps = &mut self.warps[rank][..launch.threads_per_block().div_ceil(32) as usize];
        let warp = &mut warps[number];
        let mut executor = Executor { launch, global, common, counters, warp, pc: 0, fuel };
        executor.run()?;
        let (pc, has_exited) = (executor.pc, executor.warp.live == 0);
        if has_exited {
            executor.land_bulk_stores()?;
            common.blocks[rank].live &= !(1 << number);
            common.slice.progressed = true;
        }
        if has_exited || warps[number].wait == Some(Wait::Warpgroup) {
            warpgroup::meet(launch, common, counters, warps, number)?;
        }
        let block = &mut common.blocks[rank];
        block.barriers.release(launch.kernel, warps, block.live)?;
        if block.live == 0 {
            block.end(Site::new(warps[number].id, 0, pc), warps, &common.completions)?;
        }
        if common.barrier.is_open || matches!(warps[number].wait, Some(Wait::Cluster(_))) {
            self.release_cluster_barrier();
        }
        Ok(())
    }

    /// Gets the cluster moving when no warp is ready.
    fn unblock(&mut self) -> Result {
        let in_flight = &mut self.common.in_flight;
        if !in_flight.is_empty() {
            let signal = in_flight.swap_remove(self.choices.pick(in_flight.len()));
            return self.common.land(self.launch, signal);
        }
        // A failed test need not be part of a spin loop, and one that is may give up.
        if self.common.retries == RETRIES || self.live_warps().all(|warp| warp.sleep.is_none()) {
            return Err(self.deadlock());
        }
        self.common.retries += 1;
        self.wake_all();
        Ok(())
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        let mut spare = lock(&SPARE);
        let memories = self.common.blocks.drain(..).map(|block| block.shared);
        let room = MAX_SPARE - spare.len();
        spare.extend(self.warps.drain(..).zip(memories).take(room));
    }
}
