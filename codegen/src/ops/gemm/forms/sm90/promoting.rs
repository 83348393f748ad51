//! The main loop for fp8, whose sums move to f32 after each step. Each band goes through one scratch
//! band, and is promoted while another consumer multiplies.

use super::sums::WarpSums;
use crate::ops::gemm::forms::promotion::Promotion;
use crate::ops::gemm::scheduler::Job;
use crate::tiles::ring::wgmma::{Consumer, Multiply, Stage, Sums};
use crate::tiles::{Accumulator, MMA_M};

/// `hand_over` is called as soon as the job has taken its last stage.
pub(super) fn run<'k>(
    job: &Job<'k>,
    ring: &Consumer<'k>,
    sums: &WarpSums<'k>,
    hand_over: &dyn Fn(),
) {
    let (k, config) = (job.gemm.k, job.gemm.config);
    let first = &sums.products[0];
    let scratch =
        Accumulator::new(k, config.signature.dtype, [MMA_M, first.columns], first.arrangement);
    let bands: Vec<_> = sums.bands().collect();
    let (&last, earlier) = bands.split_last().expect("a tile has rows");

    sums.clear();
    k.for_range(job.steps.clone(), 1, |step| {
        // Asked for first, so that the wait for the stage and its multiplies covers their latency.
        let scales =
            Promotion::new(job.gemm, sums.corner(job), (first, config.schedule.tile.n), step);
        let multiply = |stage, band| {
            let multiply = Multiply { sums: scratch.band(0).to_vec(), ..sums.multiply(band) };
            Stage::wgmma(stage, &[multiply], Sums::Overwrite).wait()
        };
        let promote = |(product, band): (usize, u32)| {
            scales.apply((&scratch, 0), (&sums.products[product], band), product);
        };

        let mut stage = ring.wait_full();
        for &band in earlier {
            stage = multiply(stage, band);
            promote(band);
        }
        multiply(stage, last).release();
        promote(last);
    });
    hand_over();
}
