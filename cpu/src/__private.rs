//! For generated code, tests and the command line. Not a stable interface.

pub use core::option::Option::{None, Some};

pub use half::{bf16, f16};
pub use tilebake_dispatch::internal::cpu_attention::{BlendArgs, BlockArgs, WidenArgs};
pub use tilebake_dispatch::internal::{
    DecodeArgs, DotArgs, EpilogueSpec, Expression, MoveArgs, OutputSpec, Placement, Router,
    Signature, StageArgs, Staging, TileArgs, Variant,
};
pub use tilebake_dispatch::{
    __generated, DType, Epilogue, Group, Layout, Math, Parameter, Role, Scaling, Transform, Weights,
};

pub use crate::attention::{AttentionRoutines, AttentionTable, Steps, StoredRoutines};
pub use crate::element::Number;
pub use crate::gemm::{DecodeTile, Decoder, Entry, GemmTable, Routines, Row, ScheduleExt};
pub use crate::math::{Integer, Real};
pub use crate::memory::Memory;
pub use crate::raw::{attend, combine, multiply, multiply_sparse, route};
pub use crate::set::Tables;
pub use crate::spmv::SpmvEntry;
pub use crate::threads::Machine;
pub use crate::transform::{
    Extreme, GROUP, Pass, Position, Reducer, Span, Sum, TransformEntry, run_loop, run_raw,
};
pub use crate::vector::{Kernel, Unit, align_frame};
use crate::{AttentionPlan, Cpu, Error, KernelSet, OnlineTuner, Schedule};

pub mod math {
    pub use crate::math::{Exp, GeluTanh, Sigmoid, Silu, clamp, relu};
}

pub mod portable {
    pub use crate::attention::portable::{attention, stored};
    pub use crate::gemm::portable::{BF16, F16, F32, F64};
}

/// # Safety
///
/// The routines must do what their arguments describe, for every type that the entries can read.
pub const unsafe fn kernel_set(tables: &'static Tables) -> KernelSet {
    KernelSet { tables }
}

pub fn built_by_clippy() {
    panic!("a build by clippy has no kernels for the CPU");
}

pub fn tables(set: &KernelSet) -> &'static Tables {
    set.tables
}

/// The kinds of product that were declared.
pub fn signatures(set: &KernelSet) -> impl Iterator<Item = Signature> + use<> {
    set.tables.gemms.entries.iter().map(|entry| entry.signature)
}

/// Plans an attention that need not have been declared, as long as one of its type was.
///
/// # Safety
///
/// The generator must have accepted its variant.
pub unsafe fn plan_any_attention(
    cpu: &Cpu,
    attention: tilebake_dispatch::Attention,
) -> Result<AttentionPlan, Error> {
    AttentionPlan::of_any_variant(cpu, attention)
}

/// Has it plan and run as if on another machine.
pub fn with_machine(mut cpu: Cpu, machine: &'static Machine) -> Cpu {
    cpu.executor.machine = machine;
    cpu
}

/// Has it run as if this processor had neither VNNI nor AArch64's dot product extension.
pub fn without_dot_products(mut cpu: Cpu) -> Cpu {
    cpu.allows_dot_products = false;
    cpu
}

/// `clock` gives the seconds that a call with a schedule is said to take.
pub fn with_simulated_clock(mut tuner: OnlineTuner, clock: fn(Schedule) -> f64) -> OnlineTuner {
    tuner.simulated_clock = Some(clock);
    tuner
}
