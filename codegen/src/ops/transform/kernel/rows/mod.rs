//! A warp or a block to each row: a pass for each level of reductions, and then one that writes.
//!
//! Each pass computes what it needs from the inputs again, out of shared memory if the row is [`held`]
//! there, and otherwise out of L1 or L2. A thread has the same items in all of them, which makes it
//! sound in place. A long row can also be [`split`] over several blocks.

mod gather;
pub(super) mod held;
mod reduce;
mod split;

use std::mem::offset_of;

use tilebake_dispatch::internal::{Loads, Policy, RowArgs, TransformArgs};
use tilebake_dispatch::{DType, Transform};

use self::reduce::Reducer;
use self::split::Share;
use super::arguments::{self, Argument, Origin, widened};
use super::tile::{Source, Sweep, Tile};
use crate::expression::Program;
use crate::ops::transform::closure::Declaration;
use crate::ptx::{Builder, U32};

/// A row, or one block's part of it.
struct Row<'a, 'k> {
    k: &'k Builder,
    transform: Transform,
    declaration: &'a Declaration,
    policy: Policy,
    origin: Origin<'k>,
    share: Share<'k>,
}

pub(super) fn kernel(
    k: &Builder,
    (transform, declaration): (Transform, &Declaration),
    policy: Policy,
    rows: u32,
    program: &Program,
) {
    let columns: U32 = k.argument(offset_of!(TransformArgs, columns));
    let share = match policy.algorithm.loads() {
        Loads::Rows { across_blocks: true, .. } => Share::taken(k, transform, columns),
        Loads::Rows { .. } | Loads::Items | Loads::Vectors | Loads::Staged { .. } => {
            Share::whole(k, rows, columns)
        }
    };
    let start = share.row * widened(columns);
    k.when(start.lt(k.number_argument(DType::I64, offset_of!(TransformArgs, len))), || {
        let origin = Origin::in_row(share.row, start, share.first_column);
        let tile = Tile::new(k, (transform, &declaration.inputs), policy, origin, share.columns);
        let row = Row { k, transform, declaration, policy, origin, share };

        let (gathers, gathering) = declaration.without_gathers(program);
        let mut in_vectors = tile.clone();
        let mut has_vectors = tile.is_aligned();
        for gather in &gathers {
            let (input, is_whole) = gather::as_input(k, &tile, gather, policy.vector);
            in_vectors.arguments.push(Argument::Input(input));
            has_vectors = has_vectors & is_whole;
        }
        k.if_else(
            has_vectors,
            || row.compute(in_vectors, policy.vector, policy.unroll, &gathering),
            || row.compute(tile, 1, super::EDGE_UNROLL, program),
        );
    });
}

impl<'k> Row<'_, 'k> {
    fn compute(&self, mut tile: Tile<'k>, width: u32, unroll: u32, program: &Program) {
        let Self { k, transform, share, .. } = *self;
        let held = held::hold(k, (transform, self.declaration), self.policy, &tile, width);
        let sweep = Sweep { source: Source::Row(&held), width, unroll };
        let (passes, last) = program.keeping(|_| true).into_passes(tile.arguments.len());

        let mut slots = 0;
        let mut writes_row = k.constant(true);
        for (stage, pass) in (0..).zip(&passes) {
            let reducer = Reducer { k, pass, first_slot: slots };
            let reduce = || reducer.over_tile(&tile, sweep, share.first_column);
            let (partials, has_totals) = share.reduce(stage, reducer, reduce);
            tile.arguments.extend(reducer.finish(&partials).map(Argument::Fixed));
            slots += pass.slots();
            writes_row = has_totals;
        }

        let has_items = |output| transform.placement(output).has_items();
        if transform.expression().writes_items() {
            share.write(passes.len() as u32, || {
                let (tile, program) = tile.hoist(&last.keeping(has_items));
                tile.store(sweep, &program);
            });
            writes_row = writes_row & share.is_in(passes.len() as u32) & share.first_column.eq(0);
        }
        if !(0..transform.outputs()).all(has_items) {
            k.when(writes_row & tile.thread.eq(0), || {
                let results = tile.evaluate_first(&last.keeping(|output| !has_items(output)));
                let outputs = arguments::row_outputs(k, transform, self.origin);
                for (output, result) in outputs.into_iter().zip(results) {
                    output.start.store_run(output.dtype, k.constant(true), &[result]);
                }
            });
        }
    }
}

/// A field of the kernel's parameter that only a kernel with rows has.
macro_rules! row_argument {
    ($k:expr, $($field:tt)+) => {
        $k.argument(std::mem::offset_of!(tilebake_dispatch::internal::RowArgs, $($field)+))
    };
}

use row_argument;

const _: () = assert!(offset_of!(RowArgs, items) == 0, "code for tiles reads the same offsets");
