//! A row that several blocks share.
//!
//! Each pass is a stage, with a block for each part of each row. A block leaves its partials in the
//! workspace and counts itself in. One of a later stage waits until the row's count shows all earlier
//! stages to be over, and then merges their partials itself, in the order of the parts.
//!
//! A block learns what it is to do from a ticket that it draws once it runs, and waits only for blocks
//! with lower tickets. Those run too, so nothing depends on how many blocks fit the GPU, or on the
//! order in which they start. Every counter wraps to 0 with its last block.
//!
//! A launch with one part needs no workspace: there the row's block does every stage.

use tilebake_dispatch::internal::{COUNTER_BYTES, PARTIAL_BYTES};
use tilebake_dispatch::{DType, Transform};

use super::reduce::{Partial, Reducer};
use super::row_argument;
use crate::ops::transform::kernel::arguments::widened;
use crate::ptx::{Builder, Cache, Global, Number, Pred, Sum, U32, WARP_SIZE};

/// The loads that a lane has in flight as it merges.
const MERGED_AT_ONCE: u32 = 4;

/// What one warp or block does of a row.
#[derive(Clone, Copy)]
pub(super) struct Share<'k> {
    /// An i64.
    pub(super) row: Number<'k>,
    pub(super) first_column: U32<'k>,
    pub(super) columns: U32<'k>,
    /// For a kernel whose blocks may have reductions to exchange.
    exchange: Option<Exchange<'k>>,
    always: Pred<'k>,
}

#[derive(Clone, Copy)]
struct Exchange<'k> {
    k: &'k Builder,
    is_split: Pred<'k>,
    stage: U32<'k>,
    stages: u32,
    part: U32<'k>,
    parts: U32<'k>,
    counter: Global<'k>,
    /// The row's: for each slot, one of each part.
    partials: Global<'k>,
}

impl<'k> Share<'k> {
    /// In a block that has so many rows.
    pub(super) fn whole(k: &'k Builder, rows: u32, columns: U32<'k>) -> Self {
        let row = widened(k.block_id()) * f64::from(rows)
            + widened(if rows > 1 { k.uniform_warp_id() } else { k.constant(0) });
        Self { row, first_column: k.constant(0), columns, exchange: None, always: k.constant(true) }
    }

    /// Takes this block's part, and waits for the stages before it.
    pub(super) fn taken(k: &'k Builder, transform: Transform, columns: U32<'k>) -> Self {
        let expression = transform.expression();
        let parts: U32 = row_argument!(k, parts);
        let stage_blocks: U32 = row_argument!(k, stage_blocks);
        let workspace = Global::new(row_argument!(k, workspace));
        let is_split = parts.ne(1);

        let ticket = k.var(k.block_id());
        if expression.passes > 1 {
            k.when(is_split, || {
                let last = stage_blocks * expression.passes - 1;
                let is_first = k.thread_id().eq(0);
                let place = k.shared_memory().plus(expression.slots * WARP_SIZE * PARTIAL_BYTES);
                place.store_if(is_first, workspace.count_if(is_first, last).into());
                k.sync_block();
                ticket.set(place.load_words(1)[0]);
            });
        }
        let (stage, within) = ticket.get().div_rem(stage_blocks);
        let (row, part) = within.div_rem(parts);
        let part_columns: U32 = row_argument!(k, part_columns);
        let first_column = part * part_columns;

        let exchange = expression.reduces().then(|| Exchange {
            k,
            is_split,
            stage,
            stages: expression.passes,
            part,
            parts,
            counter: workspace.item(row + 1, size_of::<u32>()),
            partials: workspace
                .plus(COUNTER_BYTES)
                .strided(row * parts, expression.slots * PARTIAL_BYTES),
        });
        if let Some(exchange) = exchange.filter(|exchange| exchange.stages > 1) {
            exchange.wait();
        }
        let columns = (columns - first_column).min(part_columns);
        Self { row: widened(row), first_column, columns, exchange, always: k.constant(true) }
    }

