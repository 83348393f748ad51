//! Transforms: a closure on each item of some buffers, or on each row.

mod closure;
#[cfg(feature = "cpu")]
mod cpu;
mod declare;
mod kernel;
mod kinds;
mod limits;
#[cfg(feature = "search")]
mod search;
mod tuning;

use tilebake_dispatch::internal::{Code, Expression, GpuKey, OutputSpec, Policy};
use tilebake_dispatch::{Arch, Transform, TransformKernel};

pub use self::tuning::TransformWorkload;
use crate::manifest::{Entry, Node, Result};
use crate::operation::{Declared, Operation, Plan, Resources, source};
use crate::ptx::Module;

/// All that decides a transform's kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct TransformConfig {
    pub arch: Arch,
    /// It has no length.
    pub transform: Transform,
    pub policy: Policy,
}

impl Operation for Transform {
    const NAME: &str = "transform";
    const KEYS: &[&str] = declare::KEYS;
    const KERNEL_TYPE: &str = "TransformKernel";

    type Config = TransformConfig;
    type CpuConfig = Transform;
    type Workload = TransformWorkload;
    type Kernel = TransformKernel;

    fn declare(entry: &Entry<'_>, declared: &mut Declared<Self>) -> Result<()> {
        declare::declare(entry, declared)
    }

    /// Such as `axpy_sm90_f32_bulk`.
    fn kernel_name(Plan { entry, config, .. }: &Plan<TransformConfig>) -> String {
        let TransformConfig { arch, transform, policy: Policy { algorithm, .. } } = *config;
        match closure::is_generic(transform) {
            true => format!("{entry}_{arch}_{}_{algorithm}", transform.dtype()),
            false => format!("{entry}_{arch}_{algorithm}"),
        }
    }

    fn resources(&TransformConfig { arch, transform, policy }: &TransformConfig) -> Resources {
        let shared_bytes = kernel::shared_bytes(arch, transform, policy);
        Resources { arch, threads: policy.threads, shared_bytes }
    }

    fn emit(name: &str, config: &TransformConfig) -> Module {
        kernel::generate(name, *config)
    }

    unsafe fn kernel(config: TransformConfig, code: Code) -> TransformKernel {
        // SAFETY: the caller promises that the code is this config's.
        unsafe { TransformKernel::from_parts(code, config.transform, config.policy) }
    }

    fn kernel_source(config: TransformConfig, code: &str) -> String {
        let policy = format!("{:?}", config.policy)
            .replace("algorithm: ", "algorithm: TransformAlgorithm::");
        format!("TransformKernel::from_parts({code}, {}, {policy})", source(config.transform))
    }

    fn table_key(workload: TransformWorkload) -> u64 {
        workload.0.class()
    }

    #[cfg(feature = "cpu")]
    fn cpu_source(transforms: &[Transform]) -> String {
        cpu::table(transforms)
    }

    fn parse_workload(node: &Node) -> Result<TransformWorkload> {
        tuning::parse_workload(node)
    }

    fn parse_config(node: &Node, workload: &Self::Workload) -> Result<Self::Config> {
        tuning::parse_config(node, workload.0)
    }

    fn record_key(gpu: GpuKey, TransformWorkload(transform): TransformWorkload) -> impl Ord {
        (transform.source(), transform.dtype().name(), transform.class(), gpu)
    }

    fn serves(config: &TransformConfig, workload: &TransformWorkload) -> bool {
        config.transform == workload.0.without_len()
    }

    /// Its name has the settings that a declared kernel's leaves out.
    fn tuned_plan(config: TransformConfig, rival: &TransformConfig) -> Plan<TransformConfig> {
        let Policy { threads, vector, unroll, items, prefetch_stride, .. } = config.policy;
        let name = rival.transform.name();
        let entry = format!("{name}_t{threads}_v{vector}_u{unroll}_i{items}_p{prefetch_stride}");
        Plan::new(entry, TransformConfig { transform: rival.transform, ..config })
    }
}

/// As Rust, which calls an unsafe constructor.
fn source(transform: Transform) -> String {
    let Expression {
        id,
        name,
        source,
        parameters,
        outputs,
        row_indices,
        has_rows,
        passes,
        rereads,
        gathers,
        slots,
    } = *transform.expression();
    let output = |&OutputSpec { dtype, placement }: &OutputSpec| {
        let dtype = source::optional_dtype(dtype);
        format!("OutputSpec {{ dtype: {dtype}, placement: Placement::{placement:?} }}, ")
    };
    let outputs: String = outputs.iter().map(output).collect();
    let shape = match transform.has_len() {
        true => format!(".with_shape({}, {})", transform.rows(), transform.columns()),
        false => String::new(),
    };
    format!(
        "Transform::from_expression(&const {{ Expression {{ id: {id}, name: {name:?}, source: {source:?}, \
         parameters: {}, outputs: &[{outputs}], row_indices: {row_indices:?}, has_rows: {has_rows}, \
         passes: {passes}, rereads: {rereads}, gathers: {gathers}, slots: {slots} }} }}, DType::{:?}){shape}",
        source::parameters(parameters),
        transform.dtype(),
    )
}
