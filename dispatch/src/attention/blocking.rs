//! How a kernel divides an attention among its blocks.
//!
//! A block takes one head of K and V of one sequence, and a tile of *rows*. A row is one query head of
//! one token, and the heads of a group lie together, so that they share each load of K and V:
//!
//! ```text
//! row     0  1  2  3  4  5  6  7  8 ..
//! token   0  0  0  1  1  1  2  2  2        for a group of 3
//! ```

use super::{Attention, Variant};

named_enum! {
    /// How an attention's work is divided among warps.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum AttentionAlgorithm {
        /// For few queries. Warps and blocks share the keys, and merge their results in the same launch.
        Decode = "decode",
        /// For prompts. Each warp has its own queries, and multiplies by `mma.sync`.
        Prefill = "prefill",
        /// For prompts on Hopper. TMA loads K and V, and two warpgroups multiply by `wgmma` in turn.
        Wgmma = "wgmma",
    }
}

/// An algorithm with its sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocking {
    /// Its main loop.
    pub algorithm: AttentionAlgorithm,
    /// Of a block's tile.
    pub rows: u32,
    /// Of one step of the main loop.
    pub keys: u32,
    /// Those that multiply.
    pub warps: u32,
    /// Each holds one step's K or its V.
    pub stages: u32,
}

impl Blocking {
    /// A part of fewer steps would spend more on its merge than it saves.
    pub const LEAST_STEPS: u32 = 2;

    /// Whether several blocks can share the keys of one tile.
    pub const fn splits(&self) -> bool {
        matches!(self.algorithm, AttentionAlgorithm::Decode)
    }

    /// The warps that have different rows. The rest have the same rows, and other keys.
    pub const fn row_warps(&self) -> u32 {
        if self.splits() { self.rows / 16 } else { self.warps }
    }

    /// What a part leaves in the workspace for one row: its sums, its maximum and its denominator.
    pub const fn piece_row_bytes(variant: &Variant) -> u32 {
        (variant.head_dim + 4) * size_of::<f32>() as u32
    }

    /// The tiles of each sequence, for each head of K, if all have equally many queries.
    pub const fn tiles_per_sequence(&self, attention: &Attention) -> u64 {
        let rows = attention.mean_queries() as u64 * attention.variant().group() as u64;
        rows.div_ceil(self.rows as u64)
    }

    /// Room for the tiles of all sequences, however the tokens are shared among them.
    ///
    /// Sequence s starts at slot s + (its first token's first row) / `rows`, so a block finds its
    /// sequence by a search of `query_starts` alone. A slot that no tile needs ends at once.
    pub const fn slots(&self, attention: &Attention) -> u64 {
        let rows = attention.tokens() as u64 * attention.variant().group() as u64;
        rows / self.rows as u64 + attention.sequences() as u64
    }

    /// The keys that one copy of TMA moves, unless the pages are such that it cannot be used.
    pub const fn box_keys(&self, variant: &Variant) -> Option<u32> {
        let keys = match variant.page_size {
            Some(page) if !page.is_multiple_of(self.keys) => 1 << page.trailing_zeros(),
            Some(_) | None => self.keys,
        };
        // A copy has to start with the swizzle's pattern, which is 8 rows long.
        if matches!(self.algorithm, AttentionAlgorithm::Wgmma) && keys >= 8 {
            Some(keys)
        } else {
            None
        }
    }
}
