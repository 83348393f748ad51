//! What a call reads.

use std::fmt;

use crate::Element;
use crate::element::Slice;

/// All that an attention reads, for [`AttentionPlan::run`](crate::AttentionPlan::run). It is checked
/// at the call.
#[derive(Clone, Copy)]
#[must_use]
pub struct AttentionInputs<'a> {
    pub(crate) q: Slice<'a>,
    pub(crate) k: Slice<'a>,
    pub(crate) v: Slice<'a>,
    pub(crate) query_starts: Option<&'a [i32]>,
    pub(crate) key_lengths: Option<&'a [i32]>,
    pub(crate) page_table: Option<&'a [i32]>,
    pub(crate) sinks: Option<&'a [f32]>,
}

impl<'a> AttentionInputs<'a> {
    /// Q is `[tokens, heads, head_dim]`. K and V are `[pages, keys of a page, kv_heads, head_dim]`,
    /// where a contiguous cache has one page for each sequence.
    pub fn new<T: Element>(q: &'a [T], k: &'a [T], v: &'a [T]) -> Self {
        let [q, k, v] = [q, k, v].map(Slice::new);
        Self { q, k, v, query_starts: None, key_lengths: None, page_table: None, sinks: None }
    }

    /// Gives the first token of each sequence, and the end of the last. Without it, the sequences
    /// have equal shares of the tokens.
    pub fn with_query_starts(self, starts: &'a [i32]) -> Self {
        Self { query_starts: Some(starts), ..self }
    }

    /// Gives the keys of each sequence. Without it, each has the most.
    pub fn with_key_lengths(self, lengths: &'a [i32]) -> Self {
        Self { key_lengths: Some(lengths), ..self }
    }

    /// Gives each sequence's pages, for an entry that has a `page_size`.
    pub fn with_page_table(self, table: &'a [i32]) -> Self {
        Self { page_table: Some(table), ..self }
    }

    /// Gives a logit for each head, for an entry that has `sinks`.
    pub fn with_sinks(self, sinks: &'a [f32]) -> Self {
        Self { sinks: Some(sinks), ..self }
    }
}

impl fmt::Debug for AttentionInputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AttentionInputs").finish_non_exhaustive()
    }
}
