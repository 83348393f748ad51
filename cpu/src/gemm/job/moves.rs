//! Packing: factors are widened to the sums' type, and laid out as lines or as panels.

use std::ops::Range;

use tilebake_dispatch::internal::{DType, MoveArgs};

use super::{Band, Grid, Job, blocks};
use crate::element::with_float;
use crate::gemm::{Factor, FactorLayout, Form, portable};

/// Threads share the packing of A in pieces of so many rows, a multiple of every panel's width.
const PIECE_ROWS: usize = 192;
/// How far prefetches run ahead: down short rows, and along long ones.
const AHEAD_ROWS: usize = 8;
const AHEAD_BYTES: usize = 512;

/// Part of a matrix as it is stored.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub(super) start: *const u8,
    pub(super) pitch: usize,
    pub(super) dtype: DType,
    pub(super) size: [usize; 2],
}

impl Source {
    pub(super) fn of(
        factor: &Factor,
        product: [usize; 2],
        lines: &Range<usize>,
        k: &Range<usize>,
    ) -> Self {
        let size = if factor.layout == FactorLayout::AlongK {
            [lines.len(), k.len()]
        } else {
            [k.len(), lines.len()]
        };
        let (pitch, dtype) = (factor.matrices.pitch, factor.matrices.dtype);
        Self { start: factor.at(product, lines.start, k.start), pitch, dtype, size }
    }
}

impl Job<'_> {
    /// Into how many pieces the packing of a band falls.
    pub(super) fn pieces(&self) -> usize {
        let [height, _, depth] = self.schedule.block;
        self.scratch.band(0).map_or(0, |_| match self.schedule.form {
            Form::Decode => height / self.schedule.lines,
            Form::Dot | Form::Pack | Form::Stream | Form::Swap => {
                height.div_ceil(PIECE_ROWS) * self.problem.k.div_ceil(depth)
            }
        })
    }

    /// The caller must have the piece to itself.
    pub(super) unsafe fn pack_piece(&self, band: &Band, piece: usize) {
        let (depth, k) = (self.schedule.block[2], self.problem.k);
        let (row, block) = (piece / k.div_ceil(depth) * PIECE_ROWS, piece % k.div_ceil(depth));
        let (top, to) = (band.rows.start + row, band.block(block));
        let (rows, k) =
            (top..band.rows.end.min(top + PIECE_ROWS), block * depth..k.min((block + 1) * depth));
        let a = &self.call.a;
        if self.schedule.form == Form::Decode {
            // SAFETY: there, a piece is a strip.
            return unsafe { self.stage_strip(band, piece) };
        } else if rows.is_empty() {
            return;
        } else if self.schedule.form == Form::Swap {
            let to = to.at(row / self.schedule.width, 0);
            // SAFETY: the rows are inside A, and the band's scratch is laid out in panels.
            return unsafe { self.pack_panels(a, band.product, rows, k, to) };
        }
        let from = Source::of(a, band.product, &rows, &k);
        let along_k = a.layout == FactorLayout::AlongK;
        let ahead = if along_k { AHEAD_BYTES } else { AHEAD_ROWS * from.pitch };
        // SAFETY: the rows are inside A, and the band's scratch has a line for each.
        unsafe { self.relocate(from, to.at(row, 0), !along_k, ahead) };
    }

    /// Writes each tile's width of lines, which must be in the factor, to a row of `to`.
    pub(super) unsafe fn pack_panels(
        &self,
        factor: &Factor,
        product: [usize; 2],
        lines: Range<usize>,
        k: Range<usize>,
        to: Grid,
    ) {
        let (width, bytes) = (self.schedule.width, self.problem.sum_bytes());
        let along_k = factor.layout == FactorLayout::AlongK;
        let pitch = width * bytes;
        let from = factor.matrices;
        let routines = self.context.kernels.reading(from.dtype);
        // Memory serves long runs best, so a stored row across k goes to all whole panels at once.
        let whole = if along_k { 0 } else { lines.len() / width };
        let mut args = MoveArgs {
            from: factor.at(product, lines.start, k.start),
            from_pitch: width * from.dtype.bytes(),
            to: to.start,
            to_pitch: to.pitch,
            rows: whole,
            columns: width,
            ahead: AHEAD_ROWS * from.pitch,
        };
        for _ in 0..if whole > 0 { k.len() } else { 0 } {
            // SAFETY: as the caller promises.
            unsafe { (routines.copy)(&args) };
            (args.from, args.to) =
                (args.from.wrapping_add(from.pitch), args.to.wrapping_add(pitch));
        }
        for (panel, lines) in blocks(lines, width).enumerate().skip(whole) {
            let (from, to) =
                (Source::of(factor, product, &lines, &k), Grid { pitch, ..to.at(panel, 0) });
            // SAFETY: as the caller promises.
            unsafe {
                // The lanes past the edge are never used, but a stale subnormal there can be slow.
                if !lines.len().is_multiple_of(routines.lanes) {
                    to.start.write_bytes(0, k.len() * pitch);
                }
                self.relocate(from, to, along_k, if along_k { AHEAD_BYTES } else { args.ahead });
            }
        }
    }

    /// Both matrices must be valid. Vectors take what they can, and plain Rust the edges.
    pub(super) unsafe fn relocate(&self, from: Source, to: Grid, transposes: bool, ahead: usize) {
        let routines = self.context.kernels.reading(from.dtype);
        let [rows, columns] = from.size;
        let whole = |count: usize| count - count % routines.lanes;
        let (height, width) = (if transposes { whole(rows) } else { rows }, whole(columns));
        let (vector, plain): (_, unsafe fn(&MoveArgs)) = if transposes {
            (routines.transpose, with_float!(from.dtype, T => portable::transpose::<T>))
        } else {
            (routines.copy, with_float!(from.dtype, T => portable::copy::<T>))
        };
        let part = |routine: unsafe fn(&MoveArgs),
                    [row, column]: [usize; 2],
                    [rows, columns]: [usize; 2]| {
            if rows == 0 || columns == 0 {
                return;
            }
            let [down, along] = if transposes { [column, row] } else { [row, column] };
            let args = MoveArgs {
                from: from.start.wrapping_add(row * from.pitch + column * from.dtype.bytes()),
                from_pitch: from.pitch,
                to: to.at(down, along * self.problem.sum_bytes()).start,
                to_pitch: to.pitch,
                rows,
                columns,
                ahead,
            };
            // SAFETY: the part is inside both matrices.
            unsafe { routine(&args) };
        };
        part(vector, [0, 0], [height, width]);
        part(plain, [0, width], [height, columns - width]);
        part(plain, [height, 0], [rows - height, columns]);
    }
}
