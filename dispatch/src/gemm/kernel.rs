//! A baked GEMM kernel.

use super::{
    Epilogue, Form, Gemm, GemmConfig, MAPPED_OPERANDS, Profile, Schedule, Tile, TileOrder, Workload,
};
use crate::compare::same_text;
use crate::estimate::Constants;
use crate::table::{Code, baked_kernel};
use crate::types::{DType, Layout, Math, Scaling, Weights};

/// The rows and columns that one TMA copy moves, for each operand that has a tensor map.
type Boxes = [Option<[u32; 2]>; MAPPED_OPERANDS.len()];

/// A baked kernel: its code, and what selection and launch need to know.
pub struct Kernel {
    code: Code,
    pub(crate) profile: Profile,
    /// The [`kind`](super::Signature::kind) of its signature.
    pub(crate) kind: u64,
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
        Self::new(code, config, boxes)
    }

    /// One that can be ranked but has no code to load.
    #[doc(hidden)]
    pub const fn without_code(config: GemmConfig) -> Self {
        let Schedule { threads, shared_bytes, .. } = config.schedule;
        let code = Code { threads, shared_bytes, ..Code::empty(config.arch) };
        Self::new(code, config, [None; _])
    }

    const fn new(code: Code, config: GemmConfig, boxes: Boxes) -> Self {
        let profile = Profile::new(config, &Constants::CURRENT);
        Self { code, profile, kind: config.signature.kind(), boxes }
    }

    #[doc(hidden)]
    pub const fn config(&self) -> &GemmConfig {
        &self.profile.config
    }

    getters! {
        #[doc(hidden)]
        fn boxes -> Boxes = boxes;
        /// The type of A, and of B unless that is quantised.
        fn dtype -> DType = profile.config.signature.dtype;
        /// The format of B, if it is quantised.
        fn weights -> Option<Weights> = profile.config.signature.weights;
        /// The type of C and D.
        fn output -> DType = profile.config.signature.output;
        /// How A and B are stored.
        fn layout -> Layout = profile.config.signature.layout;
        /// The precision that it gives up.
        fn math -> Math = profile.config.signature.math;
        /// The scales that it applies.
        fn scaling -> Scaling = profile.config.signature.scaling;
        /// What it applies before D is rounded.
        fn epilogue -> Epilogue = profile.config.signature.epilogue;
        /// Whether it writes the rows of D through a table.
        #[doc(hidden)]
        fn has_indexed_rows -> bool = profile.config.signature.indexed_rows;
        /// How its warps work together.
        fn form -> Form = profile.config.schedule.form;
        /// What one block computes in one step.
        fn tile -> Tile = profile.config.schedule.tile;
        /// The blocks of a cluster, along m and along n.
        fn cluster -> [u32; 2] = profile.config.schedule.cluster;
        /// The K steps that it can have in flight.
        fn stages -> u32 = profile.config.schedule.stages;
        /// The order in which its blocks take tiles.
        fn order -> TileOrder = profile.config.order;
        /// Whether several of its blocks can share the sums of one tile.
        #[doc(hidden)]
        fn can_split -> bool = profile.config.schedule.splits;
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
        self.config().id()
    }

    /// Whether it multiplies on tensor cores, and not with FMAs.
    #[doc(hidden)]
    pub const fn uses_tensor_cores(&self) -> bool {
        self.config().uses_tensor_cores()
    }

    /// Whether it was baked for a declared shape, and takes no other.
    #[doc(hidden)]
    pub const fn is_specialised(&self) -> bool {
        self.config().shape.is_some()
    }

    /// A dense product of the types and layout that it takes.
    #[doc(hidden)]
    pub const fn product(&self, size: [usize; 3]) -> Gemm {
        self.config().signature.product(size)
    }

    /// The smallest product that it takes, other than an empty one.
    #[doc(hidden)]
    pub const fn smallest_product(&self) -> Gemm {
        let block = self.config().signature.block();
        match self.config().shape {
            Some(shape) => {
                let k = (shape.k[0] as usize).next_multiple_of(block);
                let size = [shape.m[0] as usize, shape.n[0] as usize, k];
                self.product(size).with_batch(shape.batch[0] as usize)
            }
            None => self.product([1, 1, block]),
        }
    }
}
