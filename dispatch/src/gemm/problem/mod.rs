//! The description of one matrix product, or of a batch of them.

mod epilogue;
mod groups;
mod on_gpu;
mod operands;
mod outline;
mod record;
mod signature;
mod storage;
mod terms;
mod validate;
mod workload;

pub use self::epilogue::{Epilogue, EpilogueSpec};
pub(crate) use self::on_gpu::{BEST_ALIGNMENT, Problem, WGMMA_RATE, mma_peak_arch, tensor_rate};
pub(crate) use self::outline::Outline;
pub(crate) use self::signature::within;
pub use self::signature::{Shape, Signature};
use self::storage::Spacing;
pub use self::storage::Storage;
pub use self::workload::{Workload, batch_bucket, m_bucket};
use crate::estimate::Split;
use crate::message::display_as_described;
use crate::types::{DType, Layout, MAX_EXTENT, Operand, Scaling, Size, Sizes, Weights};

/// A product D = alpha A B + beta C, where D is m x n and the sums run over k.
///
/// It holds shapes, types, strides and the terms on which it is to be run, and no data.
///
/// In the constant of a kernel module, a size is unset unless the entry's first shape fixes it. Such a
/// size reads as 0, and planning or selecting is an error until it has been given.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Gemm {
    pub(crate) outline: Outline,
    pub(crate) batches: [usize; 2],
    /// The slots that each row of A is gathered into, if it is.
    pub(crate) top_k: Option<usize>,
    pub(crate) scatters: bool,
    pub(crate) spacings: [Spacing; Operand::COUNT],
    /// Whether none of those has been set.
    pub(crate) is_dense: bool,
    /// The rows of a D that is written through a table, if they are not m.
    pub(crate) output_rows: Option<usize>,
    pub(crate) alpha: f64,
    pub(crate) beta: f64,
    pub(crate) split: Split,
    pub(crate) sm_limit: u32,
    pub(crate) workspace_limit: u64,
    pub(crate) math_required: bool,
    pub(crate) batch_invariant: bool,
    pub(crate) dependent_launch: bool,
}

impl Gemm {
    /// The largest dimension or pitch. Offsets are 64-bit, so their products have no such limit.
    pub const MAX_EXTENT: usize = MAX_EXTENT;

    /// D = A B on dense matrices. D has the inputs' type, or bf16 for fp8 and i32 for i8.
    pub const fn new(m: usize, n: usize, k: usize, dtype: DType, layout: Layout) -> Self {
        Self {
            outline: Outline {
                m,
                n,
                k,
                count: 1,
                unset: Sizes::NONE,
                signature: Signature::plain(dtype, layout),
                column_major: false,
            },
            batches: [1, 1],
            top_k: None,
            scatters: false,
            spacings: [Spacing::DENSE; _],
            is_dense: true,
            output_rows: None,
            alpha: 1.0,
            beta: 0.0,
            split: Split::Auto,
            sm_limit: u32::MAX,
            workspace_limit: u64::MAX,
            math_required: false,
            batch_invariant: false,
            dependent_launch: true,
        }
    }

    /// The same product with another m. Pitches and strides that were not set follow it.
    pub const fn with_m(mut self, m: usize) -> Self {
        self.outline.m = m;
        self.outline.unset.set(Size::M, false);
        self
    }

    /// The same product with another n. Pitches and strides that were not set follow it.
    pub const fn with_n(mut self, n: usize) -> Self {
        self.outline.n = n;
        self.outline.unset.set(Size::N, false);
        self
    }

    /// The same product with another k. Pitches and strides that were not set follow it.
    pub const fn with_k(mut self, k: usize) -> Self {
        self.outline.k = k;
        self.outline.unset.set(Size::K, false);
        self
    }

    /// Sets the type of A and B. If C and D have the type that [`Self::new`] would give them, they
    /// follow it.
    pub const fn with_dtype(mut self, dtype: DType) -> Self {
        if self.output() as u8 == self.dtype().outputs()[0] as u8 {
            self.outline.signature.output = dtype.outputs()[0];
        }
        self.outline.signature.dtype = dtype;
        self
    }

    /// Makes B a matrix of quantised weights: n rows of k, which a target has packed. The type of the
    /// product is then that of A, and one matrix serves a whole batch.
    pub const fn with_weights(mut self, weights: Weights) -> Self {
        self.outline.signature.weights = Some(weights);
        self
    }

    /// The same product with a B of A's type.
    #[doc(hidden)]
    pub const fn with_plain_weights(mut self) -> Self {
        self.outline.signature.weights = None;
        self
    }

    /// The format of B, if it is quantised.
    pub const fn weights(&self) -> Option<Weights> {
        self.outline.signature.weights
    }

