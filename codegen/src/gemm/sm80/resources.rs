//! What a tile takes from an SM: whether it can be built, and the choices that the user left open.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use tilebake_dispatch::internal::reserved_shared_bytes;
use tilebake_dispatch::{Arch, Tile};

use super::fragments::MMA_K;
use crate::gemm::accumulator::{MMA_M, MMA_N};
use crate::gemm::layout::{CHUNK_BYTES, SharedTile};
use crate::gemm::{Schedule, epilogue};
use crate::ptx::WARP_SIZE;

/// One stage cannot be filled while it is read. Past eight, a deeper tile does the same for less.
pub(crate) const STAGES: RangeInclusive<u32> = 2..=8;

/// The longest side of a tile, and its greatest depth. Both bound the length of the PTX.
const LARGEST: Tile = Tile { m: 512, n: 512, k: 256 };
const MAX_WARPS: u32 = 32;
/// The least that any architecture allows.
const MAX_BLOCKS_PER_SM: u32 = 16;
const REGISTERS_PER_SM: u32 = 65536;
const MAX_REGISTERS_PER_THREAD: u32 = 255;
/// A spill costs more than one more resident block gains, so that block needs this margin.
const SPARE_REGISTERS: u32 = 16;
/// An SM has four schedulers, each with a tensor core and a quarter of the registers.
const QUADRANTS: u32 = 4;
/// A ring of this size covers the latency of DRAM and leaves room for a second block.
const PREFERRED_RING_BYTES: u32 = 64 * 1024;

/// Why a tile cannot be built, with the numbers and a way out.
#[derive(Debug)]
pub(crate) enum Misfit {
    Tile(String),
    Warps(String),
}

/// The tiles for a declaration that names none: from large products down to decoding.
pub(crate) fn default_tiles(arch: Arch) -> Vec<Tile> {
    let tiles = [[128, 256, 64], [128, 128, 32], [64, 64, 64], [16, 32, 128]];
    let holds_three_stages = |tile: &Tile| 3 * stage_bytes(*tile) <= arch.shared_bytes_per_block();
    tiles.into_iter().map(|[m, n, k]| Tile { m, n, k }).filter(holds_three_stages).collect()
}

/// Checks a tile against an architecture, and chooses the warps and stages that are not given.
pub(crate) fn fit(
    arch: Arch,
    tile: Tile,
    warps: Option<[u32; 2]>,
    stages: Option<u32>,
) -> Result<Schedule, Misfit> {
    check_shape(tile).map_err(Misfit::Tile)?;
    let stages = stages.unwrap_or_else(|| choose_stages(arch, tile));
    check_ring(arch, tile, stages).map_err(Misfit::Tile)?;
    let warps = match warps {
        Some(warps) => check_warps(arch, tile, warps).map_err(Misfit::Warps)?,
        None => choose_warps(arch, tile).map_err(Misfit::Tile)?,
    };

    // The epilogue reuses the ring's memory. Registers bound its need to 64 KiB, which always fits.
    let staging_bytes = warps[0] * warps[1] * epilogue::staging_bytes(tile.n / warps[1]);
    let shared_bytes = staging_bytes.max(stages * stage_bytes(tile));
    let blocks_per_sm = blocks_per_sm(arch, tile, warps, shared_bytes);
    Ok(Schedule { tile, warps, stages, shared_bytes, blocks_per_sm })
}

fn check_shape(tile: Tile) -> Result<(), String> {
    let Tile { m, n, k } = tile;
    if m == 0 || n == 0 || k == 0 {
        return Err(format!(
            "tile {tile} has a side of 0; the smallest is {MMA_M}x{MMA_N}x{MMA_K}"
        ));
    }
    if m > LARGEST.m || n > LARGEST.n || k > LARGEST.k {
        return Err(format!("tile {tile} is too large: its sides can be at most {LARGEST}"));
    }
    let round = |side: u32, unit: u32| ((side + unit / 2) / unit).max(1) * unit;
    let nearest = Tile { m: round(m, MMA_M), n: round(n, MMA_N), k: round(k, MMA_K) };
    if nearest != tile {
        return Err(format!(
            "tile {tile} cannot be built from {MMA_M}x{MMA_N}x{MMA_K} tensor-core instructions; \
             the nearest that can is {nearest}"
        ));
    }
    Ok(())
}

fn divides(tile: Tile, [down, across]: [u32; 2]) -> bool {
    tile.m.is_multiple_of(down * MMA_M) && tile.n.is_multiple_of(across * MMA_N)
}

