//! Fused attention.

#[cfg(feature = "cpu")]
mod cpu;
mod declare;
mod tuning;

use std::convert::Infallible;

use tilebake_dispatch::internal::{Code, GpuKey, Variant};
use tilebake_dispatch::{Attention, AttentionKernel, Device, SelectError};

pub use self::tuning::AttentionWorkload;
use crate::manifest::{Diagnostic, Entry, Node};
use crate::operation::{Candidate, Declared, Operation, Plan, Resources};
use crate::ptx::Module;

impl Operation for Attention {
    const NAME: &str = "attention";
    const KEYS: &[&str] = declare::KEYS;
    const KERNEL_TYPE: &str = "AttentionKernel";

    type Config = Infallible;
    type CpuConfig = Variant;
    type Workload = AttentionWorkload;
    type Kernel = AttentionKernel;

    fn declare(entry: &Entry<'_>, declared: &mut Declared<Self>) -> Result<(), Diagnostic> {
        declare::declare(entry, declared)
    }

    fn kernel_name(plan: &Plan<Infallible>) -> String {
        match plan.config {}
    }

    fn resources(config: &Infallible) -> Resources {
        match *config {}
    }

    fn emit(_name: &str, config: &Infallible) -> Module {
        match *config {}
    }

    unsafe fn kernel(config: Infallible, _code: Code) -> AttentionKernel {
        match config {}
    }

    fn kernel_source(config: Infallible, _code: &str) -> String {
        match config {}
    }

    fn table_key(workload: AttentionWorkload) -> u64 {
        workload.keys as u64
    }

    #[cfg(feature = "cpu")]
    fn cpu_source(variants: &[Variant]) -> String {
        cpu::table(variants)
    }

    fn parse_workload(node: &Node) -> Result<AttentionWorkload, Diagnostic> {
        AttentionWorkload::parse(node)
    }

    fn parse_config(node: &Node, _workload: &AttentionWorkload) -> Result<Infallible, Diagnostic> {
        Err(node.error("no GPU has attention kernels"))
    }

    fn record_key(gpu: GpuKey, workload: AttentionWorkload) -> impl Ord {
        (workload.variant.words(), Self::table_key(workload), gpu)
    }

    fn serves(config: &Infallible, _workload: &AttentionWorkload) -> bool {
        match *config {}
    }

    fn tuned_plan(config: Infallible, _rival: &Infallible) -> Plan<Infallible> {
        match config {}
    }

    fn candidates(
        _declared: &Declared<Self>,
        _device: Device,
        _workload: AttentionWorkload,
        _count: usize,
    ) -> Result<Vec<Candidate<Self>>, SelectError> {
        Ok(Vec::new())
    }
}
