//! GEMM kernels. Each is a scheduler, one form's main loop, and the way from its sums to D.

mod candidates;
mod cover;
mod forms;
mod operands;
mod output;
mod plan;
mod scheduler;

pub(crate) use candidates::{for_shape, general};
pub(crate) use cover::{cover, sample};
pub(crate) use forms::{Misfit, Overrides, STAGES, fit};
pub(crate) use plan::Plan;

use tilebake_dispatch::internal::MAPPED_OPERANDS;

use self::forms::has_wgmma;
use crate::ptx::Module;

/// The rows and columns that one TMA copy moves, for each operand that has a tensor map.
pub(crate) fn boxes(plan: &Plan) -> [Option<[u32; 2]>; MAPPED_OPERANDS.len()] {
    forms::boxes(&plan.config)
}

/// Writes the kernel that `plan` describes.
pub(crate) fn generate(plan: &Plan) -> Module {
    forms::generate(&plan.name(), &plan.config)
}