/// The registers that a thread needs: sums, two sets of fragments, and addresses.
///
/// The allowance for addresses comes from what ptxas uses, and a test sweeps it over many tiles.
fn registers(tile: Tile, [down, across]: [u32; 2]) -> u32 {
    let (rows, columns) = (tile.m / down, tile.n / across);
    let sums = rows * columns / WARP_SIZE;
    let fragments = 2 * (rows + columns) * MMA_K / 2 / WARP_SIZE;
    let copies = stage_bytes(tile).div_ceil(down * across * WARP_SIZE * CHUNK_BYTES);
    // With an odd number of slices, the two sets of fragments swap places on each turn of the loop.
    let swap = if tile.k > MMA_K && !tile.k.is_multiple_of(2 * MMA_K) { 12 } else { 0 };
    // Where the fragments are few, the loads of an unaligned operand need more than they do.
    sums + fragments.max(32) + swap + 50 + copies.max(12) / 2
}

/// The blocks that can share an SM, without forcing ptxas to spill.
fn blocks_per_sm(arch: Arch, tile: Tile, warps: [u32; 2], shared_bytes: u32) -> u32 {
    let warps_per_block = warps[0] * warps[1];
    let by_shared =
        shared_bytes_per_sm(arch) / (shared_bytes + reserved_shared_bytes(arch.capability()));
    let most = by_shared.min(MAX_WARPS / warps_per_block).min(MAX_BLOCKS_PER_SM);
    let wanted = (registers(tile, warps) + SPARE_REGISTERS).min(MAX_REGISTERS_PER_THREAD);
    (1..=most).rfind(|blocks| wanted <= register_limit(blocks * warps_per_block)).unwrap_or(1)
}

/// The registers that each thread can have when this many warps share an SM.
fn register_limit(warps: u32) -> u32 {
    let per_thread = REGISTERS_PER_SM / (warps.next_multiple_of(QUADRANTS) * WARP_SIZE);
    // They are handed out in eights.
    (per_thread / 8 * 8).min(MAX_REGISTERS_PER_THREAD)
}

fn has_registers(tile: Tile, warps: [u32; 2]) -> bool {
    registers(tile, warps) <= register_limit(warps[0] * warps[1])
}

fn register_shortage(arch: Arch, tile: Tile, warps @ [down, across]: [u32; 2]) -> String {
    format!(
        "{tile} with {down}x{across} warps needs about {} registers for each thread; \
         {arch} allows {} with that many warps",
        registers(tile, warps),
        register_limit(down * across),
    )
}

/// Every way to share a tile among warps.
fn warp_grids(tile: Tile) -> impl Iterator<Item = [u32; 2]> {
    (1..=MAX_WARPS)
        .flat_map(|down| (1..=MAX_WARPS / down).map(move |across| [down, across]))
        .filter(move |&warps| divides(tile, warps))
}

/// Keeps all four tensor cores equally busy, and then reads the least from shared memory.
fn best_warps(tile: Tile) -> Option<[u32; 2]> {
    warp_grids(tile).filter(|&warps| has_registers(tile, warps)).min_by_key(|&[down, across]| {
        let warps = down * across;
        let busy_percent = 100 * warps / warps.next_multiple_of(QUADRANTS);
        (Reverse(busy_percent), tile.m * across + tile.n * down)
    })
}

fn choose_warps(arch: Arch, tile: Tile) -> Result<[u32; 2], String> {
    best_warps(tile).ok_or_else(|| {
        let excess =
            |&warps: &[u32; 2]| 100 * registers(tile, warps) / register_limit(warps[0] * warps[1]);
        let nearest = warp_grids(tile).min_by_key(excess).unwrap_or([1, 1]);
        let shortage = register_shortage(arch, tile, nearest);
        format!("{shortage}, and no other split does better; {} fits", shrink(tile))
    })
}

/// Halves the longer side of a tile until it has the registers that it needs.
fn shrink(mut tile: Tile) -> Tile {
    while best_warps(tile).is_none() {
        let halve = |side: u32, unit| (side / 2).next_multiple_of(unit);
        if tile.m > MMA_M && tile.m >= tile.n {
            tile.m = halve(tile.m, MMA_M);
        } else {
            tile.n = halve(tile.n, MMA_N);
        }
    }
    tile
}

fn check_warps(arch: Arch, tile: Tile, warps: [u32; 2]) -> Result<[u32; 2], String> {
    let [down, across] = warps;
    let problem = if !(1..=MAX_WARPS).contains(&down.saturating_mul(across)) {
        format!("a block has from 1 to {MAX_WARPS} warps, not {down}x{across}")
    } else if !divides(tile, warps) {
        format!("{down}x{across} warps do not cut {tile} into multiples of {MMA_M}x{MMA_N}")
    } else if !has_registers(tile, warps) {
        register_shortage(arch, tile, warps)
    } else {
        return Ok(warps);
    };
    Err(match best_warps(tile) {
        Some([down, across]) => format!("{problem}; {down}x{across} warps fit"),
        None => format!("{problem}; tile {} fits with `warps` left out", shrink(tile)),
    })
}

fn stage_bytes(tile: Tile) -> u32 {
    (tile.m + tile.n) * tile.k * SharedTile::ELEMENT_BYTES
}

fn shared_bytes_per_sm(arch: Arch) -> u32 {
    arch.shared_bytes_per_block() + reserved_shared_bytes(arch.capability())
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