    /// Whether it takes part in a stage.
    pub(super) fn is_in(self, stage: u32) -> Pred<'k> {
        self.exchange.map_or(self.always, |own| !own.is_split | own.stage.eq(stage))
    }

    /// The reductions of a stage over the whole row, and whether the block's first warp has them.
    /// `reduce` gives those of the block's own items.
    pub(super) fn reduce(
        self,
        stage: u32,
        reducer: Reducer<'_, 'k>,
        reduce: impl FnOnce() -> Vec<Partial<'k>>,
    ) -> (Vec<Partial<'k>>, Pred<'k>) {
        let Some(exchange @ Exchange { k, is_split, .. }) = self.exchange else {
            return (reduce(), self.always);
        };
        let identities = reducer.identities();
        let totals: Vec<_> = reducer.slots(&identities).map(|(_, own)| Sum::new(own)).collect();
        let keep = |partials: &[Partial<'k>]| {
            totals.iter().zip(reducer.slots(partials)).for_each(|(total, (_, own))| total.set(own));
        };
        let merges = k.var(is_split & !exchange.stage.le(stage));
        k.when(self.is_in(stage), || {
            let own = reduce();
            keep(&own);
            k.when(is_split, || {
                exchange.publish(reducer, &own);
                // No stage follows the last, so whoever ends that merges it.
                merges.set(exchange.count_in());
            });
        });
        k.when(merges.get(), || keep(&exchange.merge(reducer)));
        let total = |slot: u32, _| totals[(slot - reducer.first_slot) as usize].get();
        (reducer.load(total), !is_split | merges.get())
    }

    /// Runs the stage that writes the row's items.
    pub(super) fn write(self, stage: u32, store: impl FnOnce()) {
        let Some(exchange @ Exchange { k, is_split, .. }) = self.exchange else { return store() };
        k.when(self.is_in(stage), || {
            store();
            k.when(is_split, || _ = exchange.count_in());
        });
    }
}

impl<'k> Exchange<'k> {
    /// One thread's acquire serves the block, with a barrier after it.
    fn wait(self) {
        let k = self.k;
        k.when(self.stage.ne(0), || {
            let earlier = self.stage * self.parts;
            k.when(k.thread_id().eq(0), || k.repeat(|| self.counter.load_acquiring().lt(earlier)));
            k.sync_block();
        });
    }

    fn place(self, slot: u32, part: U32<'k>) -> Global<'k> {
        self.partials.strided(self.parts * slot + part, PARTIAL_BYTES)
    }

    fn publish(self, reducer: Reducer<'_, 'k>, own: &[Partial<'k>]) {
        for (slot, number) in reducer.slots(own) {
            self.place(slot, self.part).store_run(
                number.dtype,
                self.k.thread_id().eq(0),
                &[number],
            );
        }
    }

    /// Whether this is the first warp of the row's very last block. The other warps have been through
    /// the barrier of their reduction, so the release covers their loads too.
    fn count_in(self) -> Pred<'k> {
        let k = self.k;
        let last = self.parts * self.stages - 1;
        k.sync_warp();
        let earlier = self.counter.count_if(k.thread_id().eq(0), last);
        k.sync_warp();
        earlier.broadcast().eq(last)
    }

    /// Every warp that needs them does the same, so all have the same bits.
    fn merge(self, reducer: Reducer<'_, 'k>) -> Vec<Partial<'k>> {
        let k = self.k;
        let totals = reducer.totals();
        k.for_range(k.constant(0)..self.parts, MERGED_AT_ONCE * WARP_SIZE, |first| {
            let load = |turn: u32| {
                let part = first + k.lane_id() + turn * WARP_SIZE;
                let exists = part.lt(self.parts);
                let load = |slot, dtype: DType| {
                    self.place(slot, part).load_run(dtype, 1, Cache::L2Only, exists).widen()[0]
                };
                (exists, reducer.load(|slot, identity| load(slot, identity.dtype)))
            };
            for (exists, partials) in (0..MERGED_AT_ONCE).map(load).collect::<Vec<_>>() {
                totals.iter().zip(partials).for_each(|(total, own)| total.add_if(exists, own));
            }
        });
        totals.iter().map(|total| total.get().over_warp()).collect()
    }
}
