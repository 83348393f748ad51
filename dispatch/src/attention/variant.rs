//! What an `[[attention]]` entry fixes.

use core::ops::Range;

use crate::message::Message;
use crate::types::DType;

/// All of an attention that its kernels are baked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variant {
    /// Of Q, K, V and the output.
    pub dtype: DType,
    /// Of Q. A multiple of `kv_heads`.
    pub heads: u32,
    /// Of K and V.
    pub kv_heads: u32,
    /// The elements of one head.
    pub head_dim: u32,
    /// The keys of one page, if the cache is paged.
    pub page_size: Option<u32>,
    /// A query sees the keys that are fewer than this many positions from its own.
    pub window: Option<u32>,
    /// The c of c tanh(score / c). It is finite and positive.
    pub soft_cap: Option<f32>,
    /// Whether a logit for each head joins the softmax.
    pub sinks: bool,
    /// Whether a query sees no key after its own position.
    pub causal: bool,
}

impl Eq for Variant {}

impl Variant {
    /// `head_dim` is a multiple of this.
    pub const HEAD_STEP: u32 = 16;
    /// The largest `head_dim`.
    pub const MAX_HEAD_DIM: u32 = 256;
    /// The largest `heads`.
    pub const MAX_HEADS: u32 = 1024;

    /// Causal, over a contiguous cache.
    pub const fn plain(dtype: DType, heads: u32, kv_heads: u32, head_dim: u32) -> Self {
        Self {
            dtype,
            heads,
            kv_heads,
            head_dim,
            page_size: None,
            window: None,
            soft_cap: None,
            sinks: false,
            causal: true,
        }
    }

    /// The query heads that share one head of K and V. Query head h reads head h / group.
    pub const fn group(&self) -> u32 {
        self.heads / self.kv_heads
    }

    /// The keys that one of a sequence's queries sees. The last query stands at the last key.
    pub fn visible_keys(&self, query: usize, queries: usize, keys: usize) -> Range<usize> {
        let position = (query + keys) as i64 - queries as i64;
        let reach = self.window.map_or(i64::from(u32::MAX), i64::from);
        let end = position + if self.causal { 1 } else { reach };
        let inside = |key: i64| key.clamp(0, keys as i64) as usize;
        inside(position + 1 - reach)..inside(end)
    }

    /// Equality, for a `const fn`.
    pub const fn is(&self, other: &Self) -> bool {
        let (own, other) = (self.words(), other.words());
        let mut index = 0;
        while index < own.len() && own[index] == other[index] {
            index += 1;
        }
        index == own.len()
    }

    /// A number for each field, with 0 for one that is absent.
    pub const fn words(&self) -> [u32; 9] {
        [
            self.dtype as u32,
            self.heads,
            self.kv_heads,
            self.head_dim,
            if let Some(keys) = self.page_size { keys } else { 0 },
            if let Some(keys) = self.window { keys } else { 0 },
            if let Some(cap) = self.soft_cap { cap.to_bits() } else { 0 },
            self.sinks as u32,
            self.causal as u32,
        ]
    }

    pub(crate) const fn describe<'a>(&self, out: &'a mut Message) -> &'a mut Message {
        out.text(if self.causal { "causal " } else { "" }).text(self.dtype.name());
        out.text(" attention of ").number(self.heads as u64);
        out.text(" and ").number(self.kv_heads as u64);
        out.text(" heads of ").number(self.head_dim as u64);
        if let Some(keys) = self.page_size {
            out.text(", in pages of ").number(keys as u64);
        }
        if let Some(keys) = self.window {
            out.text(", with a window of ").number(keys as u64);
        }
        out.text(if self.soft_cap.is_some() { ", with a soft cap" } else { "" });
        out.text(if self.sinks { ", with sinks" } else { "" })
    }
}
