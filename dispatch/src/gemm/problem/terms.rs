//! The terms on which a product is to be run, which steer selection.

use super::Gemm;
use crate::estimate::Split;
use crate::types::Math;

impl Gemm {
    /// Allows kernels that give up this much precision.
    pub const fn with_math(mut self, math: Math) -> Self {
        (self.outline.signature.math, self.math_required) = (math, false);
        self
    }

    /// Allows only kernels of this math, even where one that is more exact would be faster.
    pub const fn with_required_math(self, math: Math) -> Self {
        Self { math_required: true, ..self.with_math(math) }
    }

    setters! {
        /// Overrides the selector's choice of whether and how blocks share the sums of a tile.
        fn with_split(split: Split) => split;
        /// Allows only plans that need at most this much workspace. With 0, K is never split.
        fn with_workspace_limit(bytes: u64) => workspace_limit;
        /// Plans as if the GPU had at most this many SMs. Persistent kernels leave the others free.
        fn with_sm_limit(sms: u32) => sm_limit;
        /// Gives each row of D the same bits whatever m and the batch are, on one set and GPU.
        ///
        /// K is then never split, which costs speed when m is small.
        fn with_batch_invariance(batch_invariant: bool) => batch_invariant;
        /// Whether a kernel for sm90 or later may start while the one before it in the stream is ending.
        /// By default it may, given a driver for CUDA 12.3 or later.
        ///
        /// Until that one has finished it only sets up and prefetches, so the result is the same.
        fn with_dependent_launch(dependent_launch: bool) => dependent_launch;
    }

    getters! {
        /// The precision that it may give up.
        fn math -> Math = outline.signature.math;
        #[doc(hidden)]
        fn is_math_required -> bool = math_required;
        /// Whether a row's bits must not depend on m.
        fn is_batch_invariant -> bool = batch_invariant;
        /// Whether it may start before the kernel ahead of it has finished.
        fn has_dependent_launch -> bool = dependent_launch;
    }
}
