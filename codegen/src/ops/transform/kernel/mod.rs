//! A block computes one tile of adjacent items, or if the closure speaks of rows, some rows.
//!
//! The host shifts the tiles so that the first output's are aligned. The first and the last tile may
//! then be partial, and any other buffer may be out of step with that output.

mod arguments;
mod rows;
mod staging;
mod tile;

use tilebake_dispatch::internal::{Arch, Loads, Policy, RowArgs, Transform, TransformArgs};

use self::tile::{Source, Sweep, Tile};
use super::TransformConfig;
use super::closure::Declaration;
use crate::expression::Program;
use crate::ptx::{Builder, Module};

/// Enough loads in flight for a tile that is the exception, in little code.
const EDGE_UNROLL: u32 = 4;

pub(super) fn generate(name: &str, config: TransformConfig) -> Module {
    let TransformConfig { arch, transform, policy } = config;
    let declaration = Declaration::reread(transform).expect("it was parsed when it was declared");
    let program = declaration.compile(transform).expect("it was checked when it was declared");
    match policy.rows_per_block() {
        Some(rows) => Builder::plain_kernel::<RowArgs>(name, arch, policy.threads, |k| {
            rows::kernel(k, (transform, &declaration), policy, rows, &program);
        }),
        None => Builder::plain_kernel::<TransformArgs>(name, arch, policy.threads, |k| {
            let tile = Tile::of_block(k, (transform, &declaration.inputs), policy);
            by_tiles(k, &tile, policy, &program.keeping(|_| true));
        }),
    }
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

/// The most that a launch asks for.
pub(super) fn shared_bytes(arch: Arch, transform: Transform, policy: Policy) -> u32 {
    match policy.algorithm.loads() {
        Loads::Rows { .. } => policy.most_row_bytes(arch, &transform),
        Loads::Staged { in_bulk } => staging::shared_bytes(transform, policy, in_bulk),
        Loads::Items | Loads::Vectors => 0,
    }
}
