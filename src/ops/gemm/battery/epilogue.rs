//! What an epilogue adds: operands that each have their own layout, and sums at the extremes.
//!
//! Every other case has the epilogue too, so they cover its edges, splits, batches and beta.

use tilebake::{Kernel, Operand, Role};
use tilebake_host::reference::gemm::is_quantised;

use super::Sizes;
use crate::ops::gemm::Case;
use crate::ops::gemm::Fill::Integers;

/// An activation must stay finite at the first four, and keep the NaN.
const EXTREMES: [f64; 7] = [-100.0, -14.0, 11.0, 100.0, f64::NAN, 0.0, -1.0];

pub(super) fn cases(sizes: &Sizes<'_>) -> Vec<Case> {
    let Sizes { kernel, m, n, k, .. } = *sizes;
    let mut cases = of_any_size(kernel, |name| sizes.case(name, [m, n + 16, k], Integers));
    if buffers(kernel).next().is_some() {
        let batch = sizes.case("each product has its own operands", [8, 24, k], Integers);
        let own_strides =
            buffers(kernel).zip(1..).fold(batch.batches([2, 2]), |case, (own, gap)| {
                // The outer dimension has the shorter stride, and only some strides keep alignment.
                let storage = case.gemm.storage(own);
                let outer = storage.rows * storage.pitch + 4 * gap;
                case.strides(own, [outer, 2 * outer + gap - 1])
            });
        cases.push(own_strides);
    }
    if kernel.epilogue().spec().takes_c {
        let apart = sizes.case("the epilogue's C off by one", [m, n, k], Integers).separate_c();
        cases.push(apart.offset(Operand::C, 1));
    }
    if kernel.has_indexed_rows() {
        let skipping = |name, size| Case { skips_rows: true, ..sizes.case(name, size, Integers) };
        cases.push(skipping("rows that the table skips", [m, n, k]));
        cases.push(skipping("the same, with a ragged edge and C", [m + 3, 13, k]).scaled(1.0, 2.0));
    }
    cases
}

/// For a kernel with an epilogue, variations on an exact and aligned case.
pub fn of_any_size(kernel: &Kernel, case: impl Fn(&'static str) -> Case) -> Vec<Case> {
    if kernel.epilogue().is_none() {
        return Vec::new();
    }
    let mut cases = vec![extremes(case("sums at the extremes"))];
    for operand in buffers(kernel) {
        cases.push(case("an operand of the epilogue off by one").offset(operand, 1));
        if matches!(operand, Operand::Extra(own) if own.role() != Role::Matrix) {
            continue;
        }
        let pitched = |name, pitch: fn(usize) -> usize| {
            let case = case(name).without_margins();
            let columns = case.gemm.storage(operand).columns;
            case.pitch(operand, pitch(columns))
        };
        cases.extend([
            pitched("an operand of the epilogue with its own pitch", |columns| columns + 32),
            pitched("an operand of the epilogue with an odd pitch", |columns| (columns + 1) | 1),
            pitched("an operand of the epilogue that repeats a row", |_| 0),
        ]);
    }
    cases
}

/// The buffers that the kernel has only because of its epilogue.
fn buffers(kernel: &Kernel) -> impl Iterator<Item = Operand> + use<> {
    let gemm = kernel.product([1; 3]);
    let holds_elements =
        move |&operand: &Operand| gemm.elements(operand) > 0 && !is_quantised(&gemm, operand);
    let is_own = |operand: &Operand| {
        matches!(operand, Operand::SecondB | Operand::SecondScaleB | Operand::Extra(_))
    };
    gemm.operands().filter(is_own).filter(holds_elements)
}

/// Each sum is one term, so the rows of the product are [`EXTREMES`] in turn.
fn extremes(case: Case) -> Case {
    case.holding(Operand::A, |i, p| if p == 0 { EXTREMES[i % EXTREMES.len()] } else { 0.0 })
        .holding(Operand::B, |_, _| 1.0)
}
