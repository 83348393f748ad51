//! How warps share a tile, within the registers that they have.

use std::cmp::Reverse;

use tilebake_dispatch::internal::BAND_ROWS;
use tilebake_dispatch::{Operand, Tile};

use super::resources::Block;
use super::unit;
use crate::ops::gemm::forms::promotion;
use crate::ops::gemm::operands::record;
use crate::ops::gemm::output;
use crate::ptx::WARP_SIZE;
use crate::tiles::occupancy::{QUADRANTS, register_limit};
use crate::tiles::{WORD_BYTES, quantised};

const MAX_WARPS: u32 = 32;
const SECTOR_BYTES: u32 = 32;

impl Block {
    fn divides(self, [down, across]: [u32; 2]) -> bool {
        self.tile.m.is_multiple_of(down * self.unit().m)
            && self.tile.n.is_multiple_of(across * self.unit().n)
    }

    /// Every way to share the tile among warps.
    fn warp_grids(self) -> impl Iterator<Item = [u32; 2]> {
        (1..=MAX_WARPS)
            .flat_map(|down| (1..=MAX_WARPS / down).map(move |across| [down, across]))
            .filter(move |&warps| self.divides(warps))
    }

    /// The registers that a thread needs: sums, two sets of fragments, and addresses.
    ///
    /// The allowance for addresses comes from what ptxas uses, and a test sweeps it over many tiles.
    pub(super) fn registers(self, [down, across]: [u32; 2]) -> u32 {
        let Self { arch, signature, tile, splits } = self;
        let (rows, columns, threads) = (tile.m / down, tile.n / across, down * across * WARP_SIZE);
        let (all_columns, depth) =
            (signature.products() * columns, unit::slice_depth(arch, signature));
        let element_bytes = signature.dtype.bytes() as u32;
        let sums = rows * columns * signature.sum_bytes() / WORD_BYTES / WARP_SIZE;
        let lane_elements = if signature.uses_tensor_cores(arch) {
            (rows + all_columns) * depth / WARP_SIZE
        } else {
            rows / 8 + all_columns / 4
        };
        let fragments = match record(signature, Operand::B) {
            None => 2 * lane_elements * element_bytes / WORD_BYTES,
            Some(record) => {
                2 * rows * depth / WARP_SIZE * element_bytes / WORD_BYTES
                    + quantised::registers(&record, all_columns / BAND_ROWS)
            }
        };
        let (mut copies, mut in_flight) = (0, 0);
        for layout in self.layouts() {
            let (bytes, per_copy) =
                (layout.rows * layout.columns * layout.element_bytes, layout.widest_copy_bytes());
            let count = bytes.div_ceil(threads * per_copy);
            copies += count;
            in_flight += if self.has_cp_async() { 0 } else { count * per_copy / WORD_BYTES };
        }
        // With an odd number of slices, the two sets of fragments swap places on each turn of the loop.
        let swap = if tile.k > depth && !tile.k.is_multiple_of(2 * depth) { 12 } else { 0 };
        let promotion = if signature.promotes() {
            sums + promotion::registers(signature, [rows, columns])
        } else {
            0
        };
        let widened =
            if signature.dtype.is_fp8() && arch.emulates_fp8_mma() { fragments + 16 } else { 0 };
        // A group has its end, its weights' addresses, and a row of A for each copy.
        let jobs = if splits {
            32
        } else if signature.groups.is_some() {
            16
        } else {
            0
        };
        // Where the fragments are few, the loads of an unaligned operand need more than they do.
        let multiplying = (fragments + in_flight).max(32) + promotion + widened + swap;
        sums + multiplying.max(32 + output::extra_registers(signature)) + jobs + 44 + copies.max(12)
    }

    fn has_registers(self, warps: [u32; 2]) -> bool {
        self.registers(warps) <= register_limit(warps[0] * warps[1])
    }

    fn register_shortage(self, warps @ [down, across]: [u32; 2]) -> String {
        let Self { arch, tile, splits, .. } = self;
        format!(
            "{tile} with {down}x{across} warps{} needs about {} registers for each thread; \
             {arch} allows {} with that many warps",
            if splits { " and `split`" } else { "" },
            self.registers(warps),
            register_limit(down * across),
        )
    }

    /// Keeps all four quadrants equally busy, then reads the least from shared memory, and then
    /// writes whole sectors of D.
    fn best_warps(self) -> Option<[u32; 2]> {
        // Each warp that multiplies quantised weights widens them again.
        let weight_cost = if self.signature.weights.is_some() { 8 } else { 1 };
        self.warp_grids().filter(|&warps| self.has_registers(warps)).min_by_key(
            |&[down, across]| {
                let warps = down * across;
                let busy_percent = 100 * warps / warps.next_multiple_of(QUADRANTS);
                let splits_sectors =
                    self.tile.n / across * (self.signature.output.bytes() as u32) < SECTOR_BYTES;
                (
                    Reverse(busy_percent),
                    self.tile.m * across
                        + weight_cost * self.signature.products() * self.tile.n * down,
                    splits_sectors,
                )
            },
        )
    }

    pub(super) fn choose_warps(self) -> Result<[u32; 2], String> {
        self.best_warps().ok_or_else(|| {
            let excess = |&warps: &[u32; 2]| {
                100 * self.registers(warps) / register_limit(warps[0] * warps[1])
            };
            let shortage =
                self.register_shortage(self.warp_grids().min_by_key(excess).unwrap_or([1, 1]));
            format!("{shortage}, and no other grid of warps does better; {} fits", self.shrink())
        })
    }

    /// Halves the longer side of the tile until it has the registers that it needs.
    fn shrink(mut self) -> Tile {
        let unit = self.unit();
        while self.best_warps().is_none() && (self.tile.m, self.tile.n) != (unit.m, unit.n) {
            let (tile, halve) =
                (&mut self.tile, |side: u32, unit| (side / 2).next_multiple_of(unit));
            if tile.m > unit.m && tile.m >= tile.n {
                tile.m = halve(tile.m, unit.m);
            } else {
                tile.n = halve(tile.n, unit.n);
            }
        }
        // Through registers, even the narrowest tile can be too deep.
        if self.best_warps().is_none() { unit } else { self.tile }
    }

    pub(super) fn check_warps(self, warps @ [down, across]: [u32; 2]) -> Result<[u32; 2], String> {
        let problem = if !(1..=MAX_WARPS).contains(&down.saturating_mul(across)) {
            format!("a block has from 1 to {MAX_WARPS} warps, not {down}x{across}")
        } else if !self.divides(warps) {
            format!(
                "{down}x{across} warps do not cut {} into multiples of {}x{}",
                self.tile,
                self.unit().m,
                self.unit().n
            )
        } else if !self.has_registers(warps) {
            self.register_shortage(warps)
        } else {
            return Ok(warps);
        };
        Err(match self.best_warps() {
            Some([down, across]) => format!("{problem}; {down}x{across} warps fit"),
            None => format!("{problem}; tile {} fits with `warps` left out", self.shrink()),
        })
    }
}
