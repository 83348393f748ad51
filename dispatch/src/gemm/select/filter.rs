//! Whether a kernel can run a product at all.

use crate::gemm::{GemmConfig, Kernel, Pipeline, Problem, Signature, within};
use crate::hardware::Arch;
use crate::mismatch::Mismatch;
use crate::types::Math;

/// The tests that do not look at m or the batch, with `n` in place of the product's own.
#[inline(never)]
pub(crate) const fn suits(kernel: &Kernel, problem: &Problem<'_>, n: u64) -> Result<(), Mismatch> {
    let (own, wanted) = (&kernel.config().signature, &problem.signature);

    if kernel.kind != problem.kind || !own.epilogue.is(wanted.epilogue) {
        Err(difference(own, wanted))
    } else if own.math as u8 != wanted.math as u8
        && (problem.math_required || !matches!(own.math, Math::Full))
    {
        Err(Mismatch::Math)
    } else if let Err(mismatch) = kernel.code().loads_on(&problem.gpu, problem.driver) {
        Err(mismatch)
    } else if let Some(shape) = &kernel.config().shape
        && !(within(shape.n, n) && within(shape.k, problem.k))
    {
        Err(Mismatch::Shape)
    } else {
        Ok(())
    }
}

/// The first way in which two signatures differ, given that it is more than their math.
#[cold]
#[inline(never)]
const fn difference(own: &Signature, wanted: &Signature) -> Mismatch {
    if own.dtype as u8 != wanted.dtype as u8 {
        Mismatch::DType
    } else if own.weights_key() != wanted.weights_key() {
        Mismatch::Weights
    } else if own.output as u8 != wanted.output as u8 {
        Mismatch::Output
    } else if own.layout as u8 != wanted.layout as u8 {
        Mismatch::Layout
    } else if own.scaling as u8 != wanted.scaling as u8 {
        Mismatch::Scaling
    } else if !own.epilogue.is(wanted.epilogue) {
        Mismatch::Epilogue
    } else if own.indexed_rows != wanted.indexed_rows {
        Mismatch::IndexedRows
    } else {
        Mismatch::Groups
    }
}

/// Two quick tests among [`admits`], which most kernels of the right types fail if they fail any.
#[inline(always)]
pub(crate) const fn may_admit(kernel: &Kernel, problem: &Problem<'_>) -> bool {
    kernel.arch().runs_on(problem.gpu.capability)
        && match &kernel.config().shape {
            Some(shape) => within(shape.m, problem.m) || problem.m == 0 || problem.count == 0,
            None => true,
        }
}

/// All the tests. `class` is the rounding class that a batch-invariant product must have.
pub(crate) const fn admits(
    kernel: &Kernel,
    problem: &Problem<'_>,
    class: Option<u8>,
) -> Result<(), Mismatch> {
    const_try!(suits(kernel, problem, problem.n));
    if let Some(wanted) = class
        && !matches!(rounding_class(kernel.config()), Some(own) if own == wanted)
    {
        return Err(Mismatch::BatchInvariance);
    }
    match &kernel.config().shape {
        // An empty product launches nothing, so any kernel will do.
        Some(shape) if problem.m != 0 && problem.count != 0 && !problem.is_within(shape) => {
            Err(Mismatch::Shape)
        }
        _ => Ok(()),
    }
}

/// Kernels of one class add a row's products in the same order and precision, whatever their tiles,
/// so long as K is whole. The skinny form, whose order depends on its tile, has none.
pub const fn rounding_class(config: &GemmConfig) -> Option<u8> {
    // Each of these brought other instructions, for one type or another.
    let unit = match config.schedule.form.facts().pipeline {
        Pipeline::Skinny => return None,
        Pipeline::Multistage if !config.uses_tensor_cores() => 0,
        Pipeline::Multistage if !config.arch.is_at_least(Arch::Sm80) => 1,
        Pipeline::Multistage if !config.arch.is_at_least(Arch::Sm90) => 2,
        Pipeline::Multistage => 3,
        Pipeline::Sm90 => 4,
    };
    Some(2 * unit + !matches!(config.signature.math, Math::Full) as u8)
}
