//! Fused attention.

mod blockings;
#[cfg(feature = "cpu")]
mod cpu;
mod declare;
mod kernel;
#[cfg(feature = "search")]
mod search;
mod tuning;

use tilebake_dispatch::internal::{Blocking, Code, GpuKey, Variant};
use tilebake_dispatch::{Arch, Attention, AttentionKernel};

pub use self::tuning::AttentionWorkload;
use crate::manifest::{Diagnostic, Entry, Node};
use crate::operation::{Declared, Operation, Plan, Resources};
use crate::ptx::Module;

/// All that decides an attention kernel for a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct AttentionConfig {
    pub arch: Arch,
    pub variant: Variant,
    pub blocking: Blocking,
}

impl Operation for Attention {
    const NAME: &str = "attention";
    const KEYS: &[&str] = declare::KEYS;
    const KERNEL_TYPE: &str = "AttentionKernel";

    type Config = AttentionConfig;
    type CpuConfig = Variant;
    type Workload = AttentionWorkload;
    type Kernel = AttentionKernel;

    fn declare(entry: &Entry<'_>, declared: &mut Declared<Self>) -> Result<(), Diagnostic> {
        declare::declare(entry, declared)
    }

    /// Such as `attention_sm80_bf16_decode_16x64_w4_s3`.
    fn kernel_name(plan: &Plan<AttentionConfig>) -> String {
        let AttentionConfig { arch, variant, blocking } = plan.config;
        let Blocking { algorithm, rows, keys, warps, stages } = blocking;
        format!(
            "{}_{arch}_{}_{algorithm}_{rows}x{keys}_w{warps}_s{stages}",
            plan.entry, variant.dtype
        )
    }

    fn resources(config: &AttentionConfig) -> Resources {
        Resources {
            arch: config.arch,
            threads: config.threads(),
            shared_bytes: config.shared_bytes(),
        }
    }

    fn emit(name: &str, config: &AttentionConfig) -> Module {
        kernel::generate(name, config)
    }

    unsafe fn kernel(config: AttentionConfig, code: Code) -> AttentionKernel {
        // SAFETY: the caller promises that the code is this config's.
        unsafe { AttentionKernel::from_parts(code, config.variant, config.blocking) }
    }

    fn kernel_source(config: AttentionConfig, code: &str) -> String {
        let variant = declare::variant_source(config.variant);
        let blocking = format!("{:?}", config.blocking)
            .replace("algorithm: ", "algorithm: AttentionAlgorithm::");
        format!("AttentionKernel::from_parts({code}, {variant}, {blocking})")
    }

    fn table_key(workload: AttentionWorkload) -> u64 {
        workload.attention().class()
    }

    #[cfg(feature = "cpu")]
    fn cpu_source(variants: &[Variant]) -> String {
        cpu::table(variants)
    }

    fn parse_workload(node: &Node) -> Result<AttentionWorkload, Diagnostic> {
        AttentionWorkload::parse(node)
    }

    fn parse_config(
        node: &Node,
        workload: &AttentionWorkload,
    ) -> Result<AttentionConfig, Diagnostic> {
        AttentionConfig::parse(node, workload.variant)
    }

    fn record_key(gpu: GpuKey, workload: AttentionWorkload) -> impl Ord {
        (workload.variant.words(), Self::table_key(workload), gpu)
    }

    fn serves(config: &AttentionConfig, workload: &AttentionWorkload) -> bool {
        config.variant == workload.variant
    }

    /// Its name has all of the variant, since no entry's name stands for that.
    fn tuned_plan(config: AttentionConfig, _rival: &AttentionConfig) -> Plan<AttentionConfig> {
        let [_, words @ ..] = config.variant.words().map(|word| format!("{word:x}"));
        Plan::new(format!("tuned_{}", words.join("_")), config)
    }
}
