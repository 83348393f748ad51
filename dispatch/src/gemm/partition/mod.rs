//! Making the [`Partition`]s of a product.

mod divisor;

pub use self::divisor::{Divisor, Divisors, Grid};
use super::{GemmConfig, Problem, Schedule};
use crate::compare::{max, min};
use crate::estimate::{COUNTER_BYTES, MAX_COUNT, Partition};

/// The sums that a lane asks for before it waits for the first, as it adds up the pieces of a tile.
pub const SUMS_IN_FLIGHT: usize = 16;
/// Small tiles take several pieces to come to that, but no more than this.
pub const MOST_PIECES_IN_FLIGHT: usize = 8;

/// A product's tiles on one kernel and GPU, before they are shared among workers.
#[derive(Clone, Copy)]
pub(crate) struct Tiling<'a> {
    schedule: &'a Schedule,
    pub(crate) down: u64,
    pub(crate) across: u64,
    pub(crate) tiles: u64,
    pub(crate) steps: u64,
    /// The workers that the GPU holds at once.
    pub(crate) wave: u64,
}

impl<'a> Tiling<'a> {
    /// Nothing, if there are more tiles than a grid has blocks.
    #[inline(always)]
    pub(crate) const fn new(
        schedule: &'a Schedule,
        problem: &Problem<'_>,
        wave: u64,
    ) -> Option<Self> {
        let tile = schedule.tile;
        let [cluster_m, cluster_n] = schedule.cluster;
        let down = (problem.m as u32).div_ceil(tile.m * cluster_m) as u64;
        let across = (problem.n as u32).div_ceil(tile.n * cluster_n) as u64;
        let tiles = (down * across).saturating_mul(problem.count);
        let steps = if problem.multiplies { (problem.k as u32).div_ceil(tile.k) as u64 } else { 0 };
        if tiles.saturating_mul(schedule.cluster_size() as u64) > MAX_COUNT {
            return None;
        }
        Some(Self { schedule, down, across, tiles, steps, wave })
    }

    /// The tiles that a last, partial wave would have.
    pub(crate) const fn tail(self) -> u64 {
        self.tiles % self.wave
    }

    /// Whether a partition from elsewhere is one of these tiles and steps, and safe to compute with.
    pub(crate) const fn is_covered_by(self, partition: &Partition) -> bool {
        let Partition { down, across, steps, whole_tiles, shared_tiles, share, .. } = *partition;
        let has_short_shares = partition.long_shares != partition.sharers;
        (down as u64 == self.down && across as u64 == self.across && steps as u64 == self.steps)
            && whole_tiles as u64 + shared_tiles as u64 == self.tiles
            && (shared_tiles == 0 || partition.sharers > shared_tiles)
            && (partition.span > 0 && share > has_short_shares as u32)
    }

    pub(crate) const fn whole(self) -> Partition {
        let persistent = self.schedule.form.facts().is_persistent;
        Partition {
            down: self.down as u32,
            across: self.across as u32,
            steps: self.steps as u32,
            whole_tiles: self.tiles as u32,
            workers: if persistent { min(self.tiles, self.wave) } else { self.tiles } as u32,
            ..Partition::EMPTY
        }
    }

    /// Each of the last `tiles` tiles in up to `parts` parts.
    #[inline(always)]
    pub(crate) const fn split(self, tiles: u64, parts: u64) -> Option<Partition> {
        let share = max(self.steps.div_ceil(parts), 1);
        let parts = self.steps.div_ceil(share);
        self.shared(tiles, parts * share, tiles * parts)
    }

    /// The steps of the last wave over all workers, though none gets fewer than `least`.
    pub(crate) const fn stream(self, least: u64) -> Option<Partition> {
        self.shared(self.tail(), self.steps, min(self.tail() * self.steps / least, self.wave))
    }

    /// Nothing, if the kernel cannot split, or has too few counters or bits for it.
    #[inline(always)]
    const fn shared(self, tiles: u64, span: u64, sharers: u64) -> Option<Partition> {
        if sharers <= tiles {
            return Some(self.whole());
        }
        let cluster_size = self.schedule.cluster_size() as u64;
        let counters = tiles * cluster_size * self.schedule.threads as u64 / 32;
        let whole_tiles = self.tiles - tiles;
        let share = (tiles * span).div_ceil(sharers);
        let workers = if self.schedule.form.facts().is_persistent {
            max(min(whole_tiles, self.wave), sharers)
        } else {
            whole_tiles + sharers
        };
        if !self.schedule.splits
            || counters > COUNTER_BYTES as u64 / 4
            || sharers * share > MAX_COUNT
            || workers * cluster_size > MAX_COUNT
        {
            return None;
        }
        Some(Partition {
            whole_tiles: whole_tiles as u32,
            shared_tiles: tiles as u32,
            span: span as u32,
            share: share as u32,
            long_shares: (tiles * span - sharers * (share - 1)) as u32,
            sharers: sharers as u32,
            workers: workers as u32,
            ..self.whole()
        })
    }
}

impl Partition {
    pub(crate) const fn workspace_bytes(&self, config: &GemmConfig) -> u64 {
        match self.shared_tiles {
            0 => 0,
            tiles => workspace_bytes(config, tiles as u64 + self.sharers as u64 - 1),
        }
    }
}

/// The counters, and `slots` tiles of sums.
pub(crate) const fn workspace_bytes(config: &GemmConfig, slots: u64) -> u64 {
    COUNTER_BYTES as u64 + slots * slot_bytes(config)
}

/// The tiles of sums that a workspace of this size holds.
pub(crate) const fn slots_in(config: &GemmConfig, bytes: u64) -> u64 {
    bytes.saturating_sub(COUNTER_BYTES as u64) / slot_bytes(config)
}

const fn slot_bytes(config: &GemmConfig) -> u64 {
    let schedule = &config.schedule;
    let sums = (schedule.tile.m * schedule.tile.n * schedule.cluster_size()) as u64;
    sums * config.signature.sum_bytes() as u64
}
