//! For generated code, tests and the command line. Not a stable interface.

pub use core::option::Option::{None, Some};

pub use half::{bf16, f16};
pub use tilebake_dispatch::internal::{DotArgs, EpilogueSpec, MoveArgs, Signature, TileArgs};
pub use tilebake_dispatch::{__generated, DType, Epilogue, Layout, Math, Parameter, Role, Scaling};

pub use crate::element::Number;
pub use crate::gemm::{Entry, GemmTable, Routines, Row, ScheduleExt};
pub use crate::math::Real;
pub use crate::threads::Machine;
use crate::{Cpu, KernelSet, OnlineTuner, Schedule};

pub mod math {
    pub use crate::math::{clamp, quotient, relu, remainder};
}

pub mod portable {
    pub use crate::gemm::portable::{BF16, F16, F32, F64};
}

/// # Safety
///
/// The routines must do what their arguments describe, for every type that the entries can read.
pub const unsafe fn kernel_set(gemms: GemmTable) -> KernelSet {
    KernelSet { gemms }
}

pub fn built_by_clippy() {
    panic!("a build by clippy has no kernels for the CPU");
}

/// The kinds of product that were declared.
pub fn signatures(set: &KernelSet) -> impl Iterator<Item = Signature> + use<> {
    set.gemms.entries.iter().map(|entry| entry.signature)
}

/// Has it plan and run as if on another machine.
pub fn with_machine(mut cpu: Cpu, machine: &'static Machine) -> Cpu {
    cpu.executor.machine = machine;
    cpu
}

/// `clock` gives the seconds that a call with a schedule is said to take.
pub fn with_simulated_clock(mut tuner: OnlineTuner, clock: fn(Schedule) -> f64) -> OnlineTuner {
    tuner.simulated_clock = Some(clock);
    tuner
}
