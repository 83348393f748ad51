//! GEMM. A kernel is a scheduler, one form's main loop, and the way from its sums to D.

mod candidates;
mod closure;
mod cover;
#[cfg(feature = "cpu")]
mod cpu;
mod declare;
mod forms;
mod operands;
mod output;
mod plan;
mod scheduler;
#[cfg(feature = "search")]
mod search;
mod source;
mod tuning;

use tilebake_dispatch::internal::{
    Code, GemmConfig, GpuKey, Schedule, Signature, TunedEntry, Workload, index_key,
};
use tilebake_dispatch::{Gemm, Kernel, Math};

pub use self::declare::parse_epilogue;
use self::plan::Plan;
use crate::manifest::{Entry, Node, Result};
use crate::operation::{Declared, Operation, Resources};
use crate::ptx::Module;

impl Operation for Gemm {
    const NAME: &str = "gemm";
    const KEYS: &[&str] = declare::KEYS;
    const KERNEL_TYPE: &str = "Kernel";
    const SPLITS: bool = true;

    type Config = GemmConfig;
    type CpuConfig = Signature;
    type Workload = Workload;
    type Kernel = Kernel;

    fn declare(entry: &Entry<'_>, declared: &mut Declared<Self>) -> Result<()> {
        declare::GemmEntry::parse(entry)?.plan_into(declared)
    }

    fn kernel_name(plan: &Plan) -> String {
        plan.name()
    }

    fn resources(config: &GemmConfig) -> Resources {
        let Schedule { threads, shared_bytes, .. } = config.schedule;
        Resources { arch: config.arch, threads, shared_bytes }
    }

    fn emit(name: &str, config: &GemmConfig) -> Module {
        forms::generate(name, config)
    }

    unsafe fn kernel(config: GemmConfig, code: Code) -> Kernel {
        // SAFETY: the caller promises that the code is this config's.
        unsafe { Kernel::from_parts(code, config, forms::boxes(&config)) }
    }

    fn kernel_source(config: GemmConfig, code: &str) -> String {
        source::kernel(config, code)
    }

    fn index_key(config: &GemmConfig) -> Option<u32> {
        Some(index_key(config))
    }

    fn table_key(workload: Workload) -> Workload {
        workload
    }

    fn table_key_source(workload: Workload) -> String {
        source::workload(workload)
    }

    fn sort_tuned(entries: &mut [TunedEntry<Workload>]) {
        entries.sort_by_key(TunedEntry::order);
    }

    #[cfg(feature = "cpu")]
    fn cpu_source(signatures: &[Signature]) -> String {
        cpu::module(signatures)
    }

    fn parse_workload(node: &Node) -> Result<Workload> {
        tuning::parse_workload(node)
    }

    fn parse_config(node: &Node, workload: &Workload) -> Result<GemmConfig> {
        tuning::parse_config(node, workload.signature)
    }

    fn record_key(gpu: GpuKey, workload: Workload) -> impl Ord {
        (gpu, workload.file_order())
    }

    fn serves(config: &GemmConfig, workload: &Workload) -> bool {
        let exact = Signature { math: Math::Full, ..workload.signature };
        (config.signature == workload.signature || config.signature == exact)
            && config.shape.is_none_or(|shape| tuning::overlap(shape, workload.shape))
    }

    fn tuned_plan(mut config: GemmConfig, rival: &GemmConfig) -> Plan {
        config.signature.epilogue = rival.signature.epilogue;
        // The id keeps its name apart from those that differ in a setting that names leave out.
        Plan::new(format!("tuned_{:08x}", config.id() >> 32), config)
    }
}
