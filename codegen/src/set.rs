//! A checked set of kernels.

use std::path::{Path, PathBuf};
use std::{fmt, iter};

use tilebake_dispatch::internal::{
    Code, GemmConfig, IndexEntry, KernelTable, Shape, Signature, TunedEntry, Workload, index_key,
};
use tilebake_dispatch::{Kernel, SpmvKernel, Transform, TransformKernel};

use crate::cubin::{Assembled, Needs, Request};
use crate::manifest::{self, Diagnostic, Family, Field, Place};
use crate::ops::gemm::{self, Plan};
use crate::streaming::{Constant, Leaked, Rack};
use crate::table::{Product, Row, TunedSource};

/// Kernels that have passed every check. Generating them cannot fail.
#[derive(Debug, Default)]
pub struct KernelSet {
    pub(crate) plans: Vec<Plan>,
    /// What is declared for the CPU.
    pub(crate) cpu: Vec<Signature>,
    pub(crate) products: Vec<Product>,
    /// Each declared shape, with its whole ranges.
    pub(crate) shapes: Vec<Workload>,
    pub(crate) tuning_file: Option<String>,
    /// Where that was found, once it has been read.
    pub(crate) tuning_path: Option<PathBuf>,
    /// How many plans, at the end, are there for `tuned` alone.
    pub(crate) tuned_plans: usize,
    pub(crate) tuned: Vec<TunedEntry<Workload>>,
    pub(crate) transforms: Rack,
    pub(crate) spmvs: Rack,
    pub(crate) constants: Vec<Constant>,
    /// Each transform at each length that it is tuned at.
    pub(crate) lengths: Vec<Transform>,
    pub(crate) cubins: Option<Request>,
    pub(crate) warnings: Vec<String>,
}

impl KernelSet {
    /// Checks the arguments of an attribute, which is at `place`.
    pub fn from_fields(family: Family, fields: &[Field], place: Place) -> Result<Self, Diagnostic> {
        Self::from_attributes(&[(family, fields, place)])
    }

    /// The same for several attributes on one module.
    pub fn from_attributes(attributes: &[(Family, &[Field], Place)]) -> Result<Self, Diagnostic> {
        manifest::plan_attributes(attributes)
    }

    /// The value of `tuning`, as it was written.
    pub fn tuning_file(&self) -> Option<&str> {
        self.tuning_file.as_deref()
    }

    /// The tuning results that have been read, which a build depends on.
    pub fn tuning_path(&self) -> Option<&Path> {
        self.tuning_path.as_deref()
    }

    /// What is amiss in the tuning results, each with its file and line.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// What each GEMM kernel for a GPU multiplies.
    pub fn gpu_signatures(&self) -> impl Iterator<Item = Signature> {
        self.plans.iter().map(|plan| plan.config.signature)
    }

    /// The same for the CPU.
    pub fn cpu_signatures(&self) -> &[Signature] {
        &self.cpu
    }

    /// The name of the first entry whose `shapes` hold a workload.
    pub fn entry_of(&self, workload: Workload) -> Option<&str> {
        let sides = |Shape { m, n, k, batch }| [m, n, k, batch];
        let holds = |declared: Shape| {
            iter::zip(sides(declared), sides(workload.shape))
                .all(|([least, most], [start, end])| least <= start && end <= most)
        };
        let found = self.declared().iter().find(|Plan { config, .. }| {
            config.signature == workload.signature && config.shape.is_some_and(holds)
        });
        found.map(|plan| plan.entry.as_str())
    }

    pub(crate) fn declared(&self) -> &[Plan] {
        &self.plans[..self.plans.len() - self.tuned_plans]
    }

    fn index(&self) -> Vec<IndexEntry> {
        let keys = self.declared().iter().map(|plan| index_key(&plan.config));
        let mut index: Vec<_> = keys.zip(0..).collect();
        index.sort_unstable();
        index
    }

    /// Of each kernel, in the order of [`Self::ptx`].
    pub(crate) fn needs(&self) -> impl Iterator<Item = Needs> {
        let others = self.spmvs.plans.iter().chain(&self.transforms.plans);
        self.plans.iter().map(needs).chain(others.map(|plan| plan.needs()))
    }

