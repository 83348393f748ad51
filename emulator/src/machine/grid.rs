//! Shares a grid's clusters among host threads, and watches for a launch that will never end.
//!
//! A worker normally runs one cluster to its end before it starts the next. A cluster that is only
//! polling memory is set aside instead, so blocks may wait for each other as long as they would
//! all fit on the real GPU at once.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, OnceLock};
use std::thread;

use super::Launch;
use super::cluster::Cluster;
use super::global::Global;
use crate::program::coordinates;
use crate::schedule::BlockOrder;
use crate::usage::Usage;
use crate::{Counters, Fault, lock};

/// The cost of the instructions that a worker runs, with no progress anywhere in the launch,
/// before it gives up: a few seconds' worth. Progress is a warp that exits, or an instruction that
/// reaches a global byte that is new to the launch or beyond any that it has reached before. None of
/// them can go on forever.
const PATIENCE: u64 = 1 << 27;
/// The cost after which a launch has shown itself to be worth more host threads.
const WORTH_THREADS: u64 = 1 << 14;

static HOST_THREADS: LazyLock<u64> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, |count| count.get() as u64));

struct Grid<'a> {
    launch: &'a Launch<'a>,
    global: &'a Global,
    /// The only clusters to run.
    only: Option<Vec<u64>>,
    count: u64,
    order: BlockOrder,
    /// How many more clusters the GPU could hold.
    vacancies: AtomicU64,
    started: AtomicU64,
    /// Goes up whenever any block makes progress.
    progress: AtomicU64,
    counters: Mutex<Counters>,
    fault: OnceLock<Fault>,
}

/// What became of a launch.
pub(crate) struct Outcome {
    pub counters: Counters,
    pub fault: Option<Fault>,
    pub usage: Usage,
    /// Whether its prerequisites are over by the time that a dependent launch can start.
    pub waits_first: bool,
}

impl Launch<'_> {
    /// The clusters of those of these blocks that are in the grid, in ascending order.
    fn clusters_of(&self, blocks: &[u64], grid_blocks: u64) -> Vec<u64> {
        let extent = self.cluster.unwrap_or([1; 3]);
        let cluster_of = |&block: &u64| {
            let axes = coordinates(block, self.grid).into_iter().zip(self.grid).zip(extent);
            axes.rfold(0, |index, ((at, grid), extent)| {
                index * u64::from(grid / extent) + at / u64::from(extent)
            })
        };
        let mut clusters: Vec<_> =
            blocks.iter().filter(|&&block| block < grid_blocks).map(cluster_of).collect();
        clusters.sort_unstable();
        clusters.dedup();
        clusters
    }

    /// Runs the launch to its end, or to its first fault.
    pub fn run(&self) -> Outcome {
        let blocks: u64 = self.grid.iter().map(|&extent| u64::from(extent)).product();
        let only = self.block_filter.map(|only| self.clusters_of(only, blocks));
        let count = only
            .as_ref()
            .map_or(blocks / self.blocks_per_cluster() as u64, |only| only.len() as u64);
        let global = Global::default();
        let grid = &Grid {
            launch: self,
            global: &global,
            only,
            count,
            order: self.schedule.block_order(count),
            vacancies: AtomicU64::new(self.resident_clusters.into()),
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
        let (counters, fault) =
            (std::mem::take(&mut *lock(&grid.counters)), grid.fault.get().cloned());
        let usage = global.ledger.into_usage(format!("kernel `{}`", self.kernel.name));
        Outcome { counters, fault, usage, waits_first: global.waits_first.into_inner() }
    }
}

impl<'a> Grid<'a> {
    fn start_cluster(&self) -> Option<Cluster<'a>> {
        self.vacancies.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1)).ok()?;
        let position = self.order.nth(self.started.fetch_add(1, Relaxed))?;
        let index = self.only.as_ref().map_or(position, |only| only[position as usize]);
        Some(Cluster::new(self.launch, self.global, index))
    }

    /// Says which blocks are not running, for the report on one that polls in vain.
    fn absent_blocks(&self) -> String {
        let size = self.launch.blocks_per_cluster() as u64;
        match self.count.saturating_sub(self.started.load(Relaxed)) * size {
            0 if self.only.is_some() => {
                "; the block filter may have left out the writer".to_owned()
            }
            0 => String::new(),
            blocks => {
                let resident = u64::from(self.launch.resident_clusters) * size;
                format!(
                    "; {blocks} blocks cannot start, since only {resident} are resident at once"
                )
            }
        }
    }

    fn work(&self, mut recruit: Option<&dyn Fn()>) {
        let mut counters = Counters::default();
        let mut set_aside = VecDeque::new();
        let mut current = None;
        let (mut total_cost, mut idle_cost, mut progress_seen) = (0, 0, 0);
        while self.fault.get().is_none()
            && let Some(mut cluster) =
                current.take().or_else(|| self.start_cluster()).or_else(|| set_aside.pop_front())
        {
            let outcome = cluster.run_slice(&mut counters).and_then(|slice| {
                let progress = self.progress.fetch_add(slice.progressed.into(), Relaxed);
                idle_cost = if progress == progress_seen { idle_cost + slice.cost } else { 0 };
                progress_seen = progress;
                let is_stuck = idle_cost > PATIENCE && !slice.progressed && !cluster.is_finished();
                if is_stuck {
                    Err(cluster.why_endless(slice, &self.absent_blocks()))
                } else {
                    Ok(slice)
                }
            });
            match outcome {
                Err(violation) => {
                    _ = self.fault.set(self.launch.report(cluster.common.index, &violation))
                }
                Ok(slice) => {
                    total_cost += slice.cost;
                    if cluster.is_finished() {
                        counters.blocks += self.launch.blocks_per_cluster() as u64;
                        self.vacancies.fetch_add(1, Relaxed);
                    } else if slice.polls > 0 && !slice.progressed {
                        set_aside.push_back(cluster);
                    } else {
                        current = Some(cluster);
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
