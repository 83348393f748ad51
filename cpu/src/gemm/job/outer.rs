//! The forms that add outer products to a tile of registers.
//!
//! A few lines of X stay in L1 while they meet every panel of a block of V, which stays in a cache.

use std::ops::Range;

use super::moves::Source;
use super::tiles::{PANEL_AHEAD_BYTES, Panels};
use super::{Grid, Group, Job, Task, blocks, groups};
use crate::gemm::{Factor, FactorLayout, Form};
use crate::memory::CACHE_LINE_BYTES;

/// How far prefetches run ahead in each of several streams from memory.
const NEAR_BYTES: usize = 512;
/// The steps of a tile's lines that are widened at once. They take 12 KiB.
const WIDENED_STEPS: usize = 512;

impl Job<'_> {
    /// X is A, and V is B. The sums must have room for whole vectors.
    pub(super) unsafe fn outer(&self, task: &Task, b: &Factor, sums: Grid) {
        let (Task { band, columns, .. }, bytes) = (task, self.problem.sum_bytes());
        let (rows, width) = (band.rows.len(), self.schedule.width);
        let strips = rows.div_ceil(self.schedule.lines);
        let (lines, across) = (rows.div_ceil(strips), columns.len().div_ceil(width));
        // The first tiles of a row prefetch the next lines of A, unless L2 keeps all of them. The others
        // prefetch the next block of B.
        let keeps_a =
            rows * self.schedule.block[2] * bytes <= self.context.executor.machine.caches[1] / 4;
        let for_a = if keeps_a { 0 } else { across.div_ceil(2) };

        for (index, k) in blocks(0..self.problem.k, self.schedule.block[2]).enumerate() {
            let stored = self.stored_panels(task, b, k.start);
            let packed =
                self.packed_panels(self.scratch.block(task.own), columns.len() - stored.width);
            if packed.width > 0 {
                let rest = columns.start + stored.width..columns.end;
                // SAFETY: the columns are inside B, and the scratch holds a block.
                unsafe { self.pack_panels(b, band.product, rest, k.clone(), packed.grid) };
            }
            let (first, size) = self.next_block(task, b, &k, strips);
            let mut next_b =
                self.upcoming(first, size, [strips * (across - for_a), lines, k.len()]);
            for some in blocks(0..rows, lines) {
                let (x, sums) = (band.block(index).at(some.start, 0), sums.at(some.start, 0));
                let next = if some.end < rows { x.at(lines, 0) } else { band.block(index + 1) };
                let mut next_a =
                    self.upcoming(next, [lines, k.len() * bytes], [for_a, lines, k.len()]);
                let mut prefetch =
                    |panel| if panel < for_a { next_a.next_share() } else { next_b.next_share() };
                let later_sums = sums.at(0, stored.width * bytes);
                // SAFETY: the lines are the band's, and the sums the caller's.
                unsafe {
                    self.multiply(x, some.len(), stored, &k, sums, &mut prefetch);
                    self.multiply(x, some.len(), packed, &k, later_sums, prefetch);
                }
            }
        }
    }

    /// The first columns of a task, as many as are read where they are.
    fn stored_panels(&self, Task { band, columns, .. }: &Task, b: &Factor, k: usize) -> Panels {
        let routines = self.context.kernels.reading(b.matrices.dtype);
        let stored = b.matrices.pitch;
        let panel = self.schedule.width * b.matrices.dtype.bytes();
        let (width, [between, pitch], ahead) = match b.layout {
            FactorLayout::Panels(_) => (columns.len(), [stored, panel], PANEL_AHEAD_BYTES),
            // A block's steps are few, and its next panels lie along them.
            FactorLayout::AcrossK if self.schedule.form == Form::Stream => {
                (columns.len() - columns.len() % routines.lanes, [panel, stored], NEAR_BYTES / 2)
            }
            FactorLayout::AlongK | FactorLayout::AcrossK => (0, [0; 2], 0),
        };
        let grid = Grid { start: b.at(band.product, columns.start, k).cast_mut(), pitch: between };
        Panels { grid, pitch, ahead, width, routines }
    }

    /// The block of B that this thread is likely to want next, and its stored rows and their bytes.
    fn next_block(
        &self,
        Task { band, columns, .. }: &Task,
        b: &Factor,
        k: &Range<usize>,
        strips: usize,
    ) -> (Grid, [usize; 2]) {
        let ([_, width, depth], bytes) = (self.schedule.block, b.matrices.dtype.bytes());
        let (column, step) = if k.end < self.problem.k {
            (columns.start, k.end)
        } else {
            (columns.start + self.threads * width, 0)
        };
        let (count, depth) =
            (width.min(self.problem.n.saturating_sub(column)), depth.min(self.problem.k - step));
        let size = match b.layout {
            FactorLayout::AlongK => [count, depth * bytes],
            // Rows that are not aligned reach into one more line.
            FactorLayout::AcrossK if self.schedule.form == Form::Pack => {
                [depth, count * bytes + CACHE_LINE_BYTES]
            }
            FactorLayout::Panels(panel) if strips > 1 => {
                [count.div_ceil(panel), depth * panel * bytes]
            }
            // Each tile's own prefetches keep its streams going.
            FactorLayout::AcrossK | FactorLayout::Panels(_) => [0; 2],
        };
        let at = |column, step| b.at(band.product, column, step).cast_mut();
        if count > 0 && size[0] > 0 {
            (Grid { start: at(column, step), pitch: b.matrices.pitch }, size)
        } else {
            (Grid { start: at(columns.start, k.start), pitch: 0 }, [0; 2])
        }
    }

    /// X is B, and V is A, so the sums come out transposed. They are turned back at the end. B must
    /// be stored along k.
    pub(super) unsafe fn swapped(&self, task: &Task, b: &Factor, sums: Grid) {
        let (Task { band, columns, .. }, routines) = (task, self.problem.routines);
        let swapped = self.scratch.swapped(task.own);
        for (index, k) in blocks(0..self.problem.k, self.schedule.block[2]).enumerate() {
            let v = self.packed_panels(band.block(index), band.rows.len());
            for Group { first, count, spacing } in groups(columns.len(), self.schedule.lines) {
                let at = |line, step| Grid {
                    start: b.at(band.product, columns.start + line, step).cast_mut(),
                    pitch: spacing * b.matrices.pitch,
                };
                let is_last = first + 1 == spacing && k.end < self.problem.k;
                let next = if is_last { at(0, k.end) } else { at(first + 1, k.start) };
                let Grid { start, pitch } = at(first, k.start);
                let lines =
                    Source { start, pitch, dtype: b.matrices.dtype, size: [count, k.len()] };
                let sums = Grid { pitch: spacing * swapped.pitch, ..swapped.at(first, 0) };
                // SAFETY: the lines are inside B, and the scratch holds a block's sums.
                unsafe { self.broadcast(task, lines, next, v, k.start, sums) };
            }
        }
        // A few whole rows at a time, since the sums may be in D and far from any cache.
        for rows in blocks(0..band.rows.len(), routines.lanes) {
            let start = swapped.at(0, rows.start * self.problem.sum_bytes()).start;
            let size = [columns.len(), rows.len()];
            let from = Source { start, pitch: swapped.pitch, dtype: routines.dtype, size };
            // SAFETY: that is what was just written, and the sums are the caller's.
            unsafe { self.relocate(from, sums.at(rows.start, 0), true, 0) };
        }
    }

    /// Multiplies lines of B, from step `first` on, and prefetches the `next`.
    unsafe fn broadcast(
        &self,
        task: &Task,
        lines: Source,
        next: Grid,
        v: Panels,
        first: usize,
        sums: Grid,
    ) {
        let (Source { dtype, size: [count, depth], .. }, block) =
            (lines, self.scratch.block(task.own));
        let (is_ready, across) = (dtype == v.routines.dtype, v.width.div_ceil(self.schedule.width));
        // A narrower type is widened a little at a time, which stays in L1.
        for steps in blocks(0..depth, if is_ready { depth } else { WIDENED_STEPS }) {
            let stored = Grid { start: lines.start.cast_mut(), pitch: lines.pitch };
            let (stored, bytes) =
                (stored.at(0, steps.start * dtype.bytes()), steps.len() * dtype.bytes());
            let next = match is_ready {
                // With one pass over the lines, prefetches do best just ahead of the loads.
                true if across == 1 => stored.at(0, NEAR_BYTES),
                false if steps.end < depth => stored.at(0, bytes),
                _ => next,
            };
            let mut upcoming = self.upcoming(next, [count, bytes], [across, count, steps.len()]);
            let v = Panels { grid: v.grid.at(0, steps.start * v.pitch), ..v };
            let (x, k) =
                (if is_ready { stored } else { block }, first + steps.start..first + steps.end);
            // SAFETY: the caller vouches for the lines, the panels and the sums. The scratch holds the lines.
            unsafe {
                if !is_ready {
                    let from = Source { start: stored.start, size: [count, k.len()], ..lines };
                    self.relocate(from, block, false, 0);
                }
                self.multiply(x, count, v, &k, sums, |_| upcoming.next_share());
            }
        }
    }
}
