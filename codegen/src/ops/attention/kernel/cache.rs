//! From the cache to a stage in shared memory, by `cp.async`.
//!
//! Only live keys are read, and zeros take the place of the rest. A mask on the scores would not be
//! enough: an unused slot of V may hold NaN, which a weight of 0 does not remove.

use std::ops::Range;

use tilebake_dispatch::internal::{AttentionOperand, Fault};

use super::job::{self, Job};
use super::{argument, batch, operand};
use crate::ptx::{Cache, Global, Pred, Shared, U32, Var};
use crate::tiles::{CHUNK_BYTES, SharedTile, Team, ThreadMap, WORD_BYTES};

/// A sequence's row of the page table.
pub(super) struct Pages<'a, 'k> {
    job: &'a Job<'k>,
    /// Of the entries that this thread has used.
    greatest: Var<'k, u32>,
}

impl<'a, 'k> Pages<'a, 'k> {
    pub(super) fn new(job: &'a Job<'k>) -> Self {
        Self { job, greatest: job.k.var(0) }
    }

    /// Starts to load the entry of a key's page, where `mask` holds.
    pub(super) fn look_up(&self, entry: Var<'k, u32>, key: U32<'k>, mask: Pred<'k>) {
        let Job { k, config, sequence, .. } = *self.job;
        let Some(page_size) = config.variant.page_size else { return };
        let column = job::constant(k, page_size).divide(key).0;
        operand(k, AttentionOperand::PageTable)
            .indexed(sequence.number, argument!(k, table_pitch), column, WORD_BYTES)
            .reload(&[entry], Cache::Default, mask);
    }

    /// A page that the cache has, whatever the entry is.
    pub(super) fn page(&self, entry: Var<'k, u32>) -> U32<'k> {
        if self.job.config.variant.page_size.is_none() {
            return self.job.sequence.number;
        }
        let pages: U32 = argument!(self.job.k, pages);
        self.greatest.set(self.greatest.get().max(entry.get()));
        entry.get().min(pages - 1)
    }

    /// A key's place in its page.
    pub(super) fn place(&self, key: U32<'k>) -> U32<'k> {
        let page_size = self.job.config.variant.page_size;
        page_size.map_or(key, |keys| job::constant(self.job.k, keys).divide(key).1)
    }

    /// Reports an entry that named no page.
    pub(super) fn finish(&self) {
        let Job { k, config, sequence, .. } = *self.job;
        if config.variant.page_size.is_some() {
            let pages: U32 = argument!(k, pages);
            batch::report_if(k, pages.le(self.greatest.get()), Fault::Page, sequence.number);
        }
    }
}

/// A team of threads that copies the steps of K and V.
///
/// Several lanes share each row, and there are no more passes than that. So each of those lanes finds
/// the address for one pass, and they exchange them. That keeps one page number in a thread's registers.
pub(super) struct Copier<'a, 'k> {
    pub(super) pages: Pages<'a, 'k>,
    map: ThreadMap<'k>,
    lanes_per_row: u32,
    live: Range<U32<'k>>,
    entry: Var<'k, u32>,
}

impl<'a, 'k> Copier<'a, 'k> {
    pub(super) fn new(job: &'a Job<'k>, team: Team<'k>, live: Range<U32<'k>>) -> Self {
        let layout = job.config.layout(job.config.blocking.keys);
        let run = CHUNK_BYTES / layout.element_bytes;
        let map = ThreadMap::new(job.k, team, [layout.rows, layout.panel_columns], run);
        let lanes_per_row = layout.panel_columns / run;
        assert!(map.passes().len() as u32 <= lanes_per_row, "a step has no more keys than threads");
        Self { pages: Pages::new(job), map, lanes_per_row, live, entry: job.k.var(0) }
    }

    /// This thread's key in the first pass over a step.
    fn first_key(&self, step: U32<'k>) -> U32<'k> {
        step * self.pages.job.config.blocking.keys + self.map.start.row
    }

    /// The key whose address this thread finds.
    fn own_key(&self, step: U32<'k>) -> U32<'k> {
        let pass = self.pages.job.k.lane_id() % self.map.passes().len() as u32;
        self.first_key(step) + pass * self.map.rows_per_pass
    }

    fn is_live(&self, key: U32<'k>) -> Pred<'k> {
        (key - self.live.start).lt(self.live.end.saturating_sub(self.live.start))
    }

    /// Starts to load the page numbers that [`Self::copy`] will need for a step.
    pub(super) fn look_up(&self, step: U32<'k>) {
        let key = self.own_key(step);
        self.pages.look_up(self.entry, key, self.is_live(key));
    }

    /// Starts to copy a step of K or V. `locate` moves an address in `tile` to the stage.
    pub(super) fn copy(
        &self,
        source: Global<'k>,
        step: U32<'k>,
        tile: SharedTile<'k>,
        locate: impl Fn(Shared<'k>) -> Shared<'k>,
    ) {
        let Job { k, kv_head, .. } = *self.pages.job;
        let element_bytes = tile.layout.element_bytes;
        let own = source
            .far_strided(argument!(k, head_bytes), kv_head)
            .far_strided(argument!(k, page_bytes), self.pages.page(self.entry))
            .strided(argument!(k, key_bytes), self.pages.place(self.own_key(step)));
        for (pass, top) in (0..).zip(self.map.passes()) {
            let start = own
                .of_lane_among(self.lanes_per_row, pass)
                .item(self.map.start.column, element_bytes as usize);
            let valid_bytes = self.is_live(self.first_key(step) + top).select(CHUNK_BYTES, 0);
            for left in tile.layout.panels() {
                locate(tile.address(self.map.start, [top, left])).copy_async_if(
                    self.map.takes_part(k.constant(top)),
                    start.plus(left * element_bytes),
                    (CHUNK_BYTES, valid_bytes),
                );
            }
        }
    }
}
