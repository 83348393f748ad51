//! The main loop that sums in the tensor cores. One step's batch stays in flight behind the next, so
//! that they never run dry.

use super::sums::WarpSums;
use super::widening;
use crate::ops::gemm::scheduler::Job;
use crate::tiles::ring::wgmma::{Consumer, Sums};

/// `hand_over` is called as soon as the job has taken its last stage.
pub(super) fn run<'k>(
    job: &Job<'k>,
    ring: &Consumer<'k>,
    sums: &WarpSums<'k>,
    hand_over: &dyn Fn(),
) {
    let multiplies = sums.multiplies();
    let step = |earlier| match sums.record() {
        None => ring.wait_full().wgmma(&multiplies, earlier),
        Some(record) => widening::multiply(ring.wait_full(), record, sums, earlier),
    };
    // Overwriting the last job's sums saves clearing them.
    let mut in_flight = step(Sums::Overwrite).carry();
    job.gemm.k.for_range(job.steps.start + 1..job.steps.end, 1, |_| {
        in_flight.overlap(|| step(Sums::Accumulate));
    });
    hand_over();
    in_flight.wait().release();
}
