//! Sparse matrix-vector products.

mod declare;
mod kernel;
mod tuning;

use std::convert::Infallible;

use tilebake_dispatch::internal::{Code, GpuKey, Method};
use tilebake_dispatch::{Arch, Device, SelectError, Spmv, SpmvAlgorithm, SpmvKernel};

pub use self::tuning::SpmvWorkload;
use crate::manifest::{Entry, Node, Result};
use crate::operation::{Candidate, Declared, Operation, Plan, Resources};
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
    type CpuConfig = Infallible;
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

    fn parse_workload(node: &Node) -> Result<SpmvWorkload> {
        tuning::parse_workload(node)
    }

    fn parse_config(node: &Node, workload: &SpmvWorkload) -> Result<SpmvConfig> {
        tuning::parse_config(node, workload.spmv)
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

    fn candidates(
        declared: &Declared<Self>,
        device: Device,
        workload: SpmvWorkload,
        count: usize,
    ) -> Result<Vec<Candidate<Self>>, SelectError> {
        let SpmvWorkload { spmv, pattern } = workload;
        let selection = declared.without_code().select(&device, spmv, pattern)?;
        let selected = (selection.kernel.name(), selection.estimate);
        Ok(Candidate::unranked(declared, device, workload, count, selected, |_, arch| {
            let methods = SpmvAlgorithm::ALL.iter().copied().flat_map(Method::all);
            methods.map(|method| SpmvConfig { arch, spmv, method }).collect()
        }))
    }
}

fn source(spmv: Spmv) -> String {
    format!("Spmv::new(DType::{:?}, DType::{:?})", spmv.storage(), spmv.compute())
}
