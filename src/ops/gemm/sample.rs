//! Which blocks of a launch the emulator runs, when all of them would take too long.

use std::collections::BTreeSet;
use std::ops::Range;

use tilebake::__private::Partition;
use tilebake::{Estimate, Kernel};
use tilebake_host::reference::gemm::{Case, HostGroups, Sample};

/// Beyond these, more tiles show nothing new.
const MOST_CHOSEN: u64 = 32;
/// What loading an element costs the emulator, in multiply-adds. Narrow tiles do little else.
const LOAD_WORK: usize = 16;
/// The work up to which a launch runs whole, about a second's worth, and that of a sample.
const WHOLE_WORK: u64 = 1 << 29;
const SAMPLE_WORK: u64 = 1 << 27;
/// The rows that a sample of a grouped product has.
pub const LAST_ROWS: usize = 3;

/// The multiply-adds and loads of a whole launch, counting those that a tile wastes outside D.
pub fn work(kernel: &Kernel, estimate: &Estimate) -> u64 {
    let assignment = Assignment::new(kernel, estimate);
    (assignment.tiles() * assignment.steps).saturating_mul(step_work(kernel))
}

/// The rows and columns of D that a cluster computes.
pub fn cluster_tile(kernel: &Kernel) -> [usize; 2] {
    let (tile, [down, across]) = (kernel.tile(), kernel.cluster());
    [(tile.m * down) as usize, (tile.n * across) as usize]
}

fn step_work(kernel: &Kernel) -> u64 {
    let [rows, columns] = cluster_tile(kernel);
    let columns = columns * kernel.epilogue().products() as usize;
    (rows * columns + LOAD_WORK * (rows + columns)) as u64 * u64::from(kernel.tile().k)
}

/// The blocks that finish the last tile, and if there is time, the first and some between.
/// Nothing, if the launch is small enough to run whole.
pub fn choose(kernel: &Kernel, estimate: &Estimate) -> Option<Sample> {
    if work(kernel, estimate) <= WHOLE_WORK {
        return None;
    }
    let assignment = Assignment::new(kernel, estimate);
    let partition = estimate.partition();
    let workers = assignment.choose(SAMPLE_WORK / step_work(kernel));
    let size = u64::from(kernel.config().schedule.cluster_size());
    let per_product = u64::from(partition.down) * u64::from(partition.across);
    let products =
        assignment.finished(&workers).into_iter().map(|tile| (tile / per_product) as usize);
    ((workers.len() as u64) < assignment.workers).then(|| Sample {
        blocks: workers.iter().flat_map(|worker| worker * size..(worker + 1) * size).collect(),
        tile: cluster_tile(kernel),
        products: products.collect(),
    })
}

/// The tiles of a grouped product's last rows. Nothing, if the case is small enough to run whole.
pub fn of_last_rows(kernel: &Kernel, case: &Case) -> Option<usize> {
    let [height, width] = cluster_tile(kernel);
    let runs = HostGroups::new(case.gemm, &case.division)?.runs;
    let down: usize = runs.iter().map(|(_, rows)| rows.len().div_ceil(height)).sum();
    let across = case.gemm.n().div_ceil(width);
    let steps = case.gemm.k().div_ceil(kernel.tile().k as usize).max(1);
    (((down * across * steps) as u64).saturating_mul(step_work(kernel)) > WHOLE_WORK)
        .then_some(across)
}

/// Who does what under a partition.
struct Assignment {
    persistent: bool,
    workers: u64,
    whole_tiles: u64,
    shared_tiles: u64,
    steps: u64,
    span: u64,
    partition: Partition,
}

impl Assignment {
    fn new(kernel: &Kernel, estimate: &Estimate) -> Self {
        let partition = estimate.partition();
        Self {
            persistent: kernel.form().facts().is_persistent,
            workers: partition.workers.into(),
            whole_tiles: partition.whole_tiles.into(),
            shared_tiles: partition.shared_tiles.into(),
            // Storing a tile is work too.
            steps: partition.steps.max(1).into(),
            span: partition.span.into(),
            partition,
        }
    }

    fn tiles(&self) -> u64 {
        self.whole_tiles + self.shared_tiles
    }

