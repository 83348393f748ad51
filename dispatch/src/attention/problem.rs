//! An attention at the sizes of a call.

use super::Variant;
use crate::estimate::Split;
use crate::message::{Message, display_as_described};
use crate::types::DType;

/// How many elements lie between neighbours in K, and likewise in V. A head's elements are adjacent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CacheStrides {
    /// From one page to the next. A contiguous cache has one page for each sequence.
    pub page: usize,
    /// From one key of a page to the next.
    pub key: usize,
    /// From one head to the next.
    pub head: usize,
}

/// softmax(scale Q Kᵀ) V for a batch of sequences, with the room that its buffers have.
///
/// Each `[[attention]]` entry gives its module a constant of this type, whose sizes are unset:
/// `kernels::ATTENTION.with_batch(sequences, tokens).with_max_keys(keys)`. The sizes are capacities.
/// The lengths of one step are operands of the call, so one plan serves every step.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Attention {
    variant: Variant,
    scale: Option<f32>,
    pub(super) batch: Option<[usize; 2]>,
    pub(super) max_keys: Option<usize>,
    pub(super) pages: Option<usize>,
    q_pitch: Option<usize>,
    out_pitch: Option<usize>,
    table_pitch: Option<usize>,
    cache_strides: Option<CacheStrides>,
    split: Split,
}

const fn or(set: Option<usize>, default: usize) -> usize {
    if let Some(value) = set { value } else { default }
}

impl Attention {
    /// The most sequences, the most keys of one, and the most of tokens times heads.
    pub const MAX_EXTENT: usize = 1 << 29;

    #[doc(hidden)]
    pub const fn from_variant(variant: Variant) -> Self {
        Self {
            variant,
            scale: None,
            batch: None,
            max_keys: None,
            pages: None,
            q_pitch: None,
            out_pitch: None,
            table_pitch: None,
            cache_strides: None,
            split: Split::Auto,
        }
    }

    /// For this many sequences, which have up to `tokens` queries in all: the rows of Q and the output.
    pub const fn with_batch(self, sequences: usize, tokens: usize) -> Self {
        Self { batch: Some([sequences, tokens]), ..self }
    }

    /// For sequences of up to this many keys. A contiguous cache has that much room for each.
    pub const fn with_max_keys(self, keys: usize) -> Self {
        Self { max_keys: Some(keys), ..self }
    }

    /// For a paged cache of this many pages.
    pub const fn with_pages(self, pages: usize) -> Self {
        Self { pages: Some(pages), ..self }
    }

    /// With this factor on the scores, in place of 1 / √`head_dim`. It must be finite and positive.
    pub const fn with_scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// With another of its entry's types.
    pub const fn with_dtype(self, dtype: DType) -> Self {
        Self { variant: Variant { dtype, ..self.variant }, ..self }
    }

    /// With this many elements from one token of Q to the next, as in a slice of a fused QKV.
    pub const fn with_q_pitch(self, pitch: usize) -> Self {
        Self { q_pitch: Some(pitch), ..self }
    }

    /// The same for the output.
    pub const fn with_out_pitch(self, pitch: usize) -> Self {
        Self { out_pitch: Some(pitch), ..self }
    }

    /// With this many entries from one sequence's row of the page table to the next.
    pub const fn with_table_pitch(self, pitch: usize) -> Self {
        Self { table_pitch: Some(pitch), ..self }
    }

    /// With another layout of K and V than `[pages, keys of a page, kv_heads, head_dim]`.
    pub const fn with_cache_strides(self, strides: CacheStrides) -> Self {
        Self { cache_strides: Some(strides), ..self }
    }

    /// With each sequence's keys shared among up to so many [`Split::Parts`], in place of the number
    /// that fills the GPU.
    pub const fn with_split(self, split: Split) -> Self {
        Self { split, ..self }
    }

    #[doc(hidden)]
    pub const fn variant(&self) -> Variant {
        self.variant
    }

    /// The type of Q, K, V and the output.
    pub const fn dtype(&self) -> DType {
        self.variant.dtype
    }

    /// The heads of Q and the output.
    pub const fn heads(&self) -> usize {
        self.variant.heads as usize
    }

    /// The heads of K and V.
    pub const fn kv_heads(&self) -> usize {
        self.variant.kv_heads as usize
    }

    /// The elements of one head.
    pub const fn head_dim(&self) -> usize {
        self.variant.head_dim as usize
    }

    /// The factor on the scores.
    pub const fn scale(&self) -> f32 {
        if let Some(scale) = self.scale {
            return scale;
        }
        // Newton's method, since `sqrt` is no `const fn`. From 256 it is exact in 16 steps.
        let square = self.variant.head_dim as f64;
        let mut root = square;
        let mut steps = 0;
        while steps < 16 {
            root = (root + square / root) / 2.0;
            steps += 1;
        }
        (1.0 / root) as f32
    }

    /// The sequences of the batch.
    pub const fn sequences(&self) -> usize {
        if let Some([sequences, _]) = self.batch { sequences } else { 0 }
    }

    /// The rows of Q and the output.
    pub const fn tokens(&self) -> usize {
        if let Some([_, tokens]) = self.batch { tokens } else { 0 }
    }

    /// The most keys of one sequence.
    pub const fn max_keys(&self) -> usize {
        or(self.max_keys, 0)
    }

    /// Whether a call gives a page table.
    pub const fn is_paged(&self) -> bool {
        self.variant.page_size.is_some()
    }

    /// The keys of one page. A contiguous cache has a page of [`Self::max_keys`] for each sequence.
    pub const fn page_size(&self) -> usize {
        if let Some(keys) = self.variant.page_size { keys as usize } else { self.max_keys() }
    }

    /// The pages of K and V.
    pub const fn pages(&self) -> usize {
        if self.is_paged() { or(self.pages, 0) } else { self.sequences() }
    }

    /// The entries of the page table that [`Self::max_keys`] take.
    pub const fn pages_per_sequence(&self) -> usize {
        if self.is_paged() { self.max_keys().div_ceil(self.page_size()) } else { 1 }
    }

    /// The elements from one token of Q to the next.
    pub const fn q_pitch(&self) -> usize {
        or(self.q_pitch, self.heads() * self.head_dim())
    }

    /// The same for the output.
    pub const fn out_pitch(&self) -> usize {
        or(self.out_pitch, self.heads() * self.head_dim())
    }

    /// The entries from one sequence's row of the page table to the next.
    pub const fn table_pitch(&self) -> usize {
        or(self.table_pitch, self.pages_per_sequence())
    }

    /// The layout of K and V.
    pub const fn cache_strides(&self) -> CacheStrides {
        if let Some(strides) = self.cache_strides {
            return strides;
        }
        let key = self.kv_heads() * self.head_dim();
        CacheStrides { page: self.page_size().saturating_mul(key), key, head: self.head_dim() }
    }

    /// How a sequence's keys are to be shared among blocks.
    pub const fn split(&self) -> Split {
        self.split
    }

    pub(crate) const fn describe(&self, out: &mut Message) {
        self.variant.describe(out);
        if let (Some([sequences, tokens]), Some(keys)) = (self.batch, self.max_keys) {
            out.text(", for ").number(tokens as u64).text(" tokens in ").number(sequences as u64);
            out.text(" sequences of up to ").number(keys as u64).text(" keys");
        }
    }
}

display_as_described!(Attention);
