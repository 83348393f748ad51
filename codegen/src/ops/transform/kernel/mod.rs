//! A block computes one tile of adjacent items, or if the closure speaks of rows, some rows.
//!
//! The host shifts the tiles so that the first output's are aligned. The first and the last tile may
//! then be partial, and any other buffer may be out of step with that output.

mod arguments;
mod rows;
mod staging;
mod tile;

use tilebake_dispatch::internal::{Loads, Policy, Transform, TransformArgs};

use self::tile::{Source, Sweep, Tile};
use super::TransformConfig;
use super::closure::{Declaration, Input};
use crate::expression::{Pass, Program};
use crate::ptx::{Builder, Module};

/// Enough loads in flight for a tile that is the exception, in little code.
const EDGE_UNROLL: u32 = 4;

pub(super) fn generate(name: &str, config: TransformConfig) -> Module {
    let TransformConfig { arch, transform, policy } = config;
    let (inputs, passes) = reread(transform);
    let declared = (transform, &inputs[..]);
    Builder::plain_kernel::<TransformArgs>(name, arch, policy.threads, |k| {
        match policy.rows_per_block() {
            Some(rows) => rows::kernel(k, declared, policy, rows, passes),
            None => by_tiles(k, &Tile::of_block(k, declared, policy), policy, &passes.1),
        }
    })
}

fn by_tiles<'k>(k: &'k Builder, tile: &Tile<'k>, policy: Policy, program: &Program) {
    let Policy { algorithm, vector, unroll, items, .. } = policy;
    let item_by_item = |unroll| {
        tile.prefetch();
        tile.store(Sweep { source: Source::Partial, width: 1, unroll }, program);
    };
    let edge = || item_by_item(EDGE_UNROLL.min(items));
    match algorithm.loads() {
        Loads::Items => item_by_item(unroll),
        Loads::Vectors => {
            let by_vectors =
                || tile.store(Sweep { source: Source::Whole, width: vector, unroll }, program);
            k.if_else(tile.is_whole() & tile.is_aligned(), by_vectors, edge);
        }
        Loads::Rows { .. } => unreachable!("a block of rows has no tile"),
        Loads::Staged { in_bulk } => {
            // Copies are wide at any alignment. Only the way on from shared memory depends on it.
            let through_shared_memory = || {
                let staged = staging::stage(k, tile, policy, in_bulk);
                let sweep = |width| {
                    tile.store(Sweep { source: Source::Staged(&staged), width, unroll }, program)
                };
                k.if_else(tile.is_aligned(), || sweep(vector), || sweep(1));
            };
            k.if_else(tile.is_whole(), through_shared_memory, edge);
        }
    }
}

pub(super) fn shared_bytes(transform: Transform, policy: Policy) -> u32 {
    match policy.algorithm.loads() {
        Loads::Rows { across_warps: true } => rows::shared_bytes(&reread(transform).1.0),
        Loads::Staged { in_bulk } => staging::shared_bytes(transform, policy, in_bulk),
        Loads::Items | Loads::Vectors | Loads::Rows { across_warps: false } => 0,
    }
}

/// The closure's parameters, its reductions, and what then gives its results.
fn reread(transform: Transform) -> (Vec<Input>, (Vec<Pass>, Program)) {
    let declaration = Declaration::reread(transform).expect("it was parsed when it was declared");
    let program = declaration.compile(transform).expect("it was checked when it was declared");
    let passes = program.into_passes(declaration.inputs.len());
    (declaration.inputs, passes)
}
