//! A read of a table that goes straight along the row is loaded as an input is, in vectors.

use tilebake_dispatch::DType;

use crate::expression::Gather;
use crate::ops::transform::kernel::arguments::{Argument, Buffer, widened};
use crate::ops::transform::kernel::tile::Tile;
use crate::ptx::{Builder, Pred};

const WIDEST_ACCESS_BYTES: u32 = 16;

/// What the tile reads of the table, and whether that is all inside it and aligned to its vectors.
pub(super) fn as_input<'k>(
    k: &'k Builder,
    tile: &Tile<'k>,
    gather: &Gather,
    vector: u32,
) -> (Buffer<'k>, Pred<'k>) {
    let Argument::Table(Buffer { start, dtype }, len) = tile.arguments[gather.table] else {
        unreachable!("only a table can be indexed")
    };
    let first = tile.evaluate_first(&gather.index)[0];
    // Past this an i32 index would wrap.
    let end = if first.dtype == DType::I32 { len.min(k.whole_number(1 << 31)) } else { len };
    let first = first.cast(DType::I64);
    let is_inside = !first.lt(0.0) & !first.gt(end - widened(tile.len));
    let start = start.far_item(first, dtype.bytes());
    let alignment = WIDEST_ACCESS_BYTES.min(vector * dtype.bytes() as u32);
    (Buffer { start, dtype }, is_inside & start.low_bits().is_multiple_of(alignment))
}
