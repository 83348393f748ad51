//! Tuning SpMV. A solver uses the same buffers over and over, so these stay in L2
//! if they fit.

use std::sync::Arc;

use anyhow::{Context, Result};
use tilebake::{Spmv, SpmvKernel};
use tilebake_build::internal::{KernelSet as Manifest, SpmvConfig, SpmvWorkload, leak_kernel};

use super::fixture::SpmvFixture;
use super::{Case, run};
use crate::harness::timing::Enqueue;
use crate::harness::tune::{Contenders, Entrant, Loader, Problem, Tunable, Worker};
use crate::harness::verify::Trial;
use crate::matrices::MatrixSource;
use crate::target::Scale;

struct SpmvContenders<'a> {
    worker: &'a Worker,
    kernels: Vec<&'static SpmvKernel>,
    /// The matrix's pattern with small integers for values, on which one misplaced entry shows.
    exact: Case,
    timed: SpmvFixture,
    /// Of the largest copy of the matrix so far.
    footprint_bytes: u64,
}

/// Each declared pairing of types, on each matrix.
pub fn problems(manifest: &Manifest, matrices: &[MatrixSource]) -> Result<Vec<Problem>> {
    let mut workloads = Vec::new();
    for source in matrices {
        let pattern = source.load()?.csr()?.pattern();
        for config in manifest.declared::<Spmv>().configs() {
            workloads.push((SpmvWorkload { spmv: config.spmv, pattern }, Some(source.clone())));
        }
    }
    Ok(Problem::distinct::<Spmv>(workloads))
}

impl Tunable for Spmv {
    const SWEEP_FOLDER: &str = "spmv-sweep";

    fn describe(SpmvWorkload { spmv, pattern }: SpmvWorkload) -> String {
        format!("{spmv}, on {} rows with {} entries", pattern.rows(), pattern.entries())
    }

    fn log_name(SpmvWorkload { spmv, pattern }: SpmvWorkload) -> String {
        format!("{}-{}-{}", pattern.entries(), spmv.storage(), spmv.compute())
    }

    fn prepare(
        worker: &Worker,
        workload: SpmvWorkload,
        matrix: Option<MatrixSource>,
        entrants: Vec<Entrant<SpmvConfig>>,
    ) -> Result<Loader<'_>> {
        Ok(Box::new(move || {
            let exact = Case::on_pattern(matrix.context("an SpMV needs a matrix")?.load()?);
            let timed = Case::timed(Arc::clone(&exact.matrix));
            let timed = SpmvFixture::new(&worker.stream, workload.spmv, timed, 1);
            Ok(Box::new(SpmvContenders {
                worker,
                kernels: entrants.iter().map(|own| leak_kernel::<Self>(own.config)).collect(),
                exact,
                timed: timed.context("its buffers do not fit the GPU")?,
                footprint_bytes: 0,
            }))
        }))
    }
}

impl Contenders for SpmvContenders<'_> {
    fn check(&mut self, contender: usize) -> Result<()> {
        run(&self.worker.target, &self.worker.gpu, self.kernels[contender], &self.exact)
    }

    fn confirm(&mut self, contender: usize) -> Result<()> {
        let Worker { target, gpu, .. } = self.worker;
        Trial::Battery.run(target, gpu, self.kernels[contender], Scale::Full)
    }

    unsafe fn enqueue(&mut self, contender: usize) -> Result<Option<Enqueue<'static>>> {
        let plan = self.timed.plan(&self.worker.gpu, self.kernels[contender])?;
        self.footprint_bytes = self.footprint_bytes.max(plan.footprint_bytes());
        // SAFETY: it is the fixture's own plan, and the caller vouches for the rest.
        unsafe { self.timed.enqueue(vec![plan]) }.map(Some)
    }

    fn bytes_per_contender(&self) -> u64 {
        self.footprint_bytes
    }
}
