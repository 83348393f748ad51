//! Sparse matrix-vector products.

mod declare;
mod kernel;
#[cfg(feature = "search")]
mod search;

use std::fmt::{self, Display, Formatter};

use tilebake_dispatch::internal::{Code, GpuKey, Method, Subject};
use tilebake_dispatch::{Arch, Pattern, Spmv, SpmvKernel};

use crate::manifest::{Entry, Fields, Node, Result, values};
use crate::operation::{Declared, Operation, Plan, Resources};
use crate::ptx::Module;

/// All that decides an SpMV kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct SpmvConfig {
    pub arch: Arch,
    pub spmv: Spmv,
    pub method: Method,
}

impl Operation for Spmv {
    const NAME: &str = "spmv";
    const KEYS: &[&str] = declare::KEYS;
    const KERNEL_TYPE: &str = "SpmvKernel";

    type Config = SpmvConfig;
    type CpuConfig = Spmv;
    type Workload = SpmvWorkload;
    type Kernel = SpmvKernel;

    fn declare(entry: &Entry<'_>, declared: &mut Declared<Self>) -> Result<()> {
        declare::declare(entry, declared)
    }

    /// Such as `csr_sm75_f16_f32_vector8`.
    fn kernel_name(plan: &Plan<SpmvConfig>) -> String {
        let SpmvConfig { arch, spmv, method } = plan.config;
        format!("{}_{arch}_{}_{}_{method}", plan.entry, spmv.storage(), spmv.compute())
    }

    fn resources(&SpmvConfig { arch, spmv, method }: &SpmvConfig) -> Resources {
        let shared_bytes = kernel::shared_bytes(spmv, method);
        Resources { arch, threads: Method::THREADS, shared_bytes }
    }

    fn emit(name: &str, config: &SpmvConfig) -> Module {
        kernel::generate(name, *config)
    }

    unsafe fn kernel(config: SpmvConfig, code: Code) -> SpmvKernel {
        // SAFETY: the caller promises that the code is this config's.
        unsafe { SpmvKernel::from_parts(code, config.spmv, config.method) }
    }

    fn kernel_source(config: SpmvConfig, code: &str) -> String {
        let SpmvConfig { spmv, method: Method { algorithm, lanes }, .. } = config;
        format!(
            "SpmvKernel::from_parts({code}, {}, Method {{ algorithm: SpmvAlgorithm::{algorithm:?}, lanes: {lanes:?} }})",
            source(spmv)
        )
    }

    fn table_key(workload: SpmvWorkload) -> u64 {
        workload.pattern.class()
    }

    fn cpu_source(pairs: &[Spmv]) -> String {
        let pair = |spmv: &Spmv| format!("{} in {} ", spmv.storage(), spmv.compute());
        format!("spmvs: __spmvs {{ {}}}\n", pairs.iter().map(pair).collect::<String>())
    }

    fn parse_workload(node: &Node) -> Result<SpmvWorkload> {
        let keys = [
            "storage",
            "compute",
            "rows",
            "columns",
            "entries",
            "longest_row",
            "empty_rows",
            "deviation",
            "local",
        ];
        let problem = Fields::of(node, &keys)?;
        let storage = values::dtype(problem.require("storage")?, Spmv::STORAGE_TYPES)?;
        let compute = values::dtype(problem.require("compute")?, Spmv::COMPUTE_TYPES)?;
        let count = |key| {
            Ok(values::count(problem.require(key)?, key, 0..=Pattern::MAX_EXTENT as u32)? as usize)
        };
        let deviation = |node| values::amount(node, "`deviation` to be a number of entries");
        let pattern = Pattern::new(count("rows")?, count("columns")?, count("entries")?)
            .with_longest_row(count("longest_row")?)
            .with_empty_rows(count("empty_rows")?)
            .with_deviation(deviation(problem.require("deviation")?)?)
            .with_locality(problem.flag("local")?);
        Ok(SpmvWorkload { spmv: Spmv::new(storage, compute), pattern })
    }

    fn parse_config(node: &Node, &SpmvWorkload { spmv, .. }: &SpmvWorkload) -> Result<SpmvConfig> {
        let kernel = Fields::of(node, &["arch", "algorithm", "lanes"])?;
        let arch = values::arch(kernel.require("arch")?)?;
        kernel.require("algorithm")?;
        match declare::methods(kernel)?[..] {
            [method] => Ok(SpmvConfig { arch, spmv, method }),
            _ => Err(node.error("`algorithm` and `lanes` must name one kernel")),
        }
    }

    fn record_key(gpu: GpuKey, SpmvWorkload { spmv, pattern }: SpmvWorkload) -> impl Ord {
        (spmv.storage().name(), spmv.compute().name(), pattern.class(), gpu)
    }

    fn serves(config: &SpmvConfig, workload: &SpmvWorkload) -> bool {
        config.spmv == workload.spmv
    }

    fn tuned_plan(config: SpmvConfig, _rival: &SpmvConfig) -> Plan<SpmvConfig> {
        Plan::new("tuned", config)
    }
}

fn source(spmv: Spmv) -> String {
    format!("Spmv::new(DType::{:?}, DType::{:?})", spmv.storage(), spmv.compute())
}

/// An SpMV on a kind of matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct SpmvWorkload {
    pub spmv: Spmv,
    pub pattern: Pattern,
}

impl Subject for SpmvWorkload {
    fn table(&self) -> &'static str {
        Spmv::NAME
    }
}

/// As an inline table.
impl Display for SpmvWorkload {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { spmv, pattern } = self;
        write!(f, "{{ storage = \"{}\", compute = \"{}\"", spmv.storage(), spmv.compute())?;
        write!(f, ", rows = {}, columns = {}", pattern.rows(), pattern.columns())?;
        write!(f, ", entries = {}, longest_row = {}", pattern.entries(), pattern.longest_row())?;
        write!(f, ", empty_rows = {}", pattern.empty_rows())?;
        write!(f, ", deviation = {:?}", pattern.deviation())?;
        write!(f, ", local = {} }}", pattern.is_local())
    }
}

/// As an inline table of all that it takes to generate the kernel again, given its workload.
impl Display for SpmvConfig {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{{ arch = \"{}\", algorithm = \"{}\"", self.arch, self.method.algorithm)?;
        self.method.lanes.map_or(Ok(()), |lanes| write!(f, ", lanes = {lanes}"))?;
        f.write_str(" }")
    }
}
