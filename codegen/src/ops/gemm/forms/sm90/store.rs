//! Hopper's way from sums to a 16-bit D: `stmatrix` into a swizzled slice, and TMA from there.
//!
//! Each warp has two slices of its own, so it waits for no other warp, and for TMA only when it
//! comes back to a slice. Its last two copies run on behind the next tile's multiplies.

use tilebake_dispatch::Operand;
use tilebake_dispatch::internal::{GemmConfig, MatrixArgs, Schedule, Signature};

use crate::ops::gemm::operands::Operands;
use crate::ops::gemm::output::staging;
use crate::ops::gemm::output::{self, Output};
use crate::ptx::{Builder, Shared};
use crate::tiles::{Accumulator, MMA_M, MMA_N, Point, TileLayout, panel_width};

const SLICES: u32 = 2;
/// A whole 128-byte line.
const WIDEST_SLICE: u32 = 64;

/// Nothing unless the output has 16 bits, which `stmatrix` arranges. An epilogue that reads a matrix
/// or writes through a table is better off with rows in order too, and so is a warp of the swapped
/// form, whose 16 columns would make for slow copies.
fn slice(signature: Signature, schedule: &Schedule) -> Option<TileLayout> {
    // Narrow slices make for slow copies. Rather than that, the last overlaps the one before it.
    let n = schedule.tile.n;
    let columns = if n.is_multiple_of(32) {
        panel_width(n, WIDEST_SLICE)
    } else {
        WIDEST_SLICE.min(1 << n.ilog2())
    };
    (signature.output.bytes() == 2
        && !schedule.form.facts().swaps_factors
        && !output::is_scattered(signature))
    .then(|| TileLayout::new(MMA_M, columns, signature.output))
}

pub(super) fn copy_box(signature: Signature, schedule: &Schedule) -> Option<[u32; 2]> {
    slice(signature, schedule).map(|slice| [slice.rows, slice.columns])
}

pub(super) fn staging_bytes(signature: Signature, schedule: &Schedule) -> u32 {
    slice(signature, schedule).map_or(0, |slice| SLICES * slice.bytes())
}

/// Writes a warp's sums, whose first band starts at `corner` in D.
///
/// D has a tensor map only if it is aligned and there is no C to add. That is the same for every tile
/// of a launch, so the two ways never meet in the staging area.
pub(super) fn store<'k>(
    gemm: Operands<'k>,
    corner: Point<'k>,
    products: &[Accumulator<'k>],
    memory: Shared<'k>,
) {
    let directly = || staging::store(&Output::new(gemm), corner, products, memory);
    match slice(gemm.config.signature, &gemm.config.schedule) {
        Some(slice) => {
            let by_tma = || {
                let results = Output::new(gemm).finish_in_place(corner, products);
                store_slices(gemm, corner, &results, (slice, memory));
            };
            gemm.k.if_else(gemm.has(Operand::D, MatrixArgs::MAPPED), by_tma, directly);
        }
        None => directly(),
    }
}

fn store_slices<'k>(
    gemm: Operands<'k>,
    corner: Point<'k>,
    sums: &Accumulator<'k>,
    (slice, staging): (TileLayout, Shared<'k>),
) {
    let (k, output) = (gemm.k, gemm.config.signature.output);

    // The rows of a 16x16 block, in the order that its four registers have: down first.
    let lane = Point {
        row: k.lane_id() % MMA_M,
        column: k.lane_id() / MMA_M * (slice.columns.min(16) - MMA_N),
    };
    let is_leader = k.elect_one();
    let [inner, outer] = gemm.batch_coordinates(Operand::D);
    let lefts = (0..sums.columns)
        .step_by(slice.columns as usize)
        .map(|left| left.min(sums.columns - slice.columns));
    let places = (0..sums.bands()).flat_map(|band| lefts.clone().map(move |left| (band, left)));

    for (index, (band, left)) in (0..).zip(places) {
        let buffer = staging.plus(index % SLICES * slice.bytes());
        // The previous tile's copies ended long ago, so the first wait covers the second slice too.
        if index == 0 || index >= SLICES {
            k.when(is_leader, || k.wait_stores_read(if index == 0 { 0 } else { SLICES - 1 }));
            k.sync_warp();
        }
        for column in (0..slice.columns).step_by(2 * MMA_N as usize) {
            let blocks = (column..slice.columns).step_by(MMA_N as usize).take(2);
            let registers = blocks.flat_map(|column| {
                let [s0, s1, s2, s3] =
                    sums.block(band, (left + column) / MMA_N).map(|sum| sum.peek());
                [k.pack(output, &[s0, s1]), k.pack(output, &[s2, s3])]
            });
            slice.address(buffer, lane, [0, column]).store_matrices(&registers.collect::<Vec<_>>());
        }
        k.fence_async_proxy();
        k.sync_warp();
        k.when(is_leader, || {
            let Point { row, column } = corner.plus(band * sums.arrangement.band_pitch, left);
            k.when(gemm.m().covers(row) & gemm.n().covers(column), || {
                gemm.tensor_map(Operand::D).store([column, row, inner, outer], buffer);
            });
            // A slice outside D commits an empty group, so that the count stays right.
            k.commit_stores();
        });
    }
}

/// A block's shared memory must outlast the copies that read it.
pub(super) fn drain(k: &Builder, config: &GemmConfig) {
    if slice(config.signature, &config.schedule).is_some() {
        k.wait_stores_read(0);
    }
}
