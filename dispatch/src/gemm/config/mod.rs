//! The choices that make one kernel differ from another.

mod form;
mod identity;

use core::fmt;

pub use self::form::{Form, FormFacts, Loader, Multiplier, Pipeline};
use crate::gemm::problem::{Epilogue, Gemm};
use crate::hardware::Arch;
use crate::types::{DType, Format, Layout, Math, Operand, Scaling};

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

/// The sizes that a specialised kernel takes. Each range includes both of its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Shape {
    pub m: [u32; 2],
    pub n: [u32; 2],
    pub k: [u32; 2],
    /// The number of products.
    pub batch: [u32; 2],
}

impl Shape {
    /// That of the transposed product.
    pub const fn mirrored(self) -> Self {
        Self { m: self.n, n: self.m, ..self }
    }
}

pub(crate) const fn within([least, most]: [u32; 2], size: u64) -> bool {
    least as u64 <= size && size <= most as u64
}

/// What a kernel multiplies, and how exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Signature {
    pub dtype: DType,
    pub output: DType,
    pub layout: Layout,
    pub math: Math,
    pub scaling: Scaling,
    pub epilogue: Epilogue,
    pub indexed_rows: bool,
}

impl Signature {
    /// With the usual output, and nothing else.
    pub const fn plain(dtype: DType, layout: Layout) -> Self {
        Self {
            dtype,
            output: dtype.outputs()[0],
            layout,
            math: Math::Full,
            scaling: Scaling::None,
            epilogue: Epilogue::NONE,
            indexed_rows: false,
        }
    }

    /// A dense product that has these sizes as the kernel sees it. It is row-major, unless the
    /// epilogue was declared for column-major ones.
    pub const fn product(self, [m, n, k]: [usize; 3]) -> Gemm {
        let gemm = Gemm::new(m, n, k, self.dtype, self.layout).with_output(self.output);
        let mut gemm =
            gemm.with_math(self.math).with_scaling(self.scaling).with_epilogue(self.epilogue);
        gemm.outline.indexed_rows = self.indexed_rows;
        if matches!(self.epilogue.spec().column_major, Some(true)) { gemm.mirrored() } else { gemm }
    }

    /// How an operand's values are stored.
    pub const fn format(self, operand: Operand) -> Format {
        Format::of(operand, self.dtype, self.output)
    }

    /// How many matrices A multiplies.
    pub const fn products(self) -> u32 {
        self.epilogue.products()
    }

    /// The bytes of the sums behind one element of D, in registers and in the workspace.
    pub const fn sum_bytes(self) -> u32 {
        self.products() * self.dtype.sum_type().bytes() as u32
    }

    /// Whether kernels for `arch` multiply it on tensor cores, and not with FMAs.
    pub const fn uses_tensor_cores(self, arch: Arch) -> bool {
        match self.dtype {
            DType::F32 => matches!(self.math, Math::Tf32),
            DType::F64 => arch.has_f64_tensor_cores(),
            _ => true,
        }
    }

    /// Whether the tensor cores' sums go to a second accumulator after each K step.
    pub const fn promotes(self) -> bool {
        self.dtype.is_fp8() && matches!(self.math, Math::Full)
    }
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
    /// See [`Signature::uses_tensor_cores`].
    pub const fn uses_tensor_cores(&self) -> bool {
        self.signature.uses_tensor_cores(self.arch)
    }
}
