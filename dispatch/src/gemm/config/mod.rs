//! The choices that make one kernel differ from another.

mod form;
mod identity;

use core::fmt;

pub use self::form::{Form, FormFacts, Loader, Multiplier, Pipeline};
use super::{Shape, Signature};
use crate::hardware::{Arch, Device};

/// The part of a product that one block computes in one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    /// Rows of D.
    pub m: u32,
    /// Columns of D.
    pub n: u32,
    /// Terms of each sum.
    pub k: u32,
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.m, self.n, self.k)
    }
}

/// The order in which blocks take the tiles of D. Blocks that run together share operands in L2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TileOrder {
    /// Along each row of tiles in turn.
    Rows,
    /// Down each column of tiles in turn.
    Columns,
    /// Column by column through a band of this many rows of tiles, then through the next band.
    Grouped(u32),
    /// As `Grouped`, but every other band runs backwards, starting on the part of B still in L2.
    Serpentine(u32),
}

/// How a block's work is divided, and what that takes from an SM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Schedule {
    pub form: Form,
    pub tile: Tile,
    /// The warps that share a tile, along m and along n.
    pub warps: [u32; 2],
    /// The blocks of a cluster, along m and along n.
    pub cluster: [u32; 2],
    pub stages: u32,
    /// Whether blocks can share the sums of a tile, through a workspace.
    pub splits: bool,
    pub threads: u32,
    pub shared_bytes: u32,
    /// The blocks that share an SM's registers. The PTX binds the assembler to this.
    pub blocks_per_sm: u32,
}

impl Schedule {
    /// The blocks in a cluster.
    pub const fn cluster_size(&self) -> u32 {
        self.cluster[0] * self.cluster[1]
    }

    /// The warps that share a tile.
    pub const fn tile_warps(&self) -> u32 {
        self.warps[0] * self.warps[1]
    }

    /// The rows and columns of D that one warp sums.
    pub const fn warp_tile(&self) -> [u32; 2] {
        [self.tile.m / self.warps[0], self.tile.n / self.warps[1]]
    }
}

/// Everything but a name that decides a kernel's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct GemmConfig {
    pub arch: Arch,
    pub signature: Signature,
    pub schedule: Schedule,
    pub order: TileOrder,
    /// A general kernel has none.
    pub shape: Option<Shape>,
}

impl GemmConfig {
    /// For a form that uses TMA, whether that leaves out the rows past the end of A, where it would
    /// fill them with zeros.
    ///
    /// Not if blocks share A: only their copies for each other keep those of a cluster in step.
    pub const fn trims_a(&self) -> bool {
        let Schedule { tile, cluster: [down, across], .. } = self.schedule;
        let is_whole = matches!(self.shape, Some(Shape { m, .. }) if m[0] == m[1] && m[0].is_multiple_of(tile.m * down));
        across == 1 && !self.signature.layout.transposes_a() && !is_whole
    }

    /// See [`Signature::uses_tensor_cores`].
    pub const fn uses_tensor_cores(&self) -> bool {
        self.signature.uses_tensor_cores(self.arch)
    }
}

/// What decides the kernels that an architecture gets for one shape.
#[derive(Clone, Copy, Debug)]
pub struct Coverage {
    /// The GPU that stands for the architecture in the cost model.
    pub device: Device,
    /// The most kernels that one shape gets.
    pub most_kernels: usize,
}

impl Coverage {
    /// That of an architecture.
    pub const fn of(arch: Arch) -> Self {
        let (device, most_kernels) = match arch {
            Arch::Sm75 => (Device::T4, 5),
            Arch::Sm80 => (Device::A100, 5),
            Arch::Sm86 => (Device::RTX3090, 5),
            Arch::Sm87 => (Device::ORIN, 5),
            Arch::Sm89 => (Device::L4, 5),
            // Hopper has sm90a's kernels. These are for later GPUs that the manifest has not named.
            Arch::Sm90 => (Device::B200, 2),
            // Hopper's tiles come in finer steps, and each suits fewer sizes.
            Arch::Sm90a => (Device::H100, 8),
            Arch::Sm100 => (Device::B200, 5),
            Arch::Sm120 => (Device::RTX5090, 5),
            Arch::Sm121 => (Device::SPARK, 5),
        };
        Self { device, most_kernels }
    }
}
