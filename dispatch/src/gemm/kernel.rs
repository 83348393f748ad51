//! A baked GEMM kernel.

use super::args::MAPPED_OPERANDS;
use crate::compare::same_text;
use crate::gemm::config::{Form, GemmConfig, Tile, TileOrder};
use crate::gemm::problem::{Epilogue, Gemm, Workload};
use crate::table::{Code, baked_kernel};
use crate::types::{DType, Layout, Math, Scaling};

/// The rows and columns that one TMA copy moves, for each operand that has a tensor map.
type Boxes = [Option<[u32; 2]>; MAPPED_OPERANDS.len()];

/// A baked kernel: its code, and what selection and launch need to know.
pub struct Kernel {
    code: Code,
    config: GemmConfig,
    boxes: Boxes,
}

baked_kernel!(Kernel, Workload = Workload);

impl Kernel {
    /// # Safety
    ///
    /// If the code loads, it must touch only the operands of a product that the config describes.
    #[doc(hidden)]
    #[allow(unsafe_code, reason = "a plan trusts what it is given here")]
    pub const unsafe fn from_parts(code: Code, config: GemmConfig, boxes: Boxes) -> Self {
        Self { code, config, boxes }
    }

    /// One that can be ranked but has no code to load.
    #[doc(hidden)]
    pub const fn without_code(config: GemmConfig) -> Self {
        let code = Code {
            name: "",
            ptx: "\0",
            ptx_version: config.arch.oldest_ptx(),
            cubins: &[],
            arch: config.arch,
            threads: config.schedule.threads,
            shared_bytes: config.schedule.shared_bytes,
        };
        Self { code, config, boxes: [None; _] }
    }

    #[doc(hidden)]
    pub const fn config(&self) -> &GemmConfig {
        &self.config
    }

    #[doc(hidden)]
    pub const fn boxes(&self) -> Boxes {
        self.boxes
    }

    /// The name of the entry that declared it. In its own name, the arch follows that, and no later
    /// word starts as an arch does.
    pub(crate) const fn entry(&self) -> &'static str {
        let mut start = self.name().as_bytes();
        while let [before @ .., _] = start {
            if let [entry @ .., b'_', b's', b'm'] = start {
                return self.name().split_at(entry.len()).0;
            }
            start = before;
        }
        self.name()
    }

    #[doc(hidden)]
    pub const fn is_named(&self, name: &str) -> bool {
        same_text(self.name(), name)
    }

    /// A hash of all that was chosen for it: architecture, types, epilogue, shape, tile and every
    /// other knob. Unlike the name, it stays the same when entries are renamed or reordered.
    pub const fn id(&self) -> u64 {
        self.config.id()
    }

    /// The type of A and B.
    pub const fn dtype(&self) -> DType {
        self.config.signature.dtype
    }

    /// The type of C and D.
    pub const fn output(&self) -> DType {
        self.config.signature.output
    }

    /// How A and B are stored.
    pub const fn layout(&self) -> Layout {
        self.config.signature.layout
    }

    /// The precision that it gives up.
    pub const fn math(&self) -> Math {
        self.config.signature.math
    }

    /// The scales that it applies.
    pub const fn scaling(&self) -> Scaling {
        self.config.signature.scaling
    }

    /// What it applies before D is rounded.
    pub const fn epilogue(&self) -> Epilogue {
        self.config.signature.epilogue
    }

    /// Whether it writes the rows of D through a table.
    #[doc(hidden)]
    pub const fn has_indexed_rows(&self) -> bool {
        self.config.signature.indexed_rows
    }

    /// Whether it multiplies on tensor cores, and not with FMAs.
    #[doc(hidden)]
    pub const fn uses_tensor_cores(&self) -> bool {
        self.config.uses_tensor_cores()
    }

    /// How its warps work together.
    pub const fn form(&self) -> Form {
        self.config.schedule.form
    }

    /// What one block computes in one step.
    pub const fn tile(&self) -> Tile {
        self.config.schedule.tile
    }

    /// The blocks of a cluster, along m and along n.
    pub const fn cluster(&self) -> [u32; 2] {
        self.config.schedule.cluster
    }

    /// The K steps that it can have in flight.
    pub const fn stages(&self) -> u32 {
        self.config.schedule.stages
    }

    /// The order in which its blocks take tiles.
    pub const fn order(&self) -> TileOrder {
        self.config.order
    }

    /// Whether several of its blocks can share the sums of one tile.
    #[doc(hidden)]
    pub const fn can_split(&self) -> bool {
        self.config.schedule.splits
    }

    /// Whether it was baked for a declared shape, and takes no other.
    #[doc(hidden)]
    pub const fn is_specialised(&self) -> bool {
        self.config.shape.is_some()
    }

    /// A dense product of the types and layout that it takes.
    #[doc(hidden)]
    pub const fn product(&self, size: [usize; 3]) -> Gemm {
        self.config.signature.product(size)
    }

    /// The smallest product that it takes, other than an empty one.
    #[doc(hidden)]
    pub const fn smallest_product(&self) -> Gemm {
        match self.config.shape {
            Some(shape) => {
                let size = [shape.m[0] as usize, shape.n[0] as usize, shape.k[0] as usize];
                self.product(size).with_batch(shape.batch[0] as usize)
            }
            None => self.product([1; 3]),
        }
    }
}
