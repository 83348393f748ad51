//! What every form is asked for, and how it refuses.

use std::ops::RangeInclusive;

use tilebake_dispatch::internal::{Record, Signature};
use tilebake_dispatch::{Arch, Form, Tile};

/// One stage cannot be filled while it is read. Past sixteen, a deeper tile does the same for less.
pub(crate) const STAGES: RangeInclusive<u32> = 2..=16;

/// The choices besides the tile that have been made. A form makes the others.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overrides {
    pub(crate) form: Option<Form>,
    pub(crate) warps: Option<[u32; 2]>,
    pub(crate) cluster: Option<[u32; 2]>,
    pub(crate) stages: Option<u32>,
    pub(crate) splits: Option<bool>,
}

/// A kernel that is asked for.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) arch: Arch,
    pub(super) signature: Signature,
    pub(super) form: Form,
    pub(super) tile: Tile,
    pub(super) overrides: Overrides,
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

/// Checks that a step is one record deep, if the weights are quantised.
pub(super) fn check_record_depth(signature: Signature, tile: Tile) -> Result<(), Misfit> {
    let Some(weights) = signature.weights else { return Ok(()) };
    let depth = Record::of(weights).depth;
    if tile.k == depth {
        return Ok(());
    }
    Err(Misfit::Tile(format!(
        "{weights} weights are loaded {depth} deep, and tile {tile} has another depth; use {}",
        Tile { k: depth, ..tile },
    )))
}
