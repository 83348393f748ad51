//! A block's work: which rows it has, and which keys they see.

use std::mem::offset_of;
use std::ops::Range;

use tilebake_dispatch::internal::{self as host, AttentionArgs, Blocking};

use super::batch::{self, Sequence};
use super::{AttentionConfig, argument};
use crate::ptx::{Builder, Pred, U32};
use crate::tiles::Divisor;

pub(super) struct Job<'k> {
    pub(super) k: &'k Builder,
    pub(super) config: &'k AttentionConfig,
    pub(super) sequence: Sequence<'k>,
    pub(super) kv_head: U32<'k>,
    /// Among the sequence's rows.
    first_row: U32<'k>,
    /// Those of the tile that exist. There is at least one.
    pub(super) rows: U32<'k>,
    /// This block's steps. Step i has the keys from i times a step's keys on, so that it lies on pages.
    pub(super) steps: Range<U32<'k>>,
    /// The keys of those steps that some row sees.
    pub(super) keys: Range<U32<'k>>,
    /// The keys that every row sees.
    common_keys: Range<U32<'k>>,
    pub(super) share: Share<'k>,
}

/// A block's place among those that share the keys of a tile.
#[derive(Clone, Copy)]
pub(super) struct Share<'k> {
    /// The tile's number in the launch.
    pub(super) tile: U32<'k>,
    pub(super) part: U32<'k>,
    /// Those that have keys. A short sequence has fewer than were launched.
    pub(super) parts: U32<'k>,
}

/// One query head of one token.
#[derive(Clone, Copy)]
pub(super) struct Row<'k> {
    pub(super) token: U32<'k>,
    pub(super) head: U32<'k>,
    pub(super) exists: Pred<'k>,
}

impl<'k> Job<'k> {
    /// Runs `work`, unless this block is one of the spare ones.
    pub(super) fn run(k: &'k Builder, config: &'k AttentionConfig, work: impl FnOnce(&Self)) {
        let AttentionConfig { variant, blocking, .. } = config;
        let launched = if blocking.splits() {
            Divisor::argument(k, offset_of!(AttentionArgs, parts))
        } else {
            constant(k, 1)
        };
        let (tile_number, part) = launched.divide(k.block_id());
        let (countdown, kv_head) = constant(k, variant.kv_heads).divide(tile_number);
        // A sequence's last tiles see the most keys, so they start first and short ones fill the end.
        let slots: U32 = argument!(k, slots);
        let (sequence, tile) = batch::find(k, config, slots - 1 - countdown);
        let all_rows = sequence.queries * variant.group();

        k.when(tile.lt((all_rows + (blocking.rows - 1)) / blocking.rows), || {
            let first_row = tile * blocking.rows;
            let rows = (all_rows - first_row).min(blocking.rows);
            let [first, last] = [first_row, first_row + rows - 1].map(|row| {
                visible_keys(k, config, sequence, constant(k, variant.group()).divide(row).0)
            });
            let all_steps =
                first.start / blocking.keys..(last.end + (blocking.keys - 1)) / blocking.keys;
            let (steps, parts) = share_of(k, all_steps, launched, part);
            let job = Self {
                k,
                config,
                sequence,
                kv_head,
                first_row,
                rows,
                keys: first.start.max(steps.start * blocking.keys)
                    ..last.end.min(steps.end * blocking.keys),
                steps,
                common_keys: last.start..first.end,
                share: Share { tile: tile_number, part, parts },
            };
            k.when(part.lt(parts), || work(&job));
        });
    }

    /// One of the tile's rows.
    pub(super) fn row(&self, row: U32<'k>) -> Row<'k> {
        let group = self.config.variant.group();
        let (query, member) = constant(self.k, group).divide(self.first_row + row);
        Row {
            token: self.sequence.first_token + query,
            head: self.kv_head * group + member,
            exists: row.lt(self.rows),
        }
    }

    /// The keys that one of the tile's rows sees.
    pub(super) fn keys_of(&self, row: U32<'k>) -> Range<U32<'k>> {
        let query = constant(self.k, self.config.variant.group()).divide(self.first_row + row).0;
        visible_keys(self.k, self.config, self.sequence, query)
    }

    /// The keys that any query of the sequence sees. The cache may hold anything in place of the rest.
    pub(super) fn live_keys(&self) -> Range<U32<'k>> {
        visible_keys(self.k, self.config, self.sequence, self.k.constant(0)).start
            ..self.sequence.keys
    }

    /// Whether every row sees every key of a step, so that it needs no mask.
    pub(super) fn sees_all_of(&self, step: U32<'k>) -> Pred<'k> {
        self.lies_within(step, &self.common_keys)
    }

    pub(super) fn lies_within(&self, step: U32<'k>, keys: &Range<U32<'k>>) -> Pred<'k> {
        let first = step * self.config.blocking.keys;
        let ends_inside = (first + self.config.blocking.keys).le(keys.end);
        if keys.start.known() == Some(0) { ends_inside } else { ends_inside & keys.start.le(first) }
    }
}

pub(super) fn constant(k: &Builder, divisor: u32) -> Divisor<'_> {
    Divisor::constant(k, host::Divisor::new(divisor))
}

/// The last query stands at the last key. No size is above 2^29, so none of these sums wraps.
fn visible_keys<'k>(
    k: &'k Builder,
    config: &AttentionConfig,
    Sequence { queries, keys, .. }: Sequence<'k>,
    query: U32<'k>,
) -> Range<U32<'k>> {
    // The query's position is this, less `queries`.
    let shifted = query + keys;
    let window = config.variant.window;
    let start = window.map_or(k.constant(0), |reach| (shifted + 1).saturating_sub(queries + reach));
    let end = match (config.variant.causal, window) {
        (true, _) => (shifted + 1).saturating_sub(queries),
        (false, Some(reach)) => (shifted + reach).saturating_sub(queries).min(keys),
        (false, None) => keys,
    };
    start..end
}

/// One part's run of a tile's steps, and how many parts have one. With no steps, there is one part.
fn share_of<'k>(
    k: &'k Builder,
    steps: Range<U32<'k>>,
    launched: Divisor<'k>,
    part: U32<'k>,
) -> (Range<U32<'k>>, U32<'k>) {
    if launched.value.known() == Some(1) {
        return (steps, k.constant(1));
    }
    let count = steps.end - steps.start;
    let each = launched.divide(count + launched.value - 1).0.max(Blocking::LEAST_STEPS);
    let start = steps.start + part * each;
    (start..steps.end.min(start + each), ((count + each - 1) / each).max(1))
}
