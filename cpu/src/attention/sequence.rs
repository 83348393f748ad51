//! One sequence of a call: its rows, the keys that they see, and the form in which it runs.

use std::ops::Range;

use tilebake_dispatch::Attention;
use tilebake_dispatch::internal::Variant;
use tilebake_dispatch::internal::cpu_attention::QUAD_ROWS;

use super::AttentionInputs;

/// Up to so many rows go in quads. More fill enough of a panel's lanes to repay widening K and V.
const MOST_ROWS_IN_QUADS: usize = 16;
/// The least keys of a split. They outweigh its partial sums, which must be merged, fifty times.
const SPLIT_KEYS: usize = 256;
pub(super) const MOST_SPLITS: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Sequence {
    pub(super) variant: Variant,
    pub(super) number: usize,
    pub(super) first_token: usize,
    pub(super) tokens: usize,
    keys: usize,
    /// The rows of one token.
    pub(super) group: usize,
}

impl Sequence {
    /// Of a batch that has been checked.
    pub(super) fn new(attention: &Attention, inputs: &AttentionInputs<'_>, number: usize) -> Self {
        let start = |number: usize| match inputs.query_starts {
            Some(starts) => starts[number] as usize,
            None => number * (attention.tokens() / attention.sequences()),
        };
        Self {
            variant: attention.variant(),
            number,
            first_token: start(number),
            tokens: start(number + 1) - start(number),
            keys: inputs.key_lengths.map_or(attention.max_keys(), |keys| keys[number] as usize),
            group: attention.variant().group() as usize,
        }
    }

    /// Those that share one head of K and V.
    pub(super) fn rows(&self) -> usize {
        self.tokens * self.group
    }

    /// A decode always does, since only quads split their keys among the threads.
    pub(super) fn goes_in_quads(&self) -> bool {
        self.tokens == 1 || self.rows() <= MOST_ROWS_IN_QUADS
    }

    pub(super) fn quads(&self) -> usize {
        self.rows().div_ceil(QUAD_ROWS)
    }

    fn visible(&self, token: usize) -> Range<usize> {
        self.variant.visible_keys(token, self.tokens, self.keys)
    }

    /// The keys that any of these rows sees. There is at least one row.
    pub(super) fn keys_of(&self, rows: &Range<usize>) -> Range<usize> {
        self.visible(rows.start / self.group).start..self.visible((rows.end - 1) / self.group).end
    }

    /// The keys that any row sees.
    pub(super) fn live_keys(&self) -> Range<usize> {
        if self.tokens == 0 { 0..0 } else { self.keys_of(&(0..self.rows())) }
    }

    /// Into how many parts quads split the live keys.
    pub(super) fn splits(&self) -> usize {
        self.live_keys().len().div_ceil(self.split_keys()).max(1)
    }

    fn split_keys(&self) -> usize {
        self.live_keys().len().div_ceil(MOST_SPLITS).max(1).next_multiple_of(SPLIT_KEYS)
    }

    pub(super) fn split(&self, nth: usize) -> Range<usize> {
        let live = self.live_keys();
        let start = live.start + nth * self.split_keys();
        start..live.end.min(start + self.split_keys())
    }

    /// Sets to -∞ each score, of `[keys][width]`, whose row does not see its key.
    pub(super) fn mask(
        &self,
        rows: &Range<usize>,
        keys: &Range<usize>,
        scores: &mut [f32],
        width: usize,
    ) {
        let [first, last] = [rows.start / self.group, (rows.end - 1) / self.group];
        if self.visible(last).start <= keys.start && keys.end <= self.visible(first).end {
            return;
        }
        let mut hide = |hidden: Range<usize>, lanes: Range<usize>| {
            for key in hidden.start.max(keys.start)..hidden.end.min(keys.end) {
                scores[(key - keys.start) * width..][lanes.clone()].fill(f32::NEG_INFINITY);
            }
        };
        // Both ends of what a token sees move up with it, so each key is hidden from the rows before
        // some token, and from those after another.
        let lane = |token: usize| (token * self.group).saturating_sub(rows.start).min(width);
        let mut earlier = keys.start..keys.start;
        for token in first..=last {
            let own = self.visible(token);
            hide(earlier.start..own.start, lane(token)..width);
            if token > first {
                hide(earlier.end..own.end, 0..lane(token));
            }
            earlier = own;
        }
        hide(earlier.end..keys.end, 0..width);
    }
}
