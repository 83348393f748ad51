//! `verify`, `bench` and `tune`, each written once for any [`Operation`].

pub mod bench;
pub mod cpu;
mod fixture;
mod planted;
pub mod timing;
pub mod tune;
pub mod verify;

use std::cmp::Reverse;
use std::collections::HashSet;

use anyhow::Result;
use tilebake::{Device, KernelSet};
use tilebake_build::internal::KernelSet as Manifest;

use self::bench::{Benchmark, ResultsFile};
use self::cpu::{Battery, CpuBenchmark};
pub use self::fixture::{Fixture, PeerVariant, Side};
pub use self::planted::Planted;
use self::tune::{Loader, Problem, ProblemSpec, Worker};
use self::verify::AnyKernel;
use crate::kernels::Kernels;
use crate::matrices::MatrixSource;
use crate::target::Scale;

/// What an operation gives the harness. Each folder in `ops` implements it, around one [`Fixture`].
pub trait Operation: Sync {
    /// As in a manifest.
    fn name(&self) -> &'static str;

    /// Its kernels in a set, each of which gives its own cases.
    fn kernels(&self, set: KernelSet) -> Vec<&'static dyn AnyKernel>;

    /// The few that a rehearsal of the hardware run takes: of each form, the first to have the most
    /// trials.
    fn rehearsed_kernels(&self, set: KernelSet, device: Device) -> Vec<&'static dyn AnyKernel> {
        let mut kernels = self.kernels(set);
        kernels.retain(|kernel| kernel.runs_on(device).is_ok());
        kernels.sort_by_key(|&kernel| Reverse(verify::Trial::of(kernel, Scale::Rehearsal).count()));
        let mut forms = HashSet::new();
        kernels.retain(|kernel| forms.insert(kernel.facts().form));
        kernels
    }

    /// What `bench` times when it is given only the operation's name.
    fn benchmarks(&self) -> Vec<Box<dyn Benchmark>>;

    /// What it times when it is given a manifest too. GEMM's rows come from its list of shapes.
    fn declared_benchmarks(&self, _manifest: &Manifest) -> Vec<Box<dyn Benchmark>> {
        Vec::new()
    }

    /// What `verify --device cpu` runs for it. GEMM has its own way, since it also takes shapes.
    fn cpu_batteries(&self, _kernels: &Kernels) -> Vec<Battery> {
        Vec::new()
    }

    /// The same for `bench`.
    fn cpu_benchmarks(&self) -> Vec<Box<dyn CpuBenchmark>> {
        Vec::new()
    }

    /// The file that holds the results of its benchmarks.
    fn results_file(&self) -> &'static ResultsFile;

    /// What `tune` times for a manifest, given these matrices.
    fn problems(&self, manifest: &Manifest, matrices: &[MatrixSource]) -> Result<Vec<Problem>>;

    /// [`tune::prepare`] for one of those problems, in the tuner's worker.
    fn prepare<'a>(&self, worker: &'a Worker, spec: &ProblemSpec) -> Result<Loader<'a>>;
}
