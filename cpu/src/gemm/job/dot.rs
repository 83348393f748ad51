//! The form for a few rows: inner products, which read B once and where it is stored.

use std::ops::Range;

use tilebake_dispatch::internal::{DOT_COLUMNS, DOT_TURN_BYTES, DotArgs, Prefetch};

use super::{Grid, Group, Job, Task, blocks, groups};
use crate::element::{Number, with_float};
use crate::gemm::Factor;
use crate::gemm::portable::Sum;

/// With one pass over B, the hardware's prefetchers do best if ours stay just ahead of the loads.
const AHEAD_BYTES: usize = 256;

impl Job<'_> {
    /// B must be stored along k.
    pub(super) unsafe fn dot(&self, task: &Task, b: &Factor, sums: Grid) {
        let (rows, bytes) = (task.band.rows.len(), self.problem.sum_bytes());
        let totals = Grid { pitch: DOT_COLUMNS * bytes, ..self.scratch.swapped(task.own) };
        // A column that is left over stands for a whole group.
        let singly = |group: Group| {
            let (parts, count) =
                if group.count == DOT_COLUMNS { (1, DOT_COLUMNS) } else { (group.count, 1) };
            (0..parts).map(move |part| Group { first: group.first + part, count, ..group })
        };
        for Group { first, count, spacing } in
            groups(task.columns.len(), DOT_COLUMNS).flat_map(singly)
        {
            let pitch = if count == 1 { 0 } else { spacing * b.matrices.pitch };
            // SAFETY: the columns are inside B, the scratch holds a group's totals, and the sums are
            // the caller's.
            unsafe {
                totals.start.write_bytes(0, rows * totals.pitch);
                self.dot_group(task, b, task.columns.start + first, pitch, totals);
                let to = sums.at(0, first * bytes);
                with_float!(self.problem.routines.dtype, T => scatter::<T>(totals, to, [rows, count], spacing));
            }
        }
    }

    /// Adds the band's products with a group of columns, `pitch` bytes apart.
    unsafe fn dot_group(&self, task: &Task, b: &Factor, column: usize, pitch: usize, sums: Grid) {
        let band = &task.band;
        let dtype = b.matrices.dtype;
        let routines = self.context.kernels.reading(dtype);
        let (k, depth) = (self.problem.k, self.schedule.block[2]);
        let (rows, whole) = (band.rows.len(), k - k % routines.lanes);
        let (passes, start) = (rows.div_ceil(self.schedule.lines), b.at(band.product, column, 0));
        for (index, steps) in blocks(0..whole, depth).enumerate() {
            let block = start.wrapping_add(steps.start * dtype.bytes());
            let block_bytes = steps.len() * dtype.bytes();
            // The first pass over a block brings it to L1. Each prefetches its share of the next.
            let next = match passes {
                1 => block.wrapping_add(AHEAD_BYTES),
                _ if steps.end < whole => block.wrapping_add(block_bytes),
                _ => start.wrapping_add(b.matrices.pitch),
            };
            let (share, step) = (block_bytes / passes, DOT_TURN_BYTES.div_ceil(passes));
            for (pass, some) in blocks(0..rows, rows.div_ceil(passes)).enumerate() {
                let args = DotArgs {
                    a: band.block(index).at(some.start, 0).start,
                    a_pitch: band.a.pitch,
                    b: block,
                    b_pitch: pitch,
                    sums: sums.at(some.start, 0).start,
                    sums_pitch: sums.pitch,
                    depth: steps.len(),
                    prefetch: Prefetch { start: next.wrapping_add(pass * share), pitch, step },
                };
                // SAFETY: the caller vouches for the columns and the sums, and the rows are the band's.
                unsafe { routines.dots[some.len() - 1](&args) };
            }
        }
        for row in 0..if whole < k { rows } else { 0 } {
            let a = band.block(whole / depth).at(row, whole % depth * self.problem.sum_bytes());
            let (a, sums) = (a.start, sums.at(row, 0).start);
            // SAFETY: as above.
            unsafe {
                with_float!(dtype, T => add_tail::<T>(a.cast(), start, pitch, whole..k, sums.cast()))
            };
        }
    }
}

/// The terms that do not fill a vector, for one row and a group of columns. `a` is at the first.
unsafe fn add_tail<T: Number<Wide: Sum>>(
    a: *const T::Wide,
    b: *const u8,
    pitch: usize,
    steps: Range<usize>,
    sums: *mut T::Wide,
) {
    for column in 0..DOT_COLUMNS {
        // SAFETY: the caller vouches for all three.
        unsafe {
            let (b, sum) = (b.add(column * pitch).cast::<T>(), sums.add(column));
            for (index, k) in steps.clone().enumerate() {
                *sum = *sum + *a.add(index) * b.add(k).read().widen();
            }
        }
    }
}

/// Copies a matrix to columns that are `spacing` apart.
unsafe fn scatter<T: Copy>(from: Grid, to: Grid, [rows, columns]: [usize; 2], spacing: usize) {
    for row in 0..rows {
        let [from, to] = [from, to].map(|grid| grid.at(row, 0).start.cast::<T>());
        // SAFETY: the caller vouches for both.
        (0..columns).for_each(|column| unsafe { *to.add(column * spacing) = *from.add(column) });
    }
}
