//! A task of many rows. It widens each block of K and V once, and takes all of its panels over it.

use std::ops::Range;
use std::slice;

use tilebake_dispatch::internal::MoveArgs;
use tilebake_dispatch::internal::cpu_attention::{
    BlockArgs, KEYS_IN_TURN, PANEL_VECTORS, RowTable, STRIP, STRIP_BYTES, WidenArgs,
};

use super::rows::{Call, NO_SCORE, Parts, blocks};
use super::sequence::Sequence;

/// A panel loads and stores its sums once for each block, and its scores must stay in L1.
const BLOCK_KEYS: usize = 128;
/// With room for a whole last turn. That also keeps the strips out of each other's cache sets.
const PADDED_KEYS: usize = BLOCK_KEYS + KEYS_IN_TURN;
const STRIP_PITCH: usize = PADDED_KEYS * STRIP_BYTES;
const MOST_WIDTH: usize = PANEL_VECTORS * 16;

/// How a thread's scratch is divided, in floats: K, V, the scores, and then each panel.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The rows of a whole panel.
    pub(super) width: usize,
    depth: usize,
}

impl Layout {
    pub(super) fn new(call: &Call<'_>) -> Self {
        Self { width: PANEL_VECTORS * call.kernels.common.lanes, depth: call.depth }
    }

    fn block(self) -> usize {
        PADDED_KEYS * self.depth
    }

    /// Its queries, its sums and its state, up to a cache line.
    pub(super) fn panel(self) -> usize {
        ((2 * self.depth + 3) * self.width).next_multiple_of(STRIP)
    }

    /// All of it, for so many panels.
    pub(super) fn floats(self, panels: usize) -> usize {
        2 * self.block() + PADDED_KEYS * self.width + panels * self.panel()
    }
}

/// Some rows, with their part of the scratch.
struct Panel {
    rows: Range<usize>,
    vectors: usize,
    width: usize,
    queries: *mut f32,
    sums: *mut f32,
    state: *mut f32,
}

pub(super) struct Task<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) sequence: &'a Sequence,
    pub(super) kv_head: usize,
    /// They start at a multiple of a panel's width.
    pub(super) rows: Range<usize>,
    /// It has [`Layout::floats`] for these rows' panels.
    pub(super) scratch: *mut f32,
}