    setters! {
        /// Sets how A and B are stored. Pitches and strides that were not set follow it.
        fn with_layout(layout: Layout) => outline.signature.layout;
        /// Sets the type of C and D.
        fn with_output(output: DType) => outline.signature.output;
        /// Multiplies 8-bit inputs by scales, which are passed with them.
        fn with_scaling(scaling: Scaling) => outline.signature.scaling;
        /// Makes every matrix column-major, as in BLAS. The layout's letters are then `transa` and
        /// `transb`, and a pitch is a leading dimension.
        fn with_column_major(column_major: bool) => outline.column_major;
        /// Applies a declared epilogue to alpha A B + beta C before D is rounded.
        fn with_epilogue(epilogue: Epilogue) => outline.signature.epilogue;
        /// Scales A B. With 0, A and B are not read.
        ///
        /// It is rounded to f32 unless the output is f64. For i32 output it must be whole.
        fn with_alpha(alpha: f64) => alpha;
        /// Scales C. With 0, C is not read. It is rounded as alpha is.
        fn with_beta(beta: f64) => beta;
    }

    /// Gives C and D this many rows, of which a table that comes with each call picks one for each
    /// row of the product.
    pub const fn with_indexed_rows(mut self, rows: usize) -> Self {
        (self.outline.signature.indexed_rows, self.output_rows) = (true, Some(rows));
        self
    }

    /// Makes it `count` products, whose matrices lie one after another unless strides are set.
    pub const fn with_batch(self, count: usize) -> Self {
        self.with_batches([1, count])
    }

    /// Makes it `outer * inner` products, such as sequences by heads.
    pub const fn with_batches(mut self, batches @ [outer, inner]: [usize; 2]) -> Self {
        self.batches = batches;
        self.outline.count = (outer as u64).saturating_mul(inner as u64);
        self.outline.unset.set(Size::Batch, false);
        self
    }

    /// With these as its m, n, k and batch, and the rest of them unset.
    #[doc(hidden)]
    pub const fn with_only(self, [m, n, k, batch]: [Option<usize>; 4]) -> Self {
        const fn take(given: Option<usize>, size: Size, unset: &mut Sizes) -> usize {
            unset.set(size, given.is_none());
            if let Some(given) = given { given } else { 0 }
        }
        let mut unset = Sizes::NONE;
        let outline = Outline {
            m: take(m, Size::M, &mut unset),
            n: take(n, Size::N, &mut unset),
            k: take(k, Size::K, &mut unset),
            count: take(batch, Size::Batch, &mut unset) as u64,
            unset,
            ..self.outline
        };
        Self { outline, batches: [1, outline.count as usize], ..self }
    }

    getters! {
        /// The rows of the product.
        fn m -> usize = outline.m;
        /// The columns of D.
        fn n -> usize = outline.n;
        /// The length of each sum.
        fn k -> usize = outline.k;
        /// The outer and the inner batch dimension.
        fn batches -> [usize; 2] = batches;
        /// The type of A and B.
        fn dtype -> DType = outline.signature.dtype;
        /// The type of C and D.
        fn output -> DType = outline.signature.output;
        /// How A and B are stored.
        fn layout -> Layout = outline.signature.layout;
        /// Whether its matrices are column-major.
        fn is_column_major -> bool = outline.column_major;
        /// What is applied before D is rounded.
        fn epilogue -> Epilogue = outline.signature.epilogue;
        /// How A and B are scaled.
        fn scaling -> Scaling = outline.signature.scaling;
        /// The scale of A B.
        fn alpha -> f64 = alpha;
        /// The scale of C.
        fn beta -> f64 = beta;
    }

    /// The rows of D, if they are written through a table.
    pub const fn indexed_rows(&self) -> Option<usize> {
        match self.output_rows {
            None if self.outline.signature.indexed_rows => Some(self.m()),
            rows => rows,
        }
    }

    /// The same memory, described as the transposed product in the other order of storage.
    #[doc(hidden)]
    #[inline(never)]
    pub const fn mirrored(mut self) -> Self {
        let Outline { m, n, unset, signature, column_major, .. } = self.outline;
        self.outline = Outline { m: n, n: m, column_major: !column_major, ..self.outline };
        self.outline.signature.layout = signature.layout.mirrored();
        self.outline.unset.set(Size::M, unset.has(Size::N));
        self.outline.unset.set(Size::N, unset.has(Size::M));
        self.spacings.swap(Operand::A.index(), Operand::B.index());
        self.spacings.swap(Operand::ScaleA.index(), Operand::ScaleB.index());
        self
    }

    /// The product that a kernel computes for it. The epilogue's vectors keep the user's terms.
    #[doc(hidden)]
    pub const fn row_major(self) -> Self {
        if self.is_column_major() { self.mirrored() } else { self }
    }

    /// As in BLAS, a term that is scaled by 0 or has nothing to sum is absent, even if it holds NaN.
    #[doc(hidden)]
    pub const fn multiplies(&self) -> bool {
        !self.is_zero(self.alpha) && self.k() != 0
    }

    #[doc(hidden)]
    pub const fn adds_c(&self) -> bool {
        !self.is_zero(self.beta)
    }

    #[doc(hidden)]
    pub const fn reads_c(&self) -> bool {
        self.adds_c() || self.epilogue().spec().takes_c
    }

    const fn is_zero(&self, scalar: f64) -> bool {
        if matches!(self.output(), DType::F64) { scalar == 0.0 } else { scalar as f32 == 0.0 }
    }
}

display_as_described!(Gemm, outline);
