//! Tuning attention. A model reads each layer's cache once for a step, so it is never in L2.

use anyhow::{Context, Result};
use tilebake::{Attention, AttentionKernel};
use tilebake_build::internal::{AttentionConfig, AttentionWorkload, leak_kernel};

use super::{AttentionFixture, Case, run};
use crate::harness::Fixture;
use crate::harness::bench::MOST_COPIES;
use crate::harness::timing::{Enqueue, copies_past_l2};
use crate::harness::tune::{Contenders, Entrant, Loader, Tunable, Worker};
use crate::harness::verify::Trial;
use crate::matrices::MatrixSource;
use crate::target::Scale;

/// Of an attention with more operations, the emulator replays nothing, and checks a shorter one.
const MOST_EMULATED_FLOPS: f64 = 1e6;

struct AttentionContenders<'a> {
    worker: &'a Worker,
    kernels: Vec<&'static AttentionKernel>,
    /// Long enough for several steps.
    checked: Case,
    timed: Option<AttentionFixture>,
}

impl Tunable for Attention {
    const SWEEP_FOLDER: &str = "attention-sweep";

    fn describe(workload: AttentionWorkload) -> String {
        workload.attention().to_string()
    }

    fn log_name(
        AttentionWorkload { variant, sequences, queries, keys }: AttentionWorkload,
    ) -> String {
        format!("{sequences}x{queries}x{keys}-{}", variant.dtype)
    }

    fn prepare(
        worker: &Worker,
        workload: AttentionWorkload,
        _: Option<MatrixSource>,
        entrants: Vec<Entrant<AttentionConfig>>,
    ) -> Result<Loader<'_>> {
        Ok(Box::new(move || {
            let AttentionWorkload { variant, sequences, queries, keys } = workload;
            let attention = workload.attention();
            let is_emulated = worker.target.is_emulated();
            let copies = copies_past_l2(attention.traffic_bytes(), worker.gpu.device());
            let timed = (!is_emulated || attention.flops() <= MOST_EMULATED_FLOPS).then(|| {
                let copies = if is_emulated { 1 } else { copies.min(MOST_COPIES) };
                let case = Case::timed(sequences, queries, keys);
                AttentionFixture::new(
                    &worker.stream,
                    Attention::from_variant(variant),
                    &case,
                    copies,
                )
            });
            Ok(Box::new(AttentionContenders {
                worker,
                kernels: entrants.iter().map(|own| leak_kernel::<Self>(own.config)).collect(),
                checked: Case { writes_lse: true, ..Case::timed(1, queries.min(3), keys.min(300)) },
                timed: timed.transpose().context("its buffers do not fit the GPU")?,
            }))
        }))
    }
}

impl Contenders for AttentionContenders<'_> {
    fn check(&mut self, contender: usize) -> Result<()> {
        run(&self.worker.target, &self.worker.gpu, self.kernels[contender], &self.checked)
    }

    fn confirm(&mut self, contender: usize) -> Result<()> {
        let Worker { target, gpu, .. } = self.worker;
        Trial::Battery.run(target, gpu, self.kernels[contender], Scale::Full)
    }

    unsafe fn enqueue(&mut self, contender: usize) -> Result<Option<Enqueue<'static>>> {
        let Some(timed) = &self.timed else { return Ok(None) };
        // SAFETY: the caller keeps this value, and with it the fixture.
        unsafe { timed.ours(&self.worker.gpu, &self.kernels[contender]) }.map(Some)
    }
}
