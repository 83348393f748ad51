//! Programmatic dependent launch: what a kernel does while the one before it is still running.

use tilebake_dispatch::internal::{Design, MatrixArgs};
use tilebake_dispatch::{Arch, Operand};

use super::operands::Operands;
use super::scheduler::Scheduler;
use super::tile::Major;
use crate::ptx::Builder;

const LINE_BYTES: u32 = 128;
/// For one block. Over all SMs it is a few microseconds of DRAM's time, and a small part of L2.
const PREFETCH_BYTES: u32 = 64 * 1024;

/// Comes before the first access to global memory. After a plain launch it does nothing.
///
/// The first of the weights are only prefetched into L2, and not loaded, so it does not matter if
/// the earlier kernel is still writing them.
pub(super) fn overlap_with_neighbours(k: &Builder, design: &Design) {
    if design.arch < Arch::Sm90 {
        return;
    }
    k.release_next_kernel();
    k.when(Operands::first(k, design).has(Operand::B, MatrixArgs::PREFETCH), || {
        let (job, tile) = (Scheduler::new(k, design).first_job(), design.schedule.tile);
        let (b, major) =
            (job.gemm.matrix(Operand::B).masked(k), Major::of(design.signature.layout, Operand::B));
        let steps = (PREFETCH_BYTES / (tile.n * tile.k * b.element_bytes())).max(1);
        let [rows, columns] = major.orient(tile.n, steps * tile.k);
        let line_columns = LINE_BYTES / b.element_bytes();
        let lines_per_row = columns.div_ceil(line_columns);

        let corner = major.point(job.corner.column, job.steps.start * tile.k);
        k.for_range(
            k.thread_id()..k.constant(rows * lines_per_row),
            design.schedule.threads,
            |line| {
                let (row, across) = line.div_rem(lines_per_row);
                let point = corner.plus(row, across * line_columns);
                b.at(point).prefetch_if(b.contains(point));
            },
        );
    });
    k.wait_for_previous_kernel();
}
