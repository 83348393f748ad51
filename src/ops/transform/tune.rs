//! Tuning transforms. A model uses the same buffers over and over, so these stay in
//! L2 if they fit.

use anyhow::{Context, Result};
use tilebake::{Transform, TransformKernel};
use tilebake_build::internal::{TransformConfig, TransformWorkload, leak_kernel};

use super::fixture::TransformFixture;
use super::{Case, run};
use crate::harness::Fixture;
use crate::harness::timing::Enqueue;
use crate::harness::tune::{Contenders, Entrant, Loader, Tunable, Worker};
use crate::harness::verify::Trial;
use crate::matrices::MatrixSource;
use crate::target::Scale;

/// Of a transform with more items, the emulator replays nothing.
const MOST_EMULATED: usize = 1 << 16;

struct TransformContenders<'a> {
    worker: &'a Worker,
    transform: Transform,
    kernels: Vec<&'static TransformKernel>,
    timed: Option<TransformFixture>,
}

impl Tunable for Transform {
    const SWEEP_FOLDER: &str = "transform-sweep";

    fn describe(TransformWorkload(transform): TransformWorkload) -> String {
        transform.to_string()
    }

    fn log_name(TransformWorkload(transform): TransformWorkload) -> String {
        format!("{}-{}", transform.len(), transform.dtype())
    }

    fn prepare(
        worker: &Worker,
        TransformWorkload(transform): TransformWorkload,
        _: Option<MatrixSource>,
        entrants: Vec<Entrant<TransformConfig>>,
    ) -> Result<Loader<'_>> {
        Ok(Box::new(move || {
            // Nothing says how long a table is, so it is taken to have an element for each item.
            let case = Case { table_len: transform.len(), ..Case::periodic(transform.len()) };
            let is_timed = !worker.target.is_emulated() || transform.len() <= MOST_EMULATED;
            let timed = is_timed.then(|| TransformFixture::new(&worker.stream, transform, case, 1));
            Ok(Box::new(TransformContenders {
                worker,
                transform,
                kernels: entrants.iter().map(|own| leak_kernel::<Self>(own.config)).collect(),
                timed: timed.transpose().context("its buffers do not fit the GPU")?,
            }))
        }))
    }
}

impl Contenders for TransformContenders<'_> {
    /// The host evaluates each item that it compares, so only the winner gets the full length.
    fn check(&mut self, contender: usize) -> Result<()> {
        let kernel = self.kernels[contender];
        let len = self.transform.len().min(3 * kernel.policy().tile() as usize + 1);
        run(&self.worker.target, kernel, &Case::new("tuning", len)).map(drop)
    }

    fn confirm(&mut self, contender: usize) -> Result<()> {
        let Worker { target, gpu, .. } = self.worker;
        let kernel = self.kernels[contender];
        Trial::Battery.run(target, gpu, kernel, Scale::Full)?;
        let case = Case::new("tuning", 0).in_rows(self.transform.rows(), self.transform.columns());
        run(target, kernel, &case).map(drop)
    }

    unsafe fn enqueue(&mut self, contender: usize) -> Result<Option<Enqueue<'static>>> {
        let Some(timed) = &self.timed else { return Ok(None) };
        // SAFETY: the caller keeps this value, and with it the fixture.
        unsafe { timed.ours(&self.worker.gpu, &self.kernels[contender]) }.map(Some)
    }
}
