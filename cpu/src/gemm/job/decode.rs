//! The form for quantised weights, which its tiles decode as they go.
//!
//! The rows of a band go in strips of a tile's height. Each strip is staged once for all tasks, with
//! its rows side by side for one block of K after another.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::{array, ptr};

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::{DecodeArgs, PANEL_ROWS, Panel, StageArgs};
use tilebake_weights::internal::BLOCK;

use super::moves::Source;
use super::{Band, Grid, Job, Task, blocks};
use crate::Isa;
use crate::element::{Number, with_float};
use crate::gemm::{DecodeTile, Decoder, Factor};

/// The activations that are widened or gathered at once. They take 4 KiB of the stack.
const WIDENED: usize = 1024;
/// How far prefetches run ahead, over all of a tile's panels. The first is from a Zen 3, where the
/// second is a tenth slower, and the second from a Zen 5.
const AHEAD_BYTES: usize = 2560;
const AVX512_AHEAD_BYTES: usize = 10 << 10;

/// One tile's panels, and the blocks of them that it is to multiply.
#[derive(Clone, Copy)]
struct Stretch {
    /// At the first of those blocks in the first panel.
    start: *const u8,
    pitch: usize,
    /// Those that belong to the task. The tile's others repeat the last, into sums that nobody reads.
    panels: usize,
    blocks: usize,
    /// Where the next tile starts.
    next: *const u8,
}

impl Job<'_> {
    /// The caller must have the strip to itself.
    pub(super) unsafe fn stage_strip(&self, band: &Band, strip: usize) {
        let decoder = self.problem.decoder();
        let Some(rows) = blocks(band.rows.clone(), self.schedule.lines).nth(strip) else { return };
        let (height, bytes) = (decoder.tile(rows.len()).rows, decoder.staging.bytes());
        let is_ready = self.call.a.matrices.dtype == DType::F32 && self.call.order.is_none();
        let mut widened = MaybeUninit::<[f32; WIDENED]>::uninit();
        // A tile that is taller than the strip gets the last row again.
        for (line, row) in (rows.start..).take(height).map(|row| row.min(rows.end - 1)).enumerate()
        {
            for k in blocks(0..self.problem.k, if is_ready { usize::MAX } else { WIDENED }) {
                let mut args = StageArgs {
                    from: self.call.a.at(band.product, row, k.start),
                    to: band.a.at(strip, (k.start / BLOCK * height + line) * bytes).start,
                    to_pitch: height * bytes,
                    blocks: k.len() / BLOCK,
                };
                // SAFETY: the row is inside A, and the band's scratch holds strips of the tallest tile.
                unsafe {
                    if !is_ready {
                        args.from = widened.as_ptr().cast();
                        self.widen(band.product, row, k, widened.as_mut_ptr().cast());
                    }
                    (decoder.stage)(&args);
                }
            }
        }
    }

    /// Writes part of a row of A as f32, in the order of the weights' columns.
    unsafe fn widen(&self, product: [usize; 2], row: usize, k: Range<usize>, to: *mut f32) {
        let a = &self.call.a;
        let Some(order) = self.call.order else {
            let from = Source::of(a, product, &(row..row + 1), &k);
            let ahead = k.len() * from.dtype.bytes();
            // SAFETY: the caller vouches for both.
            return unsafe {
                self.relocate(from, Grid { start: to.cast(), pitch: 0 }, false, ahead)
            };
        };
        let row = a.at(product, row, 0);
        // SAFETY: as above, and an order has only columns below k.
        unsafe { with_float!(a.matrices.dtype, T => gather::<T>(row.cast(), &order[k], to)) };
    }

    /// The weights that a thread is likely to read once it has finished with these.
    fn after(&self, Task { band, columns, .. }: &Task, b: &Factor) -> *const u8 {
        match &self.call.second {
            Some(second) if !ptr::eq(b, second) => second.at(band.product, columns.start, 0),
            Some(_) | None => self.call.b.at(band.product, columns.end, 0),
        }
    }

    /// The sums must have room for whole tiles.
    pub(super) unsafe fn decode(&self, task: &Task, b: &Factor, sums: Grid) {
        let decoder = self.problem.decoder();
        let (Task { band, columns, .. }, panel) = (task, decoder.panel());
        let (lines, depth) = (self.schedule.lines, self.schedule.block[2] / BLOCK);
        let all_blocks = self.problem.k / BLOCK;
        let at = |column, block| b.at(band.product, column, 0).wrapping_add(panel.bytes(block));
        for k in blocks(0..all_blocks, depth) {
            for (strip, rows) in blocks(0..band.rows.len(), lines).enumerate() {
                let tile = decoder.tile(rows.len());
                let x = band.a.at(strip, k.start * tile.rows * decoder.staging.bytes()).start;
                if k.start == 0 {
                    let bytes = tile.rows * sums.pitch;
                    // SAFETY: the sums have those rows.
                    unsafe { sums.at(rows.start, 0).start.write_bytes(0, bytes) };
                }
                let after_strip = match rows.end < band.rows.len() {
                    true => at(columns.start, k.start),
                    false if k.end < all_blocks => at(columns.start, k.end),
                    false => self.after(task, b),
                };
                for own in blocks(columns.clone(), tile.width()) {
                    let stretch = Stretch {
                        start: at(own.start, k.start),
                        pitch: b.matrices.pitch,
                        panels: own.len().div_ceil(PANEL_ROWS),
                        blocks: k.len(),
                        next: if own.end < columns.end {
                            at(own.end, k.start)
                        } else {
                            after_strip
                        },
                    };
                    let sums = sums.at(rows.start, (own.start - columns.start) * size_of::<f32>());
                    // SAFETY: the panels are inside B, the strip is staged, and the sums are the caller's.
                    unsafe { stretch.multiply(decoder, tile, &panel, x, sums) };
                }
            }
        }
    }
}

