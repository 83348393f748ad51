//! The forms of a GEMM kernel, and their properties as data.

use crate::hardware::Arch;

named_enum! {
    /// How a block's warps work together.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Form {
        /// Every warp both copies into a ring of stages and multiplies, with `mma.sync` or with FMAs.
        Multistage = "multistage",
        /// For few rows or few columns: warps share K, and load straight into their `mma` operands.
        Skinny = "skinny",
        /// Hopper: a producer feeds warpgroups that share the rows of each tile.
        Cooperative = "cooperative",
        /// Hopper: a producer feeds two warpgroups in turn, so that one stores while the other multiplies.
        PingPong = "pingpong",
        /// Hopper: as `Cooperative`, but the warpgroups share the columns of each tile. Its rows lie on
        /// the flexible side of `wgmma`, so they can be any multiple of 16.
        Swapped = "swapped",
    }
}

/// The main loops that the generator can write. Several forms may share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Pipeline {
    Multistage,
    Skinny,
    Sm90,
}

/// How the factors reach the multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loader {
    /// Every thread copies into a ring in shared memory.
    Threads,
    /// Each lane loads its own operands, with no ring.
    Direct,
    /// A producer fills a ring through tensor maps.
    Tma,
}

/// Who issues a multiply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Multiplier {
    /// A warp, with `mma.sync` or FMAs on registers.
    Warp,
    /// Four warps together, with `wgmma` on shared memory.
    Warpgroup,
}

/// All that code outside a form's own folder may know of it.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct FormFacts {
    /// Whether kernels' names have the form's, which those of a GPU's usual form leave out.
    pub is_in_names: bool,
    pub pipeline: Pipeline,
    pub loader: Loader,
    pub multiplier: Multiplier,
    /// Whether a block stays on its SM for tile after tile.
    pub is_persistent: bool,
    pub has_clusters: bool,
    /// Whether the multiplies take B on their side of 64 lines, and A on the flexible side.
    pub swaps_factors: bool,
    /// Whether two warpgroups take tiles in turn.
    pub takes_turns: bool,
    /// The one architecture that has its instructions, if not all do.
    pub only_on: Option<Arch>,
}

impl FormFacts {
    /// Whether its kernels take tensor maps.
    pub const fn uses_tma(self) -> bool {
        matches!(self.loader, Loader::Tma)
    }

    /// Whether it multiplies with `wgmma`.
    pub const fn uses_wgmma(self) -> bool {
        matches!(self.multiplier, Multiplier::Warpgroup)
    }
}

impl Form {
    #[doc(hidden)]
    #[inline(always)]
    pub const fn facts(self) -> FormFacts {
        const MULTISTAGE: FormFacts = FormFacts {
            is_in_names: false,
            pipeline: Pipeline::Multistage,
            loader: Loader::Threads,
            multiplier: Multiplier::Warp,
            is_persistent: false,
            has_clusters: false,
            swaps_factors: false,
            takes_turns: false,
            only_on: None,
        };
        const COOPERATIVE: FormFacts = FormFacts {
            pipeline: Pipeline::Sm90,
            loader: Loader::Tma,
            multiplier: Multiplier::Warpgroup,
            is_persistent: true,
            has_clusters: true,
            only_on: Some(Arch::Sm90a),
            ..MULTISTAGE
        };
        match self {
            Self::Multistage => MULTISTAGE,
            Self::Skinny => FormFacts {
                is_in_names: true,
                pipeline: Pipeline::Skinny,
                loader: Loader::Direct,
                ..MULTISTAGE
            },
            Self::Cooperative => COOPERATIVE,
            Self::PingPong => FormFacts { is_in_names: true, takes_turns: true, ..COOPERATIVE },
            Self::Swapped => FormFacts { is_in_names: true, swaps_factors: true, ..COOPERATIVE },
        }
    }
}
