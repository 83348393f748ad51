//! Looking up rows of quantised weights. Each format and type has one kernel, so nothing is tuned.

mod kernel;

use std::convert::Infallible;
use std::fmt;

use tilebake_dispatch::internal::{Code, GpuKey, Lookup};
use tilebake_dispatch::{Arch, DType, LookupKernel, Math};

use crate::manifest::{Entry, Node, Result, lacking, values, weights};
use crate::operation::{Declared, Operation, Plan, Resources, Untuned, source};
use crate::ptx::Module;

/// All that decides a lookup's kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LookupConfig {
    arch: Arch,
    lookup: Lookup,
}

impl fmt::Display for LookupConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{ arch = \"{}\" }}", self.arch)
    }
}

impl Operation for Lookup {
    const NAME: &str = "lookup";
    const KEYS: &[&str] = &["name", "arch", "dtype", "weights", "group"];
    const KERNEL_TYPE: &str = "LookupKernel";

    type Config = LookupConfig;
    type CpuConfig = Infallible;
    type Workload = Untuned;
    type Kernel = LookupKernel;

    fn declare(entry: &Entry<'_>, declared: &mut Declared<Self>) -> Result<()> {
        entry.require_a_gpu()?;
        let fields = &entry.fields;
        let dtypes = fields.list("dtype", &[DType::F16], |node| {
            let dtype = values::dtype(node, Self::DTYPES)?;
            lacking(dtype, Math::Full, &entry.gpus).map_or(Ok(dtype), |why| Err(node.error(why)))
        })?;
        let group = fields.parse("group", weights::group)?;
        let formats =
            fields.require("weights")?.set_of("weights", |node| weights::format(node, group))?;
        weights::check_group(fields, formats.iter().copied())?;
        for &arch in &entry.gpus {
            for &dtype in &dtypes {
                for &weights in &formats {
                    declared
                        .add_for(entry, LookupConfig { arch, lookup: Self { weights, dtype } })?;
                }
            }
        }
        Ok(())
    }

    /// Such as `lookup_sm80_bf16_q6_k`.
    fn kernel_name(plan: &Plan<LookupConfig>) -> String {
        let LookupConfig { arch, lookup: Self { weights, dtype } } = plan.config;
        format!("{}_{arch}_{dtype}_{}", plan.entry, weights::in_name(weights))
    }

    fn resources(config: &LookupConfig) -> Resources {
        Resources { arch: config.arch, threads: kernel::THREADS, shared_bytes: 0 }
    }

    fn emit(name: &str, config: &LookupConfig) -> Module {
        kernel::generate(name, config.arch, config.lookup)
    }

    unsafe fn kernel(config: LookupConfig, code: Code) -> LookupKernel {
        // SAFETY: the caller promises that the code is this config's.
        unsafe { LookupKernel::from_parts(code, config.lookup) }
    }

    fn kernel_source(config: LookupConfig, code: &str) -> String {
        let Self { weights, dtype } = config.lookup;
        let weights = source::weights(weights);
        format!(
            "LookupKernel::from_parts({code}, Lookup {{ weights: {weights}, dtype: DType::{dtype:?} }})"
        )
    }

    fn table_key(workload: Untuned) -> u64 {
        match workload {}
    }

    fn parse_workload(node: &Node) -> Result<Untuned> {
        Err(node.error("a lookup has one kernel, and is not tuned; remove this entry"))
    }

    fn parse_config(_: &Node, workload: &Untuned) -> Result<LookupConfig> {
        match *workload {}
    }

    fn record_key(gpu: GpuKey, _: Untuned) -> impl Ord {
        gpu
    }

    fn serves(_: &LookupConfig, workload: &Untuned) -> bool {
        match *workload {}
    }

    fn tuned_plan(config: LookupConfig, _: &LookupConfig) -> Plan<LookupConfig> {
        Plan::new(Self::NAME, config)
    }
}
