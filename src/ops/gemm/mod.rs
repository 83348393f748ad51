//! GEMM.

mod battery;
pub mod bench;
pub mod cpu;
pub mod fixture;
mod gate;
mod huge;
mod inputs;
mod launch;
mod peer;
pub mod planted;
mod run;
mod sample;
mod streams;
mod trials;
pub mod tune;
mod uploaded;
mod weights;

use std::collections::HashSet;

use anyhow::Result;
use tilebake::{Device, Gemm, KernelSet, Operand};
use tilebake_build::internal::KernelSet as Manifest;
pub use tilebake_host::reference::Fill;
pub use tilebake_host::reference::gemm::{Case, Division, Elements, Launch, Verdict};

pub use self::battery::{battery, battery_on};
pub use self::run::{output_bits, run, run_on, verify_shape};
use crate::harness::Operation;
use crate::harness::bench::{Benchmark, ResultsFile};
use crate::harness::tune::{Loader, Problem, ProblemSpec, Worker, prepare};
use crate::harness::verify::AnyKernel;
use crate::matrices::MatrixSource;

pub struct GemmOperation;

impl Operation for GemmOperation {
    fn name(&self) -> &'static str {
        "gemm"
    }

    fn kernels(&self, set: KernelSet) -> Vec<&'static dyn AnyKernel> {
        set.kernels().iter().map(|&kernel| kernel as _).collect()
    }

    /// The smallest general kernel of each form and input size, the smallest with a shape, and the
    /// smallest with groups.
    fn rehearsed_kernels(&self, set: KernelSet, device: Device) -> Vec<&'static dyn AnyKernel> {
        let mut kernels = set.kernels().to_vec();
        kernels.retain(|&kernel| AnyKernel::runs_on(kernel, device).is_ok());
        kernels.sort_by_key(|kernel| {
            let least = kernel.smallest_product();
            let [rows, columns] = sample::cluster_tile(kernel);
            (least.n() * least.k(), least.m(), rows * columns)
        });
        let mut seen = HashSet::new();
        kernels.retain(|kernel| {
            let sizes = [Operand::A, Operand::B].map(|factor| trials::bits(kernel, factor));
            let is_grouped = kernel.smallest_product().groups().is_some();
            let kind = (!is_grouped).then(|| (kernel.form(), sizes));
            seen.insert((!kernel.is_specialised()).then_some(kind))
        });
        kernels.into_iter().map(|kernel| kernel as _).collect()
    }

    /// It has none of its own: each row of a list of shapes is one.
    fn benchmarks(&self) -> Vec<Box<dyn Benchmark>> {
        Vec::new()
    }

    fn results_file(&self) -> &'static ResultsFile {
        &bench::RESULTS
    }

    fn problems(&self, manifest: &Manifest, _: &[MatrixSource]) -> Result<Vec<Problem>> {
        let workloads = manifest.declared::<Gemm>().workloads();
        Ok(workloads.into_iter().map(|workload| Problem::new::<Gemm>(workload, None)).collect())
    }

    fn prepare<'a>(&self, worker: &'a Worker, spec: &ProblemSpec) -> Result<Loader<'a>> {
        prepare::<Gemm>(worker, spec)
    }
}
