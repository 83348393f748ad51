//! What every family is asked for, and the limits of an SM that it must keep to.

use std::ops::RangeInclusive;

use tilebake_dispatch::internal::reserved_shared_bytes;
use tilebake_dispatch::{Arch, Form, Tile};

use crate::ptx::WARP_SIZE;

/// One stage cannot be filled while it is read. Past sixteen, a deeper tile does the same for less.
pub(crate) const STAGES: RangeInclusive<u32> = 2..=16;

/// An SM has four schedulers, each with a tensor core and a quarter of the registers.
pub(super) const QUADRANTS: u32 = 4;
const REGISTERS_PER_SM: u32 = 65536;
const MAX_REGISTERS_PER_THREAD: u32 = 255;
/// The least that any architecture allows.
const MAX_BLOCKS_PER_SM: u32 = 16;
const MAX_WARPS_PER_SM: u32 = 32;
/// A spill costs more than one more resident block gains, so that block needs this margin.
const SPARE_REGISTERS: u32 = 16;

/// The choices besides the tile that have been made. A family makes the others.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overrides {
    pub(crate) form: Option<Form>,
    pub(crate) warps: Option<[u32; 2]>,
    pub(crate) cluster: Option<[u32; 2]>,
    pub(crate) stages: Option<u32>,
    pub(crate) splits: Option<bool>,
}

/// Why a kernel cannot be built, with the numbers and a way out, and which key is at fault.
#[derive(Debug)]
pub(crate) enum Misfit {
    Tile(String),
    Warps(String),
    Form(String),
    Cluster(String),
    Stages(String),
}

/// Checks that a tile is made of `unit`s, which are `what`, and is within `largest`.
pub(super) fn check_sides(tile: Tile, unit: Tile, largest: Tile, what: &str) -> Result<(), Misfit> {
    let Tile { m, n, k } = tile;
    let round = |side: u32, unit: u32| ((side + unit / 2) / unit).max(1) * unit;
    Err(Misfit::Tile(if m == 0 || n == 0 || k == 0 {
        format!("tile {tile} has a side of 0; the smallest is {unit}")
    } else if m > largest.m || n > largest.n || k > largest.k {
        format!("tile {tile} is too large: its sides can be at most {largest}")
    } else if let nearest = (Tile { m: round(m, unit.m), n: round(n, unit.n), k: round(k, unit.k) })
        && nearest != tile
    {
        format!("tile {tile} cannot be built from {unit} {what}; the nearest that can is {nearest}")
    } else {
        return Ok(());
    }))
}

pub(super) fn shared_bytes_per_sm(arch: Arch) -> u32 {
    arch.shared_bytes_per_block() + reserved_shared_bytes(arch.capability())
}

/// The registers that each thread can have when this many warps share an SM.
pub(super) fn register_limit(warps: u32) -> u32 {
    let per_thread = REGISTERS_PER_SM / (warps.next_multiple_of(QUADRANTS) * WARP_SIZE);
    // They are handed out in eights.
    (per_thread / 8 * 8).min(MAX_REGISTERS_PER_THREAD)
}

/// The blocks that can share an SM, without forcing ptxas to spill.
pub(super) fn blocks_per_sm(arch: Arch, threads: u32, registers: u32, shared_bytes: u32) -> u32 {
    let warps = threads / WARP_SIZE;
    let by_shared =
        shared_bytes_per_sm(arch) / (shared_bytes + reserved_shared_bytes(arch.capability()));
    let most = by_shared.min(MAX_WARPS_PER_SM / warps).min(MAX_BLOCKS_PER_SM);
    let wanted = (registers + SPARE_REGISTERS).min(MAX_REGISTERS_PER_THREAD);
    (1..=most).rfind(|blocks| wanted <= register_limit(blocks * warps)).unwrap_or(1)
}
