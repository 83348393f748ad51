//! A row of register tiles: some lines of X with every panel of V, and what they prefetch meanwhile.

use std::ops::Range;
use std::ptr;

use tilebake_dispatch::internal::{Prefetch, TILE_TURN_BYTES, TileArgs};

use super::{Grid, Job};
use crate::gemm::Routines;
use crate::memory::CACHE_LINE_BYTES;

/// How far prefetches run ahead in a panel, which may come from as far as memory.
pub(super) const PANEL_AHEAD_BYTES: usize = 2048;

/// A block of V.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    /// Each row is a panel.
    pub(super) grid: Grid,
    /// From one k to the next.
    pub(super) pitch: usize,
    /// How far past each k to prefetch.
    pub(super) ahead: usize,
    /// The lanes in use. It is read, and sums are written, up to a whole vector.
    pub(super) width: usize,
    pub(super) routines: &'static Routines,
}

/// Memory that will be wanted soon, shared evenly among the tiles that run until then.
///
/// A tile prefetches along as many rows as it has lines, so the rows go by in strips.
pub(super) struct Upcoming {
    next: Prefetch,
    /// The start of the strip, and the distance to the next.
    strip: Grid,
    strips_left: usize,
    /// The tiles that share a strip, how many have had their turn, and the bytes of each.
    parts: usize,
    taken: usize,
    share: usize,
}

impl Upcoming {
    /// Once all is shared out, tiles ask again for what they have.
    pub(super) fn next_share(&mut self) -> Prefetch {
        if self.taken == self.parts && self.strips_left > 0 {
            (self.strip, self.taken) = (self.strip.at(1, 0), 0);
            self.strips_left -= 1;
        }
        if self.taken == self.parts {
            return Prefetch { step: 0, ..self.next };
        }
        self.next.start = self.strip.start.wrapping_add(self.taken * self.share);
        self.taken += 1;
        self.next
    }
}

impl Job<'_> {
    /// For `rows` of `row_bytes`, and so many `tiles` of these `lines` and `depth`.
    pub(super) fn upcoming(
        &self,
        first: Grid,
        [rows, row_bytes]: [usize; 2],
        [tiles, lines, depth]: [usize; 3],
    ) -> Upcoming {
        let strips = rows.div_ceil(lines).max(1);
        let (parts, turns) =
            ((tiles / strips).max(1), (depth * self.problem.sum_bytes()).div_ceil(TILE_TURN_BYTES));
        let share = row_bytes.div_ceil(parts);
        let next = Prefetch {
            start: first.start,
            pitch: first.pitch,
            step: share.div_ceil(turns).min(CACHE_LINE_BYTES),
        };
        let strip = Grid { pitch: lines * first.pitch, ..first };
        Upcoming { next, strip, strips_left: strips - 1, parts, taken: 0, share }
    }

    /// So many lanes that have been packed into the rows of `grid`.
    pub(super) fn packed_panels(&self, grid: Grid, width: usize) -> Panels {
        let (pitch, routines) =
            (self.schedule.width * self.problem.sum_bytes(), self.problem.routines);
        Panels { grid, pitch, ahead: PANEL_AHEAD_BYTES, width, routines }
    }

    /// The lines, panels and sums must be valid. `prefetch` is told which panel it is for.
    pub(super) unsafe fn multiply(
        &self,
        x: Grid,
        lines: usize,
        v: Panels,
        k: &Range<usize>,
        sums: Grid,
        mut prefetch: impl FnMut(usize) -> Prefetch,
    ) {
        if v.width == 0 {
            return;
        }
        let (width, bytes) = (self.schedule.width, self.problem.sum_bytes());
        let mut args = TileArgs {
            x: x.start,
            x_pitch: x.pitch,
            v: v.grid.start,
            v_pitch: v.pitch,
            v_ahead: v.ahead,
            sums: sums.start,
            sums_pitch: sums.pitch,
            depth: k.len(),
            resumes: k.start,
            next_sums: ptr::null(),
            prefetch: prefetch(0),
        };
        let count = v.width.div_ceil(width);
        let tile = |width: usize| v.routines.tiles[width.div_ceil(v.routines.lanes) - 1][lines - 1];
        let (whole, last) = (tile(width), tile(v.width - (count - 1) * width));
        for next in 1..count {
            let next_sums = args.sums.wrapping_add(width * bytes);
            args.next_sums = next_sums;
            // SAFETY: as the caller promises.
            unsafe { whole(&args) };
            (args.v, args.sums, args.prefetch) =
                (args.v.wrapping_add(v.grid.pitch), next_sums, prefetch(next));
        }
        args.next_sums = sums.at(lines, 0).start;
        // SAFETY: as above.
        unsafe { last(&args) };
    }
}
