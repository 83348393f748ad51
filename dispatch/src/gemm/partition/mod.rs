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

/// A way to share tiles among workers.
#[derive(Clone, Copy)]
pub(crate) enum Sharing {
    /// Each tile in up to this many parts.
    Parts(u64),
    /// Their steps over all workers, though none gets fewer than these.
    Stream { least_steps: u64 },
}

/// A product's tiles on one kernel and GPU, before they are shared among workers.
#[derive(Clone, Copy)]
pub(crate) struct Tiling<'a> {
    schedule: &'a Schedule,
    pub(crate) down: u64,
    pub(crate) across: u64,
    pub(crate) tiles: u64,
    /// Those that are likely to exist, which are fewer only if the rows are in groups.
    pub(crate) likely_tiles: u64,
    pub(crate) steps: u64,
    /// The workers that the GPU holds at once.
    pub(crate) wave: u32,
}

impl<'a> Tiling<'a> {
    /// Nothing, if there are more tiles than a grid has blocks.
    #[inline(always)]
    pub(crate) const fn new(
        schedule: &'a Schedule,
        problem: &Problem<'_>,
        wave: u32,
    ) -> Option<Self> {
        let tile = schedule.tile;
        let [cluster_m, cluster_n] = schedule.cluster;
        let height = tile.m * cluster_m;
        let (down, likely_down) = match problem.busy_groups {
            0 => {
                let down = (problem.m as u32).div_ceil(height) as u64;
                (down, down)
            }
            _ => down_in_groups(problem, height as u64),
        };
        let across = (problem.n as u32).div_ceil(tile.n * cluster_n) as u64;
        let tiles = (down * across).saturating_mul(problem.count);
        let steps = problem.depth.div_ceil(tile.k) as u64;
        if tiles.saturating_mul(schedule.cluster_size() as u64) > MAX_COUNT {
            return None;
        }
        let likely_tiles = likely_down * across * problem.count;
        Some(Self { schedule, down, across, tiles, likely_tiles, steps, wave })
    }

    /// The tiles that a last, partial wave would have.
    pub(crate) const fn tail(self) -> u64 {
        (self.tiles as u32 % self.wave) as u64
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
            workers: if persistent { min(self.tiles, self.wave as u64) } else { self.tiles } as u32,
            ..Partition::EMPTY
        }
    }

    /// With the last `tiles` tiles shared. Nothing, if the kernel cannot split, or has too few counters
    /// or bits for it.
    #[inline(never)]
    pub(crate) const fn share(&self, tiles: u64, sharing: Sharing) -> Option<Partition> {
        let (span, sharers) = match sharing {
            Sharing::Parts(most) => {
                let share = max(self.steps.div_ceil(most), 1);
                let parts = self.steps.div_ceil(share);
                (parts * share, tiles * parts)
            }
            Sharing::Stream { least_steps } => {
                (self.steps, min(tiles * self.steps / least_steps, self.wave as u64))
            }
        };
        if sharers <= tiles {
            return Some(self.whole());
        }
        let cluster_size = self.schedule.cluster_size() as u64;
        let counters = tiles * cluster_size * self.schedule.threads as u64 / 32;
        let whole_tiles = self.tiles - tiles;
        let share = (tiles * span).div_ceil(sharers);
        let workers = if self.schedule.form.facts().is_persistent {
            max(min(whole_tiles, self.wave as u64), sharers)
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

/// The most tiles along m that rows in groups can take, and the number that they likely do.
#[inline(never)]
const fn down_in_groups(problem: &Problem<'_>, height: u64) -> (u64, u64) {
    let Problem { m, busy_groups: busy, .. } = *problem;
    // At worst every group that has a row ends one row into a tile.
    let most = (m + min(problem.signature.group_count(), m) * (height - 1)) / height;
    // On average a group's last tile is half full.
    (most, min(max(busy, m / height + busy / 2), most))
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