    /// Why an attribute cannot bake it, if it cannot.
    pub fn needs_a_script(&self) -> Option<&'static str> {
        self.cubins.as_ref().map(|_| manifest::NOT_IN_AN_ATTRIBUTE)
    }

    /// The name and PTX of each kernel. With `annotate`, each line names the Rust that wrote it.
    pub fn ptx(&self, annotate: bool) -> impl Iterator<Item = (String, String)> {
        let products = self.plans.iter().map(|plan| (plan.name(), gemm::generate(plan)));
        let others = self
            .spmvs
            .plans
            .iter()
            .chain(&self.transforms.plans)
            .map(|plan| (plan.name(), plan.generate()));
        products.chain(others).map(move |(name, module)| {
            (name, if annotate { format!("{module:#}") } else { module.to_string() })
        })
    }

    /// The kernels as if they had been baked into this process, which keeps them for good.
    pub fn leak_kernels(&self) -> Vec<&'static Kernel> {
        self.plans.iter().map(leak_kernel).collect()
    }

    /// The same with their index and tuned entries.
    pub fn leak_table(&self) -> KernelTable<Kernel> {
        KernelTable {
            kernels: self.leak_kernels().leak(),
            declared: self.declared().len(),
            index: self.index().leak(),
            tuned: self.tuned.clone().leak(),
        }
    }

    /// The same for its transforms.
    pub fn leak_transforms(&self) -> KernelTable<TransformKernel> {
        self.transforms
            .leak(|kernel| if let Leaked::Transform(own) = kernel { Some(own) } else { None })
    }

    /// The same for its SpMV kernels.
    pub fn leak_spmvs(&self) -> KernelTable<SpmvKernel> {
        self.spmvs.leak(|kernel| if let Leaked::Spmv(own) = kernel { Some(own) } else { None })
    }

    #[cfg(feature = "cpu")]
    fn cpu_table(&self) -> Option<String> {
        (!self.cpu.is_empty()).then(|| crate::cpu::module(&self.cpu))
    }

    #[cfg(not(feature = "cpu"))]
    fn cpu_table(&self) -> Option<String> {
        None
    }

    /// The items of a kernel module for the CPU alone, if anything is declared for it.
    pub fn cpu_rust(&self) -> Option<String> {
        Some(self.cpu_table()? + &self.products.iter().map(Product::to_string).collect::<String>())
    }

    /// The items of a kernel module: `SET`, `CPU_SET`, `select`, `try_select` and the constants.
    pub fn to_rust(&self) -> String {
        self.to_rust_with(None)
    }

    pub(crate) fn to_rust_with(&self, cubins: Option<&Assembled<'_>>) -> String {
        let rows: String = self.plans.iter().map(|plan| Row(plan, cubins).to_string()).collect();
        let products: String = self.products.iter().map(Product::to_string).collect();
        let index: String = self.index().iter().map(|entry| format!("{entry:?}, ")).collect();
        let tuned: String = self.tuned.iter().map(|tuned| TunedSource(tuned).to_string()).collect();
        let constants: String = self.constants.iter().map(Constant::to_string).collect();
        let [transforms, spmvs] = [&self.transforms, &self.spmvs]
            .map(|rack| fmt::from_fn(move |f| rack.write(f, cubins)));
        let cpu = self.cpu_table().unwrap_or_default();
        format!(
            "::tilebake::__kernel_module! {{\nkernels: [\n{rows}]\nindex: [{index}]\ntuned: [\n{tuned}]\n\
             shelves: [{transforms}, {spmvs}]\n}}\n{cpu}{products}{constants}"
        )
    }
}

pub(crate) fn needs(plan: &Plan) -> Needs {
    let GemmConfig { arch, schedule, .. } = plan.config;
    Needs { name: plan.name(), arch, shared_bytes: schedule.shared_bytes }
}

pub(crate) fn leak_kernel(plan: &Plan) -> &'static Kernel {
    let module = gemm::generate(plan);
    let code = Code {
        name: plan.name().leak(),
        ptx: format!("{module}\0").leak(),
        ptx_version: module.version,
        cubins: &[],
        arch: plan.config.arch,
        threads: plan.config.schedule.threads,
        shared_bytes: plan.config.schedule.shared_bytes,
    };
    // SAFETY: the code was generated from this very plan.
    Box::leak(Box::new(unsafe { Kernel::from_parts(code, plan.config, gemm::boxes(plan)) }))
}
