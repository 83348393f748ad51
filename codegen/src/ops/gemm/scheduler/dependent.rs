//! Programmatic dependent launch: what a kernel does while the one before it is still running.

use tilebake_dispatch::Operand;
use tilebake_dispatch::internal::{GemmConfig, MatrixArgs};

use super::{Factor, Scheduler};
use crate::ops::gemm::operands::{Operands, weights};
use crate::ptx::Builder;

/// For one block. Over all SMs it is a few microseconds of DRAM's time, and a small part of L2.
const PREFETCH_BYTES: u32 = 64 * 1024;

/// Comes before the first access to global memory. After a plain launch it does nothing.
///
/// The first of the weights are only prefetched into L2, and not loaded, so it does not matter if
/// the earlier kernel is still writing them.
pub(in crate::ops::gemm) fn overlap_with_neighbours(k: &Builder, config: &GemmConfig) {
    if !config.arch.can_start_early() {
        return;
    }

    // Which group's weights a block needs, the earlier kernel may still be working out.
    let knows_weights = config.signature.groups.is_none();
    let prefetches = || Operands::first(k, config).has(Operand::B, MatrixArgs::PREFETCH);
    k.when(if knows_weights { prefetches() } else { k.constant(false) }, || {
        let job = Scheduler::new(k, config).first_job();
        let tile = config.schedule.tile;
        for &operand in weights(config.signature) {
            let line_bytes = config.signature.format(operand).bytes(tile.k.into()) as u32;
            let steps =
                (PREFETCH_BYTES / (config.signature.products() * tile.n * line_bytes)).max(1);
            let Factor { matrix: b, major, first_line, lines, step_depth } = job.factor(operand);
            let sides = major.orient(lines, steps * step_depth);
            let corner = major.point(first_line, job.steps.start * step_depth);
            b.prefetch(k, (k.thread_id(), config.schedule.threads), corner, sides);
        }
    });
    k.wait_for_previous_kernel();
    // Not before the wait: the next kernel may take it that all but this one have finished.
    k.release_next_kernel();
}
