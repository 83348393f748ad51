//! What a tile takes from an SM: whether it can be built, and the choices that the user left open.

use std::cmp::Reverse;

use tilebake_dispatch::internal::{Schedule, reserved_shared_bytes};
use tilebake_dispatch::{Arch, Form, Tile};

use super::fragments::MMA_K;
use super::loader::ELEMENT_BYTES;
use crate::gemm::accumulator::{MMA_M, MMA_N};
use crate::gemm::epilogue;
use crate::gemm::layout::CHUNK_BYTES;
use crate::gemm::limits::{
    self, Knobs, Misfit, QUADRANTS, STAGES, register_limit, shared_bytes_per_sm,
};
use crate::ptx::WARP_SIZE;

/// The longest side of a tile, and its greatest depth. Both bound the length of the PTX.
const LARGEST: Tile = Tile { m: 512, n: 512, k: 256 };
const MAX_WARPS: u32 = 32;
/// A ring of this size covers the latency of DRAM and leaves room for a second block.
const PREFERRED_RING_BYTES: u32 = 64 * 1024;

/// A tile on an architecture, with or without the loop over jobs that splitting K needs.
#[derive(Clone, Copy)]
struct Block {
    arch: Arch,
    tile: Tile,
    splits: bool,
}

/// Checks a tile against an architecture, and chooses the warps and stages that are not given.
pub(in crate::gemm) fn fit(arch: Arch, tile: Tile, knobs: &Knobs) -> Result<Schedule, Misfit> {
    let unit = Tile { m: MMA_M, n: MMA_N, k: MMA_K };
    limits::check_sides(tile, unit, LARGEST, "tensor-core instructions")?;
    let stages = knobs.stages.unwrap_or_else(|| choose_stages(arch, tile));
    check_ring(arch, tile, stages).map_err(Misfit::Tile)?;
    let block = Block { arch, tile, splits: knobs.splits.unwrap_or(false) };
    let warps = match knobs.warps {
        Some(warps) => block.check_warps(warps).map_err(Misfit::Warps)?,
        None => block.choose_warps().map_err(Misfit::Tile)?,
    };

    // The epilogue reuses the ring's memory. Registers bound its need to 64 KiB, which always fits.
    let staging_bytes = warps[0] * warps[1] * epilogue::staging_bytes(tile.n / warps[1]);
    let shared_bytes = staging_bytes.max(stages * stage_bytes(tile));
    let threads = warps[0] * warps[1] * WARP_SIZE;
    Ok(Schedule {
        form: Form::Multistage,
        tile,
        warps,
        cluster: [1, 1],
        stages,
        splits: block.splits,
        threads,
        shared_bytes,
        blocks_per_sm: limits::blocks_per_sm(arch, threads, block.registers(warps), shared_bytes),
    })
}

fn divides(tile: Tile, [down, across]: [u32; 2]) -> bool {
    tile.m.is_multiple_of(down * MMA_M) && tile.n.is_multiple_of(across * MMA_N)
}

/// Every way to share a tile among warps.
fn warp_grids(tile: Tile) -> impl Iterator<Item = [u32; 2]> {
    (1..=MAX_WARPS)
        .flat_map(|down| (1..=MAX_WARPS / down).map(move |across| [down, across]))
        .filter(move |&warps| divides(tile, warps))
}

impl Block {
    /// The registers that a thread needs: sums, two sets of fragments, and addresses.
    ///
    /// The allowance for addresses comes from what ptxas uses, and a test sweeps it over many tiles.
    fn registers(self, [down, across]: [u32; 2]) -> u32 {
        let tile = self.tile;
        let (rows, columns) = (tile.m / down, tile.n / across);
        let sums = rows * columns / WARP_SIZE;
        let fragments = 2 * (rows + columns) * MMA_K / 2 / WARP_SIZE;
        let copies = stage_bytes(tile).div_ceil(down * across * WARP_SIZE * CHUNK_BYTES);
        // With an odd number of slices, the two sets of fragments swap places on each turn of the loop.
        let swap = if tile.k > MMA_K && !tile.k.is_multiple_of(2 * MMA_K) { 12 } else { 0 };
        let jobs = if self.splits { 32 } else { 0 };
        // Where the fragments are few, the loads of an unaligned operand need more than they do.
        sums + fragments.max(32) + swap + jobs + 50 + copies.max(12) / 2
    }

