//! Shares a grid's blocks among host threads, and watches for a launch that will never end.
//!
//! A worker normally runs one block to its end before it starts the next. A block that is only
//! polling memory is set aside instead, so blocks may wait for each other as long as they would
//! all fit on the real GPU at once.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, OnceLock};
use std::thread;

use super::Launch;
use super::block::Block;
use crate::schedule::BlockOrder;
use crate::{Counters, Fault, lock};

/// The cost of the instructions that a worker runs, with no progress anywhere in the launch,
/// before it gives up: a few seconds' worth. Progress is a warp that exits, or an instruction that
/// reaches a global address beyond any that it has reached before. Neither can go on forever.
const PATIENCE: u64 = 1 << 27;
/// The cost after which a launch has shown itself to be worth more host threads.
const WORTH_THREADS: u64 = 1 << 14;

static HOST_THREADS: LazyLock<u64> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, |count| count.get() as u64));

struct Grid<'a> {
    launch: &'a Launch<'a>,
    order: BlockOrder,
    /// How many more blocks the GPU could hold.
    vacancies: AtomicU64,
    started: AtomicU64,
    /// Goes up whenever any block makes progress.
    progress: AtomicU64,
    counters: Mutex<Counters>,
    fault: OnceLock<Fault>,
}

impl Launch<'_> {
    /// Runs the launch to its end, or to its first fault.
    pub fn run(&self) -> (Counters, Option<Fault>) {
        let all: u64 = self.grid.iter().map(|&extent| u64::from(extent)).product();
        let count =
            self.block_filter.map_or(all, |only| only.partition_point(|&index| index < all) as u64);
        let occupancy = self.gpu.occupancy(self.threads_per_block(), self.shared_bytes().into());
        let grid = &Grid {
            launch: self,
            order: self.schedule.block_order(count),
            vacancies: AtomicU64::new((occupancy.max(1) * self.gpu.multiprocessors).into()),
            started: AtomicU64::new(0),
            progress: AtomicU64::new(0),
            counters: Mutex::default(),
            fault: OnceLock::new(),
        };
        thread::scope(|scope| {
            grid.work(Some(&|| {
                let waiting = count.saturating_sub(grid.started.load(Relaxed));
                for _ in 0..waiting.min(*HOST_THREADS - 1) {
                    // A thread that the system refuses leaves its share to the others.
                    _ = thread::Builder::new().spawn_scoped(scope, || grid.work(None));
                }
            }));
        });
        (std::mem::take(&mut lock(&grid.counters)), grid.fault.get().cloned())
    }
}

impl<'a> Grid<'a> {
    fn start_block(&self) -> Option<Block<'a>> {
        self.vacancies.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1)).ok()?;
        let position = self.order.nth(self.started.fetch_add(1, Relaxed))?;
        let index = self.launch.block_filter.map_or(position, |only| only[position as usize]);
        Some(Block::new(self.launch, index))
    }

    fn work(&self, mut recruit: Option<&dyn Fn()>) {
        let mut counters = Counters::default();
        let mut set_aside = VecDeque::new();
        let mut current = None;
        let (mut total_cost, mut idle_cost, mut progress_seen) = (0, 0, 0);
        while self.fault.get().is_none()
            && let Some(mut block) =
                current.take().or_else(|| self.start_block()).or_else(|| set_aside.pop_front())
        {
            let outcome = block.run_slice(&mut counters).and_then(|slice| {
                let progress = self.progress.fetch_add(slice.progressed.into(), Relaxed);
                idle_cost = if progress == progress_seen { idle_cost + slice.cost } else { 0 };
                progress_seen = progress;
                let is_stuck = idle_cost > PATIENCE && !slice.progressed;
                if is_stuck { Err(block.why_endless(slice)) } else { Ok(slice) }
            });
            match outcome {
                Err(violation) => _ = self.fault.set(self.launch.report(block.index(), &violation)),
                Ok(slice) => {
                    total_cost += slice.cost;
                    if block.is_finished() {
                        counters.blocks += 1;
                        self.vacancies.fetch_add(1, Relaxed);
                    } else if slice.polls > 0 && !slice.progressed {
                        set_aside.push_back(block);
                    } else {
                        current = Some(block);
                    }
                }
            }
            if let Some(recruit) = recruit.take_if(|_| total_cost >= WORTH_THREADS) {
                recruit();
            }
        }
        lock(&self.counters).add(&counters);
    }
}
