//! How much work an attention is, if every sequence has the mean queries and the most keys.

use super::Attention;
use crate::compare::{lesser, max, min};

#[doc(hidden)]
impl Attention {
    /// Rounded up.
    pub const fn mean_queries(&self) -> usize {
        self.tokens().div_ceil(max(self.sequences() as u64, 1) as usize)
    }

    /// Of one query. Where a window has no causal mask, it counts both sides as whole.
    pub const fn mean_visible_keys(&self) -> f64 {
        let (queries, keys) = (self.mean_queries() as f64, self.max_keys() as f64);
        let reach = if let Some(window) = self.variant().window { window as f64 } else { keys };
        if !self.variant().causal {
            return lesser(keys, 2.0 * reach - 1.0).max(0.0);
        }
        /// The keys that the queries at the first `positions` positions see in all.
        const fn seen(positions: f64, reach: f64) -> f64 {
            let rising = lesser(positions, reach);
            rising * (rising + 1.0) / 2.0 + (positions - rising) * reach
        }
        (seen(keys, reach) - seen((keys - queries).max(0.0), reach)) / queries.max(1.0)
    }

    /// Those of both products, for the scores that are not masked.
    pub const fn flops(&self) -> f64 {
        4.0 * (self.tokens() * self.heads()) as f64
            * self.head_dim() as f64
            * self.mean_visible_keys()
    }

    /// Q, the output, and the K and V that some query sees.
    pub const fn traffic_bytes(&self) -> f64 {
        let keys = match self.variant().window {
            Some(window) => {
                min(self.max_keys() as u64, window as u64 + self.mean_queries() as u64 - 1)
            }
            None => self.max_keys() as u64,
        };
        let heads = (self.tokens() * self.heads()) as f64
            + self.sequences() as f64 * keys as f64 * self.kv_heads() as f64;
        2.0 * heads * (self.head_dim() * self.dtype().bytes()) as f64
    }

    /// The batches that one timing stands for: each size rounds up to the same power of two.
    pub const fn class(&self) -> u64 {
        const fn power(size: usize) -> u64 {
            (usize::BITS - size.saturating_sub(1).leading_zeros()) as u64
        }
        power(self.sequences()) << 16 | power(self.mean_queries()) << 8 | power(self.max_keys())
    }
}
