//! Kernels that have been decided on, and what else an operation's entries declare.

use tilebake_dispatch::Capability;
use tilebake_dispatch::internal::Code;

use super::{Operation, Resources};
use crate::manifest::{Entry, Result};
use crate::ptx::Module;

/// One kernel, checked: generating it cannot fail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan<Config> {
    /// The name of the entry that it comes from, with which its own name starts.
    pub(crate) entry: String,
    /// Which of that entry's shapes it is specialised for, from 1.
    pub(crate) shape_number: Option<usize>,
    pub(crate) config: Config,
}

impl<Config> Plan<Config> {
    /// One that takes any shape.
    pub(crate) fn new(entry: impl Into<String>, config: Config) -> Self {
        Self { entry: entry.into(), shape_number: None, config }
    }
}

pub(crate) fn emit<O: Operation>(plan: &Plan<O::Config>) -> Module {
    O::emit(&O::kernel_name(plan), &plan.config)
}

/// Generates a kernel, which this process keeps for good.
pub(crate) fn leak<O: Operation>(plan: &Plan<O::Config>) -> &'static O::Kernel {
    let module = emit::<O>(plan);
    let ptx = format!("{module}\0").leak();
    let code = Code { ptx, ptx_version: module.version, ..empty_code::<O>(plan) };
    // SAFETY: the code was emitted from this very plan.
    Box::leak(Box::new(unsafe { O::kernel(plan.config, code) }))
}

pub(super) fn empty_code<O: Operation>(plan: &Plan<O::Config>) -> Code {
    let Resources { arch, threads, shared_bytes } = O::resources(&plan.config);
    Code { name: O::kernel_name(plan).leak(), threads, shared_bytes, ..Code::empty(arch) }
}

/// All that a set's entries declare of one operation.
#[derive(Debug)]
pub struct Declared<O: Operation> {
    pub(crate) plans: Vec<Plan<O::Config>>,
    pub(crate) cpu: Vec<O::CpuConfig>,
    /// The sizes that the entries name for GPUs.
    pub(crate) workloads: Vec<O::Workload>,
    /// The Rust source of each entry's constant.
    pub(crate) constants: Vec<String>,
    #[cfg(feature = "search")]
    pub(super) without_code: super::search::LazyTable<O>,
}

impl<O: Operation> Declared<O> {
    pub(crate) fn new() -> Self {
        Self {
            plans: Vec::new(),
            cpu: Vec::new(),
            workloads: Vec::new(),
            constants: Vec::new(),
            #[cfg(feature = "search")]
            without_code: Default::default(),
        }
    }

    /// Those of the kernels for GPUs.
    pub fn configs(&self) -> impl Iterator<Item = &O::Config> {
        self.plans.iter().map(|plan| &plan.config)
    }

    /// What is declared for the CPU.
    pub fn cpu_configs(&self) -> &[O::CpuConfig] {
        &self.cpu
    }

    /// Adds a kernel, unless its entry has it: `auto` may be listed beside what it means, or `sm90a`
    /// beside `sm90`.
    pub(crate) fn add(&mut self, plan: Plan<O::Config>) {
        if !self.plans.contains(&plan) {
            self.plans.push(plan);
        }
    }

    /// The same for an entry that has one kernel for each combination of its lists.
    pub(crate) fn add_for(&mut self, entry: &Entry<'_>, config: O::Config) -> Result<()> {
        self.add(Plan::new(&entry.name, config));
        entry.check_count(self.plans.len(), "such kernels, one for each arch, type and algorithm")
    }

    /// Adds to what the CPU has, if the entry is for the CPU.
    pub(crate) fn add_for_cpu(&mut self, entry: &Entry<'_>, config: O::CpuConfig)
    where
        O::CpuConfig: PartialEq,
    {
        if entry.cpu && !self.cpu.contains(&config) {
            self.cpu.push(config);
        }
    }

    /// The kernels that take some of a workload's calls on a GPU.
    pub(crate) fn rivals(
        &self,
        workload: O::Workload,
        gpu: Capability,
    ) -> impl Iterator<Item = &Plan<O::Config>> {
        self.plans.iter().filter(move |Plan { config, .. }| {
            O::serves(config, &workload) && O::resources(config).arch.runs_on(gpu)
        })
    }
}
