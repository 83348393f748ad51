//! GEMM kernels. Each is a scheduler, a loader, a main loop and an epilogue.

mod accumulator;
mod epilogue;
mod layout;
mod operands;
mod plan;
mod scheduler;
mod sm80;

use tilebake_dispatch::internal::GemmArgs;

pub(crate) use plan::{Plan, Schedule};
pub(crate) use sm80::{Misfit, STAGES, default_tiles, fit};

use crate::ptx::{Builder, Entry, Module};

/// Writes the kernel that `plan` describes.
pub(crate) fn generate(plan: &Plan) -> Module {
    let k = Builder::new(plan.arch);
    sm80::kernel(&k, plan);
    k.finish(&Entry {
        name: &plan.name(),
        argument_bytes: size_of::<GemmArgs>(),
        threads: plan.schedule.threads(),
        blocks_per_sm: plan.schedule.blocks_per_sm,
    })
}
