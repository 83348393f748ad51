//! The routing of a mixture of experts.

mod choose;
mod combine;
mod declare;
mod sort;

use std::fmt;

use tilebake_dispatch::internal::{
    Arch, Code, GpuKey, Router, Routing, RoutingArgs, RoutingKernel, RoutingStep,
};

use crate::manifest::{Entry, Node, Result};
use crate::operation::{Declared, Operation, Plan, Resources, Untuned};
use crate::ptx::{Builder, Module};

/// Reads a field of [`RoutingArgs`].
macro_rules! argument {
    ($k:expr, $field:ident) => {
        $k.argument(std::mem::offset_of!(tilebake_dispatch::internal::RoutingArgs, $field))
    };
}

use argument;

/// All that decides one of a routing's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct RoutingConfig {
    pub arch: Arch,
    pub router: Router,
    pub step: RoutingStep,
}

impl fmt::Display for RoutingConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.arch, self.step)
    }
}

impl Operation for Routing {
    const NAME: &str = "routing";
    const KEYS: &[&str] = declare::KEYS;
    const KERNEL_TYPE: &str = "RoutingKernel";

    type Config = RoutingConfig;
    type CpuConfig = Router;
    type Workload = Untuned;
    type Kernel = RoutingKernel;

    fn declare(entry: &Entry<'_>, declared: &mut Declared<Self>) -> Result<()> {
        declare::declare(entry, declared)
    }

    /// Such as `router_sm80_sort`.
    fn kernel_name(plan: &Plan<RoutingConfig>) -> String {
        format!("{}_{}", plan.entry, plan.config)
    }

    fn resources(&RoutingConfig { arch, step, .. }: &RoutingConfig) -> Resources {
        let shared_bytes = if step == RoutingStep::Sort { sort::SHARED_BYTES } else { 0 };
        Resources { arch, threads: step.threads(), shared_bytes }
    }

    fn emit(name: &str, &RoutingConfig { arch, router, step }: &RoutingConfig) -> Module {
        Builder::plain_kernel::<RoutingArgs>(name, arch, step.threads(), |k| match step {
            RoutingStep::Choose => choose::kernel(k, router),
            RoutingStep::Sort => sort::kernel(k, router),
            RoutingStep::Combine => combine::kernel(k, router),
        })
    }

    unsafe fn kernel(config: RoutingConfig, code: Code) -> RoutingKernel {
        // SAFETY: the caller promises that the code is this config's.
        unsafe { RoutingKernel::from_parts(code, config.router, config.step) }
    }

    fn kernel_source(RoutingConfig { router, step, .. }: RoutingConfig, code: &str) -> String {
        format!("RoutingKernel::from_parts({code}, {}, RoutingStep::{step:?})", source(router))
    }

    fn cpu_source(routers: &[Router]) -> String {
        let each: String = routers.iter().map(|&router| source(router) + ", ").collect();
        format!("routers: __routers {{ {each}}}\n")
    }

    fn table_key(workload: Untuned) -> u64 {
        match workload {}
    }

    fn parse_workload(node: &Node) -> Result<Untuned> {
        Err(node.error("a routing has nothing to tune; remove this entry"))
    }

    fn parse_config(_: &Node, workload: &Untuned) -> Result<RoutingConfig> {
        match *workload {}
    }

    fn record_key(gpu: GpuKey, _: Untuned) -> impl Ord {
        gpu
    }

    fn serves(_: &RoutingConfig, workload: &Untuned) -> bool {
        match *workload {}
    }

    fn tuned_plan(config: RoutingConfig, _: &RoutingConfig) -> Plan<RoutingConfig> {
        Plan::new("tuned", config)
    }
}

fn source(Router { experts, top_k, logits, dtype, normalises }: Router) -> String {
    format!(
        "Router {{ experts: {experts}, top_k: {top_k}, logits: DType::{logits:?}, dtype: DType::{dtype:?}, normalises: {normalises} }}"
    )
}