    fn first_sharer(&self) -> u64 {
        if self.persistent { 0 } else { self.whole_tiles }
    }

    /// The workers that a tile needs.
    fn workers_of(&self, tile: u64) -> Range<u64> {
        let Some(shared) = tile.checked_sub(self.whole_tiles) else {
            return tile % self.workers..tile % self.workers + 1;
        };
        let sharer =
            |step: u64| self.first_sharer() + u64::from(self.partition.sharer_of(step as u32));
        sharer(shared * self.span)..sharer((shared + 1) * self.span - 1) + 1
    }

    /// The whole tiles of a worker. One that is not persistent has at most one.
    fn whole_tiles_of(&self, worker: u64) -> impl Iterator<Item = u64> {
        (worker..self.whole_tiles).step_by(self.workers as usize)
    }

    /// A worker's share of the shared tiles, laid end to end.
    fn share_of(&self, worker: u64) -> Range<u64> {
        let Some(sharer) = worker.checked_sub(self.first_sharer()) else { return 0..0 };
        let step = |sharer: u64| u64::from(self.partition.start_of(sharer as u32));
        step(sharer)..step(sharer + 1)
    }

    fn steps_of(&self, worker: u64) -> u64 {
        let share = self.share_of(worker);
        self.whole_tiles_of(worker).count() as u64 * self.steps + (share.end - share.start)
    }

    fn choose(&self, most_steps: u64) -> BTreeSet<u64> {
        let last = self.tiles() - 1;
        // Reversing the bits of a count spreads each prefix of it evenly.
        let spread = (0..MOST_CHOSEN).map(|turn| turn.reverse_bits() >> (64 - MOST_CHOSEN.ilog2()));
        let mut workers: BTreeSet<_> = self.workers_of(last).collect();
        for tile in spread.map(|place| place * last / MOST_CHOSEN) {
            let more: BTreeSet<_> = workers.iter().copied().chain(self.workers_of(tile)).collect();
            if more.iter().map(|&worker| self.steps_of(worker)).sum::<u64>() > most_steps {
                break;
            }
            workers = more;
        }
        workers
    }

    /// The tiles that are written if these workers run, and no others.
    fn finished(&self, workers: &BTreeSet<u64>) -> BTreeSet<u64> {
        let touched = workers.iter().flat_map(|&worker| {
            let share = self.share_of(worker);
            let shared = share.start / self.span..share.end.div_ceil(self.span);
            self.whole_tiles_of(worker).chain(shared.map(|tile| self.whole_tiles + tile))
        });
        let is_finished = |&tile: &u64| self.workers_of(tile).all(|own| workers.contains(&own));
        touched.filter(is_finished).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Six whole tiles of three steps, and two that three sharers take two steps of each.
    fn stream(persistent: bool, workers: u64) -> Assignment {
        let partition = Partition {
            down: 1,
            across: 8,
            steps: 3,
            whole_tiles: 6,
            shared_tiles: 2,
            span: 3,
            share: 2,
            long_shares: 3,
            sharers: 3,
            workers: workers as u32,
        };
        Assignment {
            persistent,
            workers,
            whole_tiles: 6,
            shared_tiles: 2,
            steps: 3,
            span: 3,
            partition,
        }
    }

    fn finished(assignment: &Assignment, workers: &[u64]) -> Vec<u64> {
        assignment.finished(&workers.iter().copied().collect()).into_iter().collect()
    }

    #[test]
    fn a_shared_tile_is_finished_only_if_all_of_its_sharers_run() {
        assert_eq!(finished(&stream(true, 3), &[1]), [1, 4]);
        assert_eq!(finished(&stream(true, 3), &[1, 2]), [1, 2, 4, 5, 7]);
        assert_eq!(finished(&stream(false, 9), &[1, 6, 8]), [1]);
        assert_eq!(finished(&stream(false, 9), &[6, 7]), [6]);
    }

    #[test]
    fn the_last_tile_is_chosen_whatever_it_costs_and_the_first_comes_next() {
        assert_eq!(stream(false, 9).choose(0), [7, 8].into());
        assert_eq!(stream(false, 9).choose(7), [0, 7, 8].into());
        assert_eq!(stream(true, 3).choose(0), [1, 2].into());
    }
}
