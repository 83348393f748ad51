//! How a transform's kernel loads.

use super::policy::Footprint;
use crate::hardware::Arch;

named_enum! {
    /// How a transform's inputs get from memory to registers.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum TransformAlgorithm {
        /// A block prefetches its tile into L2, and then loads an item at a time.
        Prefetch = "prefetch",
        /// Loads and stores of up to 16 bytes.
        Vector = "vector",
        /// `cp.async` into shared memory, from sm80 on.
        Async = "async",
        /// One bulk copy of each input into shared memory, from sm90 on.
        Bulk = "bulk",
        /// A warp to each row, for a closure that speaks of rows.
        Warp = "warp",
        /// A block to each row.
        Block = "block",
    }
}

/// How a transform's kernel goes through its items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loads {
    /// A block to a tile, an item at a time.
    Items,
    /// A block to a tile, in vectors.
    Vectors,
    /// A block to a tile, which it first copies to shared memory.
    Staged {
        /// Whether one thread copies each input whole.
        in_bulk: bool,
    },
    /// A pass over a row for each level of reductions.
    Rows {
        /// Whether several warps share a row.
        across_warps: bool,
    },
}

impl TransformAlgorithm {
    #[doc(hidden)]
    pub const fn loads(self) -> Loads {
        match self {
            Self::Prefetch => Loads::Items,
            Self::Vector => Loads::Vectors,
            Self::Async => Loads::Staged { in_bulk: false },
            Self::Bulk => Loads::Staged { in_bulk: true },
            Self::Warp => Loads::Rows { across_warps: false },
            Self::Block => Loads::Rows { across_warps: true },
        }
    }

    /// The oldest architecture that has its instructions.
    #[doc(hidden)]
    pub const fn oldest_arch(self) -> Arch {
        match self {
            Self::Prefetch | Self::Vector | Self::Warp | Self::Block => Arch::Sm75,
            Self::Async => Arch::Sm80,
            Self::Bulk => Arch::Sm90,
        }
    }

    /// Whether it is for the transforms that have rows, and no others.
    #[doc(hidden)]
    pub const fn is_for_rows(self) -> bool {
        matches!(self, Self::Warp | Self::Block)
    }

    /// Before sm90, registers hold enough bytes in flight. From there on shared memory must, except
    /// that on sm90 itself narrow inputs gain more from not being read twice.
    pub(crate) const fn preferred(arch: Arch, footprint: Footprint) -> Self {
        let is_narrow = footprint.inputs > 1 && footprint.widest_input <= 2;
        if footprint.has_rows {
            Self::Block
        } else if footprint.inputs == 0
            || !arch.is_at_least(if is_narrow { Arch::Sm100 } else { Arch::Sm90 })
        {
            Self::Vector
        } else {
            Self::Bulk
        }
    }
}
