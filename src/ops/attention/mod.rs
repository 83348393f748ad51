//! Attention.

mod battery;
mod bench;
mod cpu;
mod fixture;
mod trials;
mod tune;

use anyhow::Result;
use tilebake::{Attention, KernelSet};
use tilebake_build::internal::KernelSet as Manifest;

pub use self::battery::{Case, battery};
pub use self::fixture::{AttentionFixture, run, run_spoiled};
use crate::harness::Operation;
use crate::harness::bench::{Benchmark, ResultsFile};
use crate::harness::cpu::{Battery, CpuBenchmark};
use crate::harness::tune::{Loader, Problem, ProblemSpec, Worker, prepare};
use crate::harness::verify::AnyKernel;
use crate::kernels::Kernels;
use crate::matrices::MatrixSource;

pub struct AttentionOperation;

impl Operation for AttentionOperation {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn kernels(&self, set: KernelSet) -> Vec<&'static dyn AnyKernel> {
        set.attention_kernels().iter().map(|&kernel| kernel as _).collect()
    }

    fn benchmarks(&self) -> Vec<Box<dyn Benchmark>> {
        bench::stock()
    }

    fn declared_benchmarks(&self, manifest: &Manifest) -> Vec<Box<dyn Benchmark>> {
        bench::declared(manifest)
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
        let workloads = manifest.declared::<Attention>().workloads();
        Ok(Problem::distinct::<Attention>(workloads.into_iter().map(|workload| (workload, None))))
    }

    fn prepare<'a>(&self, worker: &'a Worker, spec: &ProblemSpec) -> Result<Loader<'a>> {
        prepare::<Attention>(worker, spec)
    }
}
