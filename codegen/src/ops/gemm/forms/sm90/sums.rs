//! A consumer warp's share of a tile: which lines it sums, and where they go in D.
//!
//! One factor lies on `wgmma`'s side of 64 lines: A, or in the swapped form B. A warpgroup has lines
//! of its own in that factor, and in each 64 of them its warps have a band of 16 each.

use tilebake_dispatch::internal::Record;

use super::resources::{bands, oriented};
use super::{Block, store};
use crate::ops::gemm::output::{Output, staging};
use crate::ops::gemm::scheduler::{Job, pieces};
use crate::ptx::U32;
use crate::tiles::ring::stage::Slot;
use crate::tiles::ring::wgmma::{Multiply, WGMMA_M};
use crate::tiles::{Accumulator, Arrangement, MMA_M, Point, WARPS_PER_GROUP};

pub(super) struct WarpSums<'k> {
    pub(super) block: Block<'k>,
    warp: U32<'k>,
    /// The first of the warpgroup's lines, and of this warp's.
    group_first: U32<'k>,
    pub(super) warp_first: U32<'k>,
    pub(super) products: Vec<Accumulator<'k>>,
}

impl<'k> WarpSums<'k> {
    pub(super) fn new(block: Block<'k>, warp: U32<'k>) -> Self {
        let Block { k, config, memory, .. } = block;
        let schedule = &config.schedule;
        let lines = bands(schedule) * MMA_M;
        let group_first = if schedule.tile_warps() > WARPS_PER_GROUP {
            warp / WARPS_PER_GROUP * (WARPS_PER_GROUP * lines)
        } else {
            k.constant(0)
        };
        let warp_first = group_first + warp % WARPS_PER_GROUP * MMA_M;
        let [_, columns] = oriented(schedule.form, [schedule.tile.m, memory.columns]);
        let arrangement = Arrangement { band_pitch: WGMMA_M, ..Arrangement::of_mma(k) };
        let products = (0..config.signature.products())
            .map(|_| Accumulator::new(k, config.signature.dtype, [lines, columns], arrangement))
            .collect();
        Self { block, warp, group_first, warp_first, products }
    }

    /// From a place along the side of 64 lines to the rows and columns of D.
    fn along_m_and_n(&self, line: U32<'k>) -> [U32<'k>; 2] {
        oriented(self.block.config.schedule.form, [line, self.block.k.constant(0)])
    }

    /// Where the warpgroup's lines start in one of a stage's tiles.
    pub(super) fn first_line(&self, slot: Slot) -> U32<'k> {
        let [in_a, in_b] = self.along_m_and_n(self.group_first);
        if slot.index == 0 { in_a } else { in_b }
    }

    /// Where this warp's first band lies in D.
    pub(super) fn corner(&self, job: &Job<'k>) -> Point<'k> {
        let [below, right] = self.along_m_and_n(self.warp_first);
        job.corner.plus(below, right)
    }

    /// That of the weights, if they are quantised.
    pub(super) fn record(&self) -> Option<Record> {
        self.block.config.signature.weights.map(Record::of)
    }

    pub(super) fn clear(&self) {
        self.products.iter().for_each(Accumulator::clear);
    }

    /// The number of each product, with that of each of its bands.
    pub(super) fn bands(&self) -> impl Iterator<Item = (usize, u32)> {
        let bands = self.products[0].bands();
        (0..self.products.len())
            .flat_map(move |product| (0..bands).map(move |band| (product, band)))
    }

    pub(super) fn multiply(&self, (product, band): (usize, u32)) -> Multiply<'k> {
        let Block { config, memory, .. } = self.block;
        let factors = [0, 1 + product].map(|part| memory.parts[part].slot);
        let [rows, columns] = oriented(config.schedule.form, factors);
        let sums = self.products[product].band(band).to_vec();
        Multiply { sums, rows, first_row: band * WGMMA_M, columns }
    }

    /// Those of a whole step. Where one `wgmma` can take both Bs, A is read from shared memory once.
    pub(super) fn multiplies(&self) -> Vec<Multiply<'k>> {
        let Block { config, memory, .. } = self.block;
        if config.schedule.form.facts().swaps_factors || !memory.weights_are_joined() {
            return self.bands().map(|band| self.multiply(band)).collect();
        }
        let joined = |band| Multiply {
            sums: self.products.iter().flat_map(|sums| sums.band(band)).copied().collect(),
            ..self.multiply((0, band))
        };
        (0..self.products[0].bands()).map(joined).collect()
    }

    /// Adds them to the other pieces of a split tile, and writes D from `corner` on.
    pub(super) fn store(&self, job: &Job<'k>, corner: Point<'k>) {
        let Block { k, config, memory, .. } = self.block;
        let schedule = &config.schedule;
        let [lines, columns] = oriented(schedule.form, [schedule.tile.m, schedule.tile.n]);
        let sums: Vec<_> = self.products.iter().map(|sums| sums.narrowed(columns)).collect();
        let staging = memory.staging(k, self.warp);
        let write = || {
            if schedule.form.facts().swaps_factors {
                staging::store_transposed(&Output::new(job.gemm), corner, &sums, staging);
            } else {
                store::store(job.gemm, corner, &sums, staging);
            }
        };
        // In a short tile, the later warps have multiplied what is no part of A.
        let has_lines = if lines < WGMMA_M { self.warp_first.lt(lines) } else { k.constant(true) };
        let takes_turns = schedule.form.facts().takes_turns;
        let warp = if takes_turns { self.warp % schedule.tile_warps() } else { self.warp };
        let warps = schedule.tile_warps().min(lines / MMA_M);
        k.when(has_lines, || {
            pieces::combine(job, (warp, warps), corner, &Accumulator::registers(&sums), write);
        });
    }
}
