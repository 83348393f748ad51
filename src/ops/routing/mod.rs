//! The routing of a mixture of experts, and the whole layer that it is timed in.

mod battery;
mod bench;
mod cpu;
mod layer;
mod table;
mod trials;

use anyhow::{Result, bail};
use tilebake::KernelSet;
use tilebake_build::internal::KernelSet as Manifest;

use crate::harness::Operation;
use crate::harness::bench::{Benchmark, ResultsFile};
use crate::harness::cpu::CpuBenchmark;
use crate::harness::tune::{Loader, Problem, ProblemSpec, Worker};
use crate::harness::verify::AnyKernel;
use crate::matrices::MatrixSource;

pub struct RoutingOperation;

impl Operation for RoutingOperation {
    fn name(&self) -> &'static str {
        "routing"
    }

    fn kernels(&self, set: KernelSet) -> Vec<&'static dyn AnyKernel> {
        set.routing_kernels().iter().map(|&kernel| kernel as _).collect()
    }

    fn benchmarks(&self) -> Vec<Box<dyn Benchmark>> {
        bench::all()
    }

    fn cpu_benchmarks(&self) -> Vec<Box<dyn CpuBenchmark>> {
        cpu::benchmarks()
    }

    fn results_file(&self) -> &'static ResultsFile {
        &bench::RESULTS
    }

    /// Each step has one kernel. A layer's grouped products are tuned as any other GEMM is.
    fn problems(&self, _: &Manifest, _: &[MatrixSource]) -> Result<Vec<Problem>> {
        Ok(Vec::new())
    }

    fn prepare<'a>(&self, _: &'a Worker, _: &ProblemSpec) -> Result<Loader<'a>> {
        bail!("a routing has nothing to tune")
    }
}
