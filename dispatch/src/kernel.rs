//! One row of the dispatch table.

use core::fmt;

use crate::{Arch, DType, Gemm, Layout, PtxVersion};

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

/// A [`Kernel`]'s fields, as the generator writes them.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct KernelSpec {
    pub name: &'static str,
    /// Ends with a NUL, so that the driver reads it in place.
    pub ptx: &'static str,
    pub ptx_version: PtxVersion,
    pub arch: Arch,
    pub dtype: DType,
    pub output: DType,
    pub layout: Layout,
    pub tile: Tile,
    /// The warps of a block, along m and along n.
    pub warps: [u32; 2],
    pub stages: u32,
    pub order: TileOrder,
    pub shared_bytes: u32,
    /// The blocks that share an SM's registers. The PTX binds the assembler to this.
    pub blocks_per_sm: u32,
}

/// A baked kernel: its PTX, and what selection and launch need to know.
pub struct Kernel(pub(crate) KernelSpec);

impl Kernel {
    #[doc(hidden)]
    pub const fn from_spec(spec: KernelSpec) -> Self {
        Self(spec)
    }

    #[doc(hidden)]
    pub const fn spec(&self) -> &KernelSpec {
        &self.0
    }

    /// The name of its entry point, which is unique in its set.
    pub const fn name(&self) -> &'static str {
        self.0.name
    }

    /// The text of its module.
    pub const fn ptx(&self) -> &'static str {
        self.0.ptx.split_at(self.0.ptx.len().saturating_sub(1)).0
    }

    /// The PTX version that the module declares: the lowest that has all of its instructions.
    pub const fn ptx_version(&self) -> PtxVersion {
        self.0.ptx_version
    }

    /// The architecture that it was baked for.
    pub const fn arch(&self) -> Arch {
        self.0.arch
    }

    /// The type of A and B.
    pub const fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The type of C and D.
    pub const fn output(&self) -> DType {
        self.0.output
    }

    /// How A and B are stored.
    pub const fn layout(&self) -> Layout {
        self.0.layout
    }

    /// What one block computes in one step.
    pub const fn tile(&self) -> Tile {
        self.0.tile
    }

    /// The K steps that its shared memory holds.
    pub const fn stages(&self) -> u32 {
        self.0.stages
    }

    /// The order in which its blocks take tiles.
    pub const fn order(&self) -> TileOrder {
        self.0.order
    }

    /// The threads of one block.
    pub const fn threads(&self) -> u32 {
        self.0.warps[0] * self.0.warps[1] * 32
    }

    /// The shared memory of one block.
    pub const fn shared_bytes(&self) -> u32 {
        self.0.shared_bytes
    }

    /// A dense product of the types and layout that it takes.
    #[doc(hidden)]
    pub const fn product(&self, [m, n, k]: [usize; 3]) -> Gemm {
        Gemm::new(m, n, k, self.0.dtype, self.0.layout).with_output(self.0.output)
    }

    /// The tiles of D, along m and along n.
    pub(crate) const fn tiles(&self, gemm: &Gemm) -> [u64; 2] {
        let Tile { m, n, .. } = self.0.tile;
        [(gemm.m() as u64).div_ceil(m as u64), (gemm.n() as u64).div_ceil(n as u64)]
    }

    pub(crate) const fn blocks(&self, gemm: &Gemm) -> u64 {
        let [down, across] = self.tiles(gemm);
        down.saturating_mul(across)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}

/// The one parameter of a GEMM kernel. The generator reads its offsets from this definition.
///
/// Pitches are in elements. `c` is read only if `beta` is not 0, and may equal `d`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct GemmArgs {
    pub a: u64,
    pub b: u64,
    pub c: u64,
    pub d: u64,
    pub a_pitch: u32,
    pub b_pitch: u32,
    pub c_pitch: u32,
    pub d_pitch: u32,
    pub m: u32,
    pub n: u32,
    pub k: u32,
    pub alpha: f32,
    pub beta: f32,
    /// Makes the size a multiple of the alignment, so that every byte is initialised.
    pub padding: u32,
}
