//! What groups add. Every other case has them too, unless it has a batch.

use tilebake::{Gemm, Kernel, Operand};
use tilebake_host::reference::gemm::is_quantised;

use super::Sizes;
use crate::ops::gemm::Fill::Integers;
use crate::ops::gemm::{Case, Division};

pub(super) fn cases(sizes: &Sizes<'_>) -> Vec<Case> {
    let Sizes { kernel, m, n, k, .. } = *sizes;
    of_any_size(kernel, m, |name, rows| sizes.case(name, [rows, n + 8, 2 * k], Integers).aligned())
}

/// For a grouped kernel with tiles of this height, variations on an exact case of about so many rows.
pub fn of_any_size(
    kernel: &Kernel,
    height: usize,
    case: impl Fn(&'static str, usize) -> Case,
) -> Vec<Case> {
    let Some(groups) = kernel.smallest_product().groups() else { return Vec::new() };
    let (tall, short) = ((height + 1).next_multiple_of(6), 18);
    let scatter = |gemm: Gemm| gemm.with_scatter(true);
    let one_token = |gemm: Gemm| gemm.with_gather(gemm.m());
    let mut cases = vec![
        case("all rows in one group", 2 * height).divided(Division::One),
        case("all slots in one group", tall).with(gather).with(scatter).divided(Division::One),
        case("every group is empty", short).divided(Division::Last(0)),
        case("many groups", short).divided(Division::Skewed),
        case("rows before and after all groups", short).divided(Division::Foreign),
        case("ids of another GPU", short).with(gather).with(scatter).divided(Division::Foreign),
        case("an offset that falls", short).divided(Division::EndingAt(0)),
        case("an offset past m", short).divided(Division::EndingAt(u32::MAX)),
        case("gathered", tall).with(gather).without_margins(),
        case("gathered, unaligned", short).with(gather).rows_on(1),
        case("scattered, in place", tall).with(scatter).scaled(2.0, -3.0).without_margins(),
        case("one token", groups.min(4)).with(one_token).without_margins(),
        case("one token, with ids of another GPU", groups.min(4))
            .with(one_token)
            .with(scatter)
            .divided(Division::Foreign),
    ];
    let gemm = cases[0].gemm;
    let is_strided = |operand: &Operand| {
        operand.is_per_group() && gemm.elements(*operand) > 0 && !is_quantised(&gemm, *operand)
    };
    for operand in gemm.operands().filter(is_strided) {
        let strided = |name, stride| case(name, short).with(|own| own.with_stride(operand, stride));
        cases.push(strided("gaps between the groups' matrices", gemm.strides(operand)[1] + 17));
        cases.push(strided("all groups share one matrix", 0));
    }
    cases
}

/// With several slots to a token, if m allows.
fn gather(gemm: Gemm) -> Gemm {
    gemm.with_gather((2..=8).rfind(|&top_k| gemm.m().is_multiple_of(top_k)).unwrap_or(1))
}

/// Cases that were not written for groups. A grouped kernel takes those with no batch, and has every
/// other one through a routing.
pub fn adapted(kernel: &Kernel, mut cases: Vec<Case>) -> Vec<Case> {
    if kernel.smallest_product().groups().is_some() {
        cases.retain(|case| case.gemm.batches() == [1, 1] && !case.gemm.is_column_major());
        for case in cases.iter_mut().step_by(2) {
            case.gemm = case.gemm.with_gather(1).with_scatter(true);
        }
    }
    cases
}
