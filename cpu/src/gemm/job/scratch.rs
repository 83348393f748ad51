//! How a call divides its workspace: the bands of A that all threads share, and then each one's own.

use tilebake_dispatch::internal::{DType, PANEL_ROWS};
use tilebake_weights::internal::BLOCK;

use super::Grid;
use crate::gemm::{Factor, Form, Problem};
use crate::memory::CACHE_LINE_BYTES;
use crate::threads::Machine;
use crate::{Error, Schedule, Workspace};

/// So many rows, so many bytes apart. Sizes saturate, and then cannot be allocated.
#[derive(Clone, Copy, Default)]
pub(super) struct Area {
    rows: usize,
    pitch: usize,
}

impl Area {
    /// An odd number of cache lines to a row spreads a column over all the sets of a cache.
    pub(super) fn new(rows: usize, row_bytes: usize) -> Self {
        let pitch = (row_bytes.div_ceil(CACHE_LINE_BYTES) | 1).saturating_mul(CACHE_LINE_BYTES);
        Self { rows, pitch }
    }

    pub(super) fn bytes(self) -> usize {
        self.rows.saturating_mul(self.pitch)
    }

    pub(super) fn at(self, start: *mut u8, offset: usize) -> Grid {
        Grid { start: start.wrapping_add(offset), pitch: self.pitch }
    }
}

pub(super) struct Scratch {
    start: *mut u8,
    /// How many are packed at once.
    pub(super) bands: usize,
    /// One block of K of a band, which the others follow. Nothing if A is read where it is stored.
    band: Option<Area>,
    band_bytes: usize,
    /// A thread's packed block of B, its sums as the kernels leave them, and its sums for each product.
    block: Area,
    swapped: Area,
    sums: Area,
    own_bytes: usize,
}

impl Scratch {
    pub(super) fn new(
        machine: &Machine,
        problem: &Problem,
        schedule: &Schedule,
        a: &Factor,
        threads: usize,
        workspace: &mut Workspace,
    ) -> Result<Self, Error> {
        let one = Self::layout(problem, schedule, a.matrices.dtype);
        let all = problem.count * problem.m.div_ceil(schedule.block[0]);
        let room = (machine.caches[2] / 2).checked_div(one.band_bytes);
        let own = Self { bands: room.map_or(all, |room| room.clamp(1, all)), ..one };
        let start = workspace.0.reserve(own.bytes(threads))?;
        Ok(own.at(start))
    }

    /// For one band at a time of an A of this type. It has no memory yet.
    pub(super) fn layout(problem: &Problem, schedule: &Schedule, a: DType) -> Self {
        let Schedule { form, lines, width, block: [m, n, k], .. } = *schedule;
        let bytes = problem.sum_bytes();
        let row_bytes = k.saturating_mul(bytes);
        // A staged strip has all of its K together.
        let deep = if form == Form::Decode { 1 } else { problem.k.div_ceil(k) };
        let band = match form {
            _ if problem.k == 0 => None,
            Form::Decode => {
                let block_bytes = lines * problem.decoder().staging.bytes();
                Some(Area::new(m / lines, block_bytes.saturating_mul(problem.k / BLOCK)))
            }
            Form::Swap => Some(Area::new(m / width, row_bytes.saturating_mul(width))),
            Form::Dot | Form::Pack | Form::Stream => {
                (schedule.copies_a || a != problem.routines.dtype).then(|| Area::new(m, row_bytes))
            }
        };
        let panels = |count| Area::new(count, row_bytes.saturating_mul(width));
        let (block, swapped) = match form {
            Form::Dot => (Area::default(), Area::new(width, m.saturating_mul(bytes))),
            Form::Pack | Form::Stream => (panels(n / width), Area::default()),
            Form::Decode => Default::default(),
            Form::Swap => (Area::new(lines, row_bytes), Area::new(n, m.saturating_mul(bytes))),
        };
        // The tile of the last strip may be wider than the others, and reach past the block.
        let overhang = problem.decoder.map_or(0, |decoder| decoder.tiles[0].width() - PANEL_ROWS);
        let sums = Area::new(m, (n + overhang).saturating_mul(bytes));

        let band_bytes = band.map_or(0, |band| band.bytes().saturating_mul(deep));
        let own = [block.bytes(), swapped.bytes(), sums.bytes().saturating_mul(problem.factors)];
        let own_bytes = own.into_iter().fold(0, usize::saturating_add);
        let start = std::ptr::null_mut();
        Self { start, bands: 1, band, band_bytes, block, swapped, sums, own_bytes }
    }

    pub(super) fn bytes(&self, threads: usize) -> usize {
        let shared = self.band_bytes.saturating_mul(self.bands);
        self.own_bytes.saturating_mul(threads).saturating_add(shared)
    }

    pub(super) fn at(self, start: *mut u8) -> Self {
        Self { start, ..self }
    }

    /// Its first block of K, and the distance to the next.
    pub(super) fn band(&self, index: usize) -> Option<(Grid, usize)> {
        self.band.map(|band| (band.at(self.start, index * self.band_bytes), band.bytes()))
    }

    pub(super) fn own(&self, seat: usize) -> *mut u8 {
        self.start.wrapping_add(self.bytes(seat))
    }

    pub(super) fn block(&self, own: *mut u8) -> Grid {
        self.block.at(own, 0)
    }

    pub(super) fn swapped(&self, own: *mut u8) -> Grid {
        self.swapped.at(own, self.block.bytes())
    }

    pub(super) fn sums(&self, own: *mut u8, factor: usize) -> Grid {
        self.sums.at(own, self.block.bytes() + self.swapped.bytes() + factor * self.sums.bytes())
    }
}
