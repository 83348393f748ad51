//! A tile's rows on their way in from Q, and out to the output.

use tilebake_dispatch::internal::AttentionOperand;

use super::job::{Job, Row};
use super::softmax::Softmax;
use super::{argument, operand};
use crate::ptx::{Global, Number, Shared, U32, WARP_SIZE};
use crate::tiles::{
    Accumulator, CHUNK_BYTES, MMA_M, MMA_N, Major, SharedTile, Team, ThreadMap, WORD_BYTES,
};

/// Q in shared memory.
pub(super) fn tile<'k>(job: &Job<'k>) -> SharedTile<'k> {
    let Job { k, config, .. } = *job;
    let base = k.shared_memory().plus(config.ring_bytes());
    SharedTile { base, layout: config.layout(config.blocking.rows), major: Major::K }
}

/// An element of a row of the output.
pub(super) fn output<'k>(job: &Job<'k>, row: Row<'k>, column: U32<'k>) -> Global<'k> {
    element(job, (AttentionOperand::Out, argument!(job.k, out_pitch)), row, column)
}

fn element<'k>(
    job: &Job<'k>,
    (matrix, pitch): (AttentionOperand, U32<'k>),
    row: Row<'k>,
    column: U32<'k>,
) -> Global<'k> {
    let variant = job.config.variant;
    let column = row.head * variant.head_dim + column;
    operand(job.k, matrix).indexed(row.token, pitch, column, variant.dtype.bytes() as u32)
}

/// Shares `rows` rows of the tile from `first` on among a team. `each` gets a row, this thread's first
/// column in it, and its chunks in shared memory, each with its bytes from that column.
fn for_each_row<'k>(
    job: &Job<'k>,
    team: Team<'k>,
    (first, rows): (U32<'k>, u32),
    each: impl Fn(Row<'k>, U32<'k>, Vec<(Shared<'k>, u32)>),
) {
    let (k, tile) = (job.k, tile(job));
    let element_bytes = tile.layout.element_bytes;
    let map =
        ThreadMap::new(k, team, [rows, tile.layout.panel_columns], CHUNK_BYTES / element_bytes);
    let start = map.start.plus(first, 0);
    for top in map.passes() {
        k.when(map.takes_part(k.constant(top)), || {
            let chunk = |left| (tile.address(start, [top, left]), left * element_bytes);
            each(job.row(start.row + top), start.column, tile.layout.panels().map(chunk).collect());
        });
    }
}

/// Starts to copy Q into its tile, with zeros in the rows that do not exist.
pub(super) fn fetch<'k>(job: &Job<'k>, team: Team<'k>) {
    let k = job.k;
    for_each_row(job, team, (k.constant(0), job.config.blocking.rows), |row, column, chunks| {
        let source = element(job, (AttentionOperand::Q, argument!(k, q_pitch)), row, column);
        let bytes = (CHUNK_BYTES, row.exists.select(CHUNK_BYTES, 0));
        for (chunk, offset) in chunks {
            chunk.copy_async_if(k.constant(true), source.plus(offset), bytes);
        }
    });
}

/// Ends a warp that has seen all the keys of its rows: divides its sums, and stores them.
///
/// They pass through the warp's own rows of Q's tile, so that each store fills whole sectors.
pub(super) fn store<'k>(job: &Job<'k>, softmax: &Softmax<'_, 'k>, sums: &Accumulator<'k>) {
    let (k, tile, dtype) = (job.k, tile(job), job.config.variant.dtype);
    let lane = sums.arrangement.first().plus(softmax.first_row, 0);
    for (nth, (below, weights)) in sums.lane_rows().zip(softmax.weights()).enumerate() {
        let is_leader = sums.arrangement.lane.column.eq(0);
        let factor = weights.finish(job, job.row(lane.row + below), is_leader);
        for (pair, left) in (0..sums.columns).step_by(MMA_N as usize).enumerate() {
            let values = [0, 1].map(|next| sums.at(nth, 2 * pair + next).peek() * factor);
            tile.address(lane, [below, left]).store_words(&[k.pack(dtype, &values)]);
        }
    }
    k.sync_warp();
    let own_rows = (softmax.first_row, sums.bands() * MMA_M);
    for_each_row(job, (k.lane_id(), WARP_SIZE), own_rows, |row, column, chunks| {
        let target = output(job, row, column);
        for (chunk, offset) in chunks {
            let words = chunk.load_words(CHUNK_BYTES / WORD_BYTES);
            let words: Vec<_> = words.into_iter().map(Number::from).collect();
            target.plus(offset).store_run(words[0].dtype, row.exists, &words);
        }
    });
}
