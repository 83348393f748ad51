//! The lengths and layout of a case.

use std::ops::Range;

use tilebake::{Attention, CacheStrides};

use super::Fill;

/// How the buffers are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spacing {
    /// With nothing to spare. If the sequences are all alike, the call gives no lengths.
    Dense,
    /// With gaps after every head, key, page and token, and with spare tokens, keys and pages.
    Padded,
    /// With each head's keys of a page together.
    HeadsFirst,
}

#[derive(Clone, Debug)]
pub struct Batch {
    /// The queries and the keys of each sequence.
    pub lengths: Vec<[usize; 2]>,
    pub spacing: Spacing,
    pub fill: Fill,
}

impl Batch {
    pub fn new(lengths: impl Into<Vec<[usize; 2]>>) -> Self {
        Self { lengths: lengths.into(), spacing: Spacing::Dense, fill: Fill::Random }
    }

    pub fn spaced(self, spacing: Spacing) -> Self {
        Self { spacing, ..self }
    }

    pub fn filled(self, fill: Fill) -> Self {
        Self { fill, ..self }
    }

    pub fn gives_lengths(&self) -> bool {
        self.spacing != Spacing::Dense || self.lengths.iter().any(|own| *own != self.lengths[0])
    }

    /// An entry's attention at these sizes.
    pub fn sized(&self, entry: Attention) -> Attention {
        let spare = if self.spacing == Spacing::Padded { 3 } else { 0 };
        let tokens: usize = self.lengths.iter().map(|[queries, _]| queries).sum();
        let most_keys = self.lengths.iter().map(|&[_, keys]| keys).max().unwrap_or(0);
        let mut sized =
            entry.with_batch(self.lengths.len(), tokens + spare).with_max_keys(most_keys + spare);
        if sized.is_paged() {
            let pages: usize =
                self.lengths.iter().map(|[_, keys]| keys.div_ceil(sized.page_size())).sum();
            sized = sized.with_pages((pages + spare).max(1));
        }

        let (head_dim, kv_heads, page_size) =
            (sized.head_dim(), sized.kv_heads(), sized.page_size());
        match self.spacing {
            Spacing::Dense => sized,
            Spacing::HeadsFirst => {
                let head = page_size * head_dim;
                sized.with_cache_strides(CacheStrides {
                    page: kv_heads * head,
                    key: head_dim,
                    head,
                })
            }
            Spacing::Padded => {
                let (head, token) = (head_dim + 8, sized.heads() * head_dim);
                let key = kv_heads * head + 16;
                sized
                    .with_cache_strides(CacheStrides { page: page_size * key + 24, key, head })
                    .with_q_pitch(token + 2 * kv_heads * head_dim)
                    .with_out_pitch(token + 8)
                    .with_table_pitch(sized.pages_per_sequence() + 1)
            }
        }
    }
}

/// The keys that a query sees, by trying the definition on each.
pub(super) fn visible(
    attention: &Attention,
    query: usize,
    [queries, keys]: [usize; 2],
) -> Range<usize> {
    let variant = attention.variant();
    let position = query as i64 + keys as i64 - queries as i64;
    let sees = |&key: &usize| {
        let behind = position - key as i64;
        (behind >= 0 || !variant.causal)
            && variant.window.is_none_or(|window| behind.abs() < window.into())
    };
    (0..keys).find(sees).zip((0..keys).rfind(sees)).map_or(0..0, |(first, last)| first..last + 1)
}