impl Task<'_> {
    /// The caller must have the rows and the scratch to itself.
    pub(super) unsafe fn run(&self) {
        let mut offsets = [0; BLOCK_KEYS];
        // SAFETY: as the caller promises. Each step leaves what the next one needs.
        unsafe {
            self.panels().for_each(|panel| self.begin(&panel));
            for block in blocks(self.sequence.keys_of(&self.rows), BLOCK_KEYS) {
                self.call.locate(self.sequence, &block, &mut offsets);
                self.widen(&offsets[..block.len()]);
                self.panels().for_each(|panel| self.attend(&panel, &block));
            }
            self.panels().for_each(|panel| self.finish(&panel));
        }
    }

    fn panels(&self) -> impl Iterator<Item = Panel> {
        let layout = Layout::new(self.call);
        let lanes = self.call.kernels.common.lanes;
        blocks(self.rows.clone(), layout.width).enumerate().map(move |(nth, rows)| {
            let vectors = rows.len().div_ceil(lanes);
            let queries = self.scratch.wrapping_add(layout.floats(nth));
            let sums = queries.wrapping_add(layout.depth * layout.width);
            let state = sums.wrapping_add(layout.depth * layout.width);
            Panel { rows, vectors, width: vectors * lanes, queries, sums, state }
        })
    }

    /// K, V and the scores.
    fn shared(&self) -> [*mut f32; 3] {
        let block = Layout::new(self.call).block();
        [self.scratch, self.scratch.wrapping_add(block), self.scratch.wrapping_add(2 * block)]
    }

    unsafe fn transpose(&self, from: *const f32, to: *mut f32, [rows, columns]: [usize; 2]) {
        let args = MoveArgs {
            from: from.cast(),
            from_pitch: columns * size_of::<f32>(),
            to: to.cast(),
            to_pitch: rows * size_of::<f32>(),
            rows,
            columns,
            ahead: 0,
        };
        // SAFETY: the caller vouches for both matrices, whose sides are whole vectors.
        unsafe { (self.call.kernels.common.transpose)(&args) }
    }

    unsafe fn begin(&self, panel: &Panel) {
        let call = self.call;
        let offsets = &mut [0; MOST_WIDTH][..panel.width];
        let pitches = [call.row_bytes(), STRIP_BYTES];
        // SAFETY: the queries and the sums each have room for the panel's rows, and the state for
        // three lines. The rows pass through the sums on their way.
        unsafe {
            call.widen_queries(
                (self.sequence, self.kv_head),
                &panel.rows,
                offsets,
                panel.sums,
                pitches,
            );
            self.transpose(panel.sums, panel.queries, [panel.width, call.depth]);
            panel.sums.write_bytes(0, panel.width * call.depth);
            slice::from_raw_parts_mut(panel.state, panel.width).fill(NO_SCORE);
            panel.state.add(panel.width).write_bytes(0, panel.width);
        }
    }

    /// The offsets are those of a block's live keys.
    unsafe fn widen(&self, offsets: &[usize]) {
        let [k, v] = self.call.cache(self.kv_head);
        // A few rows on, unless a page ends there.
        let ahead = offsets[offsets.len().min(KEYS_IN_TURN + 1) - 1].wrapping_sub(offsets[0]);
        for (start, to) in [k, v].into_iter().zip(self.shared()) {
            let args = WidenArgs {
                from: RowTable { start, offsets: offsets.as_ptr(), ahead },
                rows: offsets.len(),
                depth: self.call.depth,
                to,
                row_pitch: STRIP_BYTES,
                strip_pitch: STRIP_PITCH,
            };
            // SAFETY: live keys lie in the cache, and the scratch has room for a block of each.
            unsafe { (self.call.kernels.stored.widen)(&args) }
        }
    }

    /// Takes a panel over those keys of a widened block that any of its rows sees.
    unsafe fn attend(&self, panel: &Panel, block: &Range<usize>) {
        let seen = self.sequence.keys_of(&panel.rows);
        let keys = seen.start.max(block.start)..seen.end.min(block.end);
        if keys.is_empty() {
            return;
        }
        let steps = &self.call.kernels.common.panels[panel.vectors - 1];
        let [k, v, scores] = self.shared();
        let from = |strips: *mut f32| RowTable {
            start: strips.wrapping_add((keys.start - block.start) * STRIP).cast(),
            offsets: std::ptr::null(),
            ahead: 0,
        };
        let args = BlockArgs {
            queries: panel.queries,
            sums: panel.sums,
            state: panel.state,
            scores,
            lines: keys.len(),
            factors: &self.call.factors,
            block: from(k),
            pitch: STRIP_PITCH,
            keys: keys.len(),
            depth: self.call.depth,
        };
        // SAFETY: all of it is the task's scratch, which has room for a whole last turn of keys.
        unsafe {
            (steps.scores)(&args);
            if self.sequence.variant.soft_cap.is_some() {
                (steps.cap)(&args);
            }
            let scores = slice::from_raw_parts_mut(scores, keys.len() * panel.width);
            self.sequence.mask(&panel.rows, &keys, scores, panel.width);
            (steps.weights)(&args);
            (steps.values)(&BlockArgs { block: from(v), ..args });
        }
    }

    unsafe fn finish(&self, panel: &Panel) {
        let call = self.call;
        // SAFETY: the queries are no longer needed, and make room for the rows. Those are the task's.
        unsafe {
            self.transpose(panel.sums, panel.queries, [call.depth, panel.width]);
            for (lane, row) in panel.rows.clone().enumerate() {
                let parts = Parts {
                    sums: panel.queries.add(lane * call.depth),
                    pitch: 0,
                    greatest: &mut [panel.state.add(lane).read()],
                    totals: &[panel.state.add(panel.width + lane).read()],
                };
                call.finish((self.sequence, self.kv_head), row, parts);
            }
        }
    }
}