/// `row` must have these columns, and `to` room for as many values.
unsafe fn gather<T: Number<Wide: Into<f64>>>(row: *const T, columns: &[u32], to: *mut f32) {
    for (place, &column) in columns.iter().enumerate() {
        // SAFETY: as the caller promises.
        unsafe { to.add(place).write(row.add(column as usize).read().widen().into() as f32) };
    }
}

impl Stretch {
    /// It goes in two parts, so that the end can prefetch the start of the next tile's panels.
    unsafe fn multiply(
        self,
        decoder: &Decoder,
        tile: &DecodeTile,
        panel: &Panel,
        x: *const u8,
        sums: Grid,
    ) {
        let record_bytes = panel.bytes(panel.blocks);
        let ahead = if decoder.isa == Isa::Avx512 { AVX512_AHEAD_BYTES } else { AHEAD_BYTES };
        let records_ahead = (ahead / (tile.panels * record_bytes)).max(1);
        let end = self.blocks.div_ceil(panel.blocks).saturating_sub(records_ahead) * panel.blocks;
        let to_next = self.next.addr().wrapping_sub(self.start.addr() + panel.bytes(end));
        for (part, ahead) in [(0..end, records_ahead * record_bytes), (end..self.blocks, to_next)] {
            let start = self.start.wrapping_add(panel.bytes(part.start));
            let args = DecodeArgs {
                x: x.wrapping_add(part.start * tile.rows * decoder.staging.bytes()),
                panels: array::from_fn(|nth| {
                    start.wrapping_add(nth.min(self.panels - 1) * self.pitch)
                }),
                ahead,
                sums: sums.start,
                sums_pitch: sums.pitch,
                blocks: part.len(),
                panel: ptr::from_ref(panel),
            };
            // SAFETY: as the caller promises.
            unsafe { (tile.run)(&args) };
        }
    }
}