    fn has_registers(self, warps: [u32; 2]) -> bool {
        self.registers(warps) <= register_limit(warps[0] * warps[1])
    }

    fn register_shortage(self, warps @ [down, across]: [u32; 2]) -> String {
        let Self { arch, tile, splits } = self;
        format!(
            "{tile} with {down}x{across} warps{} needs about {} registers for each thread; \
             {arch} allows {} with that many warps",
            if splits { " and `split`" } else { "" },
            self.registers(warps),
            register_limit(down * across),
        )
    }

    /// Keeps all four tensor cores equally busy, and then reads the least from shared memory.
    fn best_warps(self) -> Option<[u32; 2]> {
        warp_grids(self.tile).filter(|&warps| self.has_registers(warps)).min_by_key(
            |&[down, across]| {
                let warps = down * across;
                let busy_percent = 100 * warps / warps.next_multiple_of(QUADRANTS);
                (Reverse(busy_percent), self.tile.m * across + self.tile.n * down)
            },
        )
    }

    fn choose_warps(self) -> Result<[u32; 2], String> {
        self.best_warps().ok_or_else(|| {
            let excess = |&warps: &[u32; 2]| {
                100 * self.registers(warps) / register_limit(warps[0] * warps[1])
            };
            let shortage =
                self.register_shortage(warp_grids(self.tile).min_by_key(excess).unwrap_or([1, 1]));
            format!("{shortage}, and no other grid of warps does better; {} fits", self.shrink())
        })
    }

    /// Halves the longer side of the tile until it has the registers that it needs.
    fn shrink(mut self) -> Tile {
        while self.best_warps().is_none() {
            let (tile, halve) =
                (&mut self.tile, |side: u32, unit| (side / 2).next_multiple_of(unit));
            if tile.m > MMA_M && tile.m >= tile.n {
                tile.m = halve(tile.m, MMA_M);
            } else {
                tile.n = halve(tile.n, MMA_N);
            }
        }
        self.tile
    }

    fn check_warps(self, warps @ [down, across]: [u32; 2]) -> Result<[u32; 2], String> {
        let problem = if !(1..=MAX_WARPS).contains(&down.saturating_mul(across)) {
            format!("a block has from 1 to {MAX_WARPS} warps, not {down}x{across}")
        } else if !divides(self.tile, warps) {
            format!(
                "{down}x{across} warps do not cut {} into multiples of {MMA_M}x{MMA_N}",
                self.tile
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

fn stage_bytes(tile: Tile) -> u32 {
    (tile.m + tile.n) * tile.k * ELEMENT_BYTES
}

fn stages_that_fit(arch: Arch, tile: Tile) -> u32 {
    arch.shared_bytes_per_block() / stage_bytes(tile)
}

fn choose_stages(arch: Arch, tile: Tile) -> u32 {
    let half_an_sm = shared_bytes_per_sm(arch) / 2 - reserved_shared_bytes(arch.capability());
    let preferred = (PREFERRED_RING_BYTES.min(half_an_sm) / stage_bytes(tile)).clamp(3, 6);
    preferred.min(stages_that_fit(arch, tile)).max(*STAGES.start())
}

fn check_ring(arch: Arch, tile: Tile, stages: u32) -> Result<(), String> {
    let fitting = stages_that_fit(arch, tile);
    if stages <= fitting {
        return Ok(());
    }
    let way_out = if STAGES.contains(&fitting) {
        format!("{fitting} stages fit")
    } else {
        let shallower = (1..tile.k / MMA_K).map(|slices| Tile { k: slices * MMA_K, ..tile });
        match shallower.rev().find(|&tile| stages <= stages_that_fit(arch, tile)) {
            Some(tile) => format!("{tile} fits"),
            None => "use a smaller tile and fewer stages".to_owned(),
        }
    };
    Err(format!(
        "{tile} with {stages} stages needs {} KiB of shared memory; {arch} allows {} KiB; {way_out}",
        (stages * stage_bytes(tile)).div_ceil(1024),
        arch.shared_bytes_per_block() / 1024,
    ))
}
