//! Transforms.

mod battery;
mod bench;
mod cpu;
mod fixture;
mod trials;
mod tune;

use anyhow::Result;
use tilebake::{KernelSet, Transform};
use tilebake_build::internal::KernelSet as Manifest;
pub use tilebake_host::reference::transform::Case;

pub use self::battery::battery;
pub use self::trials::run;
use crate::harness::Operation;
use crate::harness::bench::{Benchmark, ResultsFile};
use crate::harness::cpu::{Battery, CpuBenchmark};
use crate::harness::tune::{Loader, Problem, ProblemSpec, Worker, prepare};
use crate::harness::verify::AnyKernel;
use crate::kernels::Kernels;
use crate::matrices::MatrixSource;

pub struct TransformOperation;

impl Operation for TransformOperation {
    fn name(&self) -> &'static str {
        "transform"
    }

    fn kernels(&self, set: KernelSet) -> Vec<&'static dyn AnyKernel> {
        set.transform_kernels().iter().map(|&kernel| kernel as _).collect()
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

    fn problems(&self, manifest: &Manifest, _: &[MatrixSource]) -> Result<Vec<Problem>> {
        let workloads = manifest.declared::<Transform>().workloads();
        Ok(Problem::distinct::<Transform>(workloads.into_iter().map(|workload| (workload, None))))
    }

    fn prepare<'a>(&self, worker: &'a Worker, spec: &ProblemSpec) -> Result<Loader<'a>> {
        prepare::<Transform>(worker, spec)
    }
}
