//! Transforms. A block computes one tile of adjacent items, or if the closure speaks of rows, some rows.
//!
//! The host shifts the tiles so that the first output's are aligned. The first and the last tile may
//! then be partial, and any other buffer may be out of step with that output.

mod arguments;
mod declaration;
mod limits;
mod rows;
mod staging;
mod tile;

use tilebake_dispatch::internal::Policy;
use tilebake_dispatch::{DType, Parameter, Role, Transform, TransformAlgorithm};

pub(crate) use declaration::Declaration;
pub(crate) use limits::{KNOBS, Misfit, fit};

use self::declaration::Input;
use self::tile::{Source, Sweep, Tile};
use crate::expression::{Pass, Program};
use crate::ptx::Builder;

/// Enough loads in flight for a tile that is the exception, in little code.
const EDGE_UNROLL: u32 = 4;

pub(crate) fn kernel(k: &Builder, transform: Transform, policy: Policy) {
    let (inputs, passes) = reread(transform);
    match policy.rows_per_block() {
        Some(rows) => rows::kernel(k, (transform, &inputs), policy, rows, passes),
        None => by_tiles(k, &Tile::of_block(k, (transform, &inputs), policy), policy, &passes.1),
    }
}

fn by_tiles<'k>(k: &'k Builder, tile: &Tile<'k>, policy: Policy, program: &Program) {
    let Policy { algorithm, vector, unroll, items, .. } = policy;
    let item_by_item = |unroll| {
        tile.prefetch();
        tile.store(Sweep { source: Source::Partial, width: 1, unroll }, program);
    };
    let edge = || item_by_item(EDGE_UNROLL.min(items));
    match algorithm {
        TransformAlgorithm::Prefetch => item_by_item(unroll),
        TransformAlgorithm::Vector => {
            let by_vectors =
                || tile.store(Sweep { source: Source::Whole, width: vector, unroll }, program);
            k.if_else(tile.is_whole() & tile.is_aligned(), by_vectors, edge);
        }
        _ => {
            // Copies are wide at any alignment. Only the way on from shared memory depends on it.
            let through_shared_memory = || {
                let staged = staging::stage(k, tile, policy);
                let sweep = |width| {
                    tile.store(Sweep { source: Source::Staged(&staged), width, unroll }, program)
                };
                k.if_else(tile.is_aligned(), || sweep(vector), || sweep(1));
            };
            k.if_else(tile.is_whole(), through_shared_memory, edge);
        }
    }
}

pub(crate) fn shared_bytes(transform: Transform, policy: Policy) -> u32 {
    match policy.algorithm {
        TransformAlgorithm::Block => rows::shared_bytes(&reread(transform).1.0),
        _ => staging::shared_bytes(transform, policy),
    }
}

/// The closure's parameters, its reductions, and what then gives its results.
fn reread(transform: Transform) -> (Vec<Input>, (Vec<Pass>, Program)) {
    let declaration = Declaration::reread(transform).expect("it was parsed when it was declared");
    let program = declaration.compile(transform).expect("it was checked when it was declared");
    let passes = program.into_passes(declaration.inputs.len());
    (declaration.inputs, passes)
}

/// The type of each input that is loaded in vectors.
fn inputs(transform: Transform) -> impl Iterator<Item = DType> {
    let is_run =
        |parameter: &&Parameter| matches!(parameter.role(), Role::PerItem | Role::PerColumn);
    transform.parameters().iter().filter(is_run).map(move |input| transform.parameter_dtype(input))
}

fn outputs(transform: Transform) -> impl Iterator<Item = DType> {
    (0..).map_while(move |output| transform.output_dtype(output))
}

/// The type of every parameter and output.
pub(crate) fn types(transform: Transform) -> impl Iterator<Item = DType> {
    transform
        .parameters()
        .iter()
        .map(move |parameter| transform.parameter_dtype(parameter))
        .chain(outputs(transform))
}
