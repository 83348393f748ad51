//! The tile and the cache blocks that suit a product with quantised weights.

use tilebake_dispatch::internal::{MOST_RECORD_BLOCKS, PANEL_ROWS};
use tilebake_weights::internal::BLOCK;

use super::{DecodeTile, Decoder};
use crate::gemm::Problem;
use crate::threads::Machine;

/// K is cut only between records, in any format.
pub(crate) const DEPTH_UNIT: usize = MOST_RECORD_BLOCKS * BLOCK;
/// Decoding weights takes about as long as multiplying them by so many rows.
const ROWS_FOR_DECODING: usize = 2;
/// A strip of activations gains nothing from meeting more at once.
const MOST_COLUMNS: usize = 256;

/// The tile that covers m rows with the least work. The last strip of rows may have a lower one.
pub(crate) fn usual_tile(decoder: &Decoder, m: usize) -> &'static DecodeTile {
    let cost = |rows| if rows == 0 { 0 } else { decoder.tile(rows).rows + ROWS_FOR_DECODING };
    let total =
        |tile: &&DecodeTile| (m / tile.rows).saturating_mul(cost(tile.rows)) + cost(m % tile.rows);
    decoder.tiles.iter().min_by_key(total).expect("a decoder has tiles")
}

/// The m, n and k of a block.
pub(crate) fn cache_block(
    problem: &Problem,
    machine: &Machine,
    [lines, width]: [usize; 2],
) -> [usize; 3] {
    let decoder = problem.decoder();
    let [l1, l2, _] = machine.caches;
    let column_bytes = |depth: usize| (decoder.panel().bytes(depth / BLOCK) / PANEL_ROWS).max(1);
    if problem.m <= lines {
        // Each weight is read once, in streams that are as long as can be.
        let columns = (4 * l2 / column_bytes(problem.k)).min(l2 / 8 / size_of::<f32>() / lines);
        return [lines, columns.max(width), problem.k];
    }
    // A strip of activations stays in L1 while it meets a block of weights, which stays in L2 with the
    // totals.
    let depth = (l1 / 2 / (lines * decoder.staging.bytes()) * BLOCK).max(DEPTH_UNIT);
    let columns = (l2 / 4 / column_bytes(depth)).clamp(width, MOST_COLUMNS);
    [l2 / 4 / size_of::<f32>() / columns, columns, depth]
}
