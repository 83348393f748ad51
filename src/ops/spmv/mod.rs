//! SpMV.

mod battery;
mod bench;
mod cpu;
mod fixture;
mod trials;
mod tune;

use anyhow::Result;
use tilebake::{KernelSet, Spmv};
use tilebake_build::internal::KernelSet as Manifest;
pub use tilebake_host::reference::spmv::{Case, Values};

pub use self::battery::battery;
pub use self::bench::time;
pub use self::fixture::run;
pub use self::trials::tall_identity;
use crate::harness::Operation;
use crate::harness::bench::{Benchmark, ResultsFile};
use crate::harness::cpu::{Battery, CpuBenchmark};
use crate::harness::tune::{Loader, Problem, ProblemSpec, Worker, prepare};
use crate::harness::verify::AnyKernel;
use crate::kernels::Kernels;
use crate::matrices::MatrixSource;

pub struct SpmvOperation;

impl Operation for SpmvOperation {
    fn name(&self) -> &'static str {
        "spmv"
    }

    fn kernels(&self, set: KernelSet) -> Vec<&'static dyn AnyKernel> {
        set.spmv_kernels().iter().map(|&kernel| kernel as _).collect()
    }

    fn benchmarks(&self) -> Vec<Box<dyn Benchmark>> {
        bench::all()
    }

    fn cpu_batteries(&self, kernels: &Kernels) -> Vec<Battery> {
        cpu::batteries(kernels)
    }

    fn cpu_benchmarks(&self) -> Vec<Box<dyn CpuBenchmark>> {
        cpu::benchmarks()
    }

    fn results_file(&self) -> &'static ResultsFile {
        &bench::RESULTS
    }

    fn problems(&self, manifest: &Manifest, matrices: &[MatrixSource]) -> Result<Vec<Problem>> {
        tune::problems(manifest, matrices)
    }

    fn prepare<'a>(&self, worker: &'a Worker, spec: &ProblemSpec) -> Result<Loader<'a>> {
        prepare::<Spmv>(worker, spec)
    }
}
