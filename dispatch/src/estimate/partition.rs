//! How a product's tiles and K steps are shared among workers: blocks, or clusters of them.
//!
//! The first tiles go whole to one worker each. The K steps of the others are laid end to end, and
//! cut into shares that differ by one step at most:
//!
//! ```text
//! tiles     |     0     |     1     |     2     |
//! stream-K  |   0    |   1    |   2    |   3    |     a share may span two tiles
//! split-K   |  0  |  1  |  2  |  3  |  4  |  5  |     or divide one
//! ```
//!
//! Each piece of a tile leaves its sums in the workspace, in slot `tile + sharer`. Whoever finishes
//! last adds up the pieces in order, so the result is the same on every run and nobody waits.

use crate::compare::min;

/// The workspace starts with counters of finished pieces, which are zero between launches.
///
/// Their place is the same for every kernel, so that no kernel's sums ever overwrite them.
pub const COUNTER_BYTES: u32 = 128 * 1024;
/// Tiles, blocks and shared steps are numbered in 31 bits, which leaves room to step past the end.
pub(crate) const MAX_COUNT: u64 = i32::MAX as u64;

/// Whether and how several blocks share the sums of one tile. Each choice has its own rounding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Split {
    /// Whichever the cost model ranks first.
    #[default]
    Auto,
    /// Split-K: each tile in up to this many parts. With 1, no workspace is needed.
    Parts(u32),
    /// Stream-K: full waves as whole tiles, and the K steps of the last wave evenly over all SMs.
    Stream,
}

/// The share of a product that each worker gets. A tile here is that of a whole cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Partition {
    /// The tiles of one product along m.
    pub down: u32,
    /// The tiles of one product along n.
    pub across: u32,
    /// The K steps of a tile: 0 if A and B are not to be read.
    pub steps: u32,
    /// The tiles, over the whole batch, that one worker computes alone.
    pub whole_tiles: u32,
    /// The tiles after those.
    pub shared_tiles: u32,
    /// The steps that a shared tile is counted as: `steps`, or for split-K a multiple of `share`.
    pub span: u32,
    /// The steps of each of the first shares. The later ones have one step fewer.
    pub share: u32,
    /// How many are first in that sense.
    pub long_shares: u32,
    /// The workers that have a share.
    pub sharers: u32,
    /// The workers that are launched.
    pub workers: u32,
}

impl Partition {
    pub(crate) const EMPTY: Self = Self {
        down: 0,
        across: 0,
        steps: 0,
        whole_tiles: 0,
        shared_tiles: 0,
        span: 1,
        share: 1,
        long_shares: 0,
        sharers: 0,
        workers: 0,
    };

    /// Its fields in order, to keep in a file.
    pub const fn to_array(self) -> [u32; 10] {
        let Self { down, across, steps, whole_tiles, shared_tiles, span, share, .. } = self;
        let Self { long_shares, sharers, workers, .. } = self;
        [down, across, steps, whole_tiles, shared_tiles, span, share, long_shares, sharers, workers]
    }

    /// The inverse of [`Self::to_array`].
    pub const fn from_array(fields: [u32; 10]) -> Self {
        let [down, across, steps, whole_tiles, shared_tiles, span, share, ..] = fields;
        let [.., long_shares, sharers, workers] = fields;
        Self {
            down,
            across,
            steps,
            whole_tiles,
            shared_tiles,
            span,
            share,
            long_shares,
            sharers,
            workers,
        }
    }

    /// Where a sharer starts among the shared steps. Past the last, that is their end.
    pub const fn start_of(&self, sharer: u32) -> u32 {
        let sharer = min(sharer as u64, self.sharers as u64) as u32;
        sharer * self.share - sharer.saturating_sub(self.long_shares)
    }

    /// The sharer that takes this one of the shared steps.
    pub const fn sharer_of(&self, step: u32) -> u32 {
        match step.checked_sub(self.long_shares * self.share) {
            None => step / self.share,
            Some(later) => self.long_shares + later / (self.share - 1),
        }
    }

    /// Whether each share lies within one tile, as in split-K.
    pub(crate) const fn divides_tiles(&self) -> bool {
        self.long_shares == self.sharers && self.span.is_multiple_of(self.share)
    }

    /// No tile is summed in more pieces than this.
    pub const fn pieces(&self) -> u32 {
        match self.shared_tiles {
            0 => 1,
            1 => self.sharers,
            _ if self.divides_tiles() => self.span / self.share,
            _ if self.long_shares == self.sharers => (self.span - 1).div_ceil(self.share) + 1,
            _ => (self.span - 1).div_ceil(self.share - 1) + 1,
        }
    }
}
