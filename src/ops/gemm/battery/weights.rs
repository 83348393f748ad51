//! What quantised weights add. Every other case has them too, with k rounded up to whole blocks.

use tilebake::{Group, Kernel, Operand, Split, Weights};

use super::Sizes;
use crate::ops::gemm::Fill::{self, Integers, Ones, Random};
use crate::ops::gemm::{Case, Launch};

pub(super) fn cases(sizes: &Sizes<'_>) -> Vec<Case> {
    let Sizes { kernel, m, n, k, .. } = *sizes;
    if kernel.weights().is_none() {
        return Vec::new();
    }
    let mut cases = of_any_size(kernel, |name, fill| sizes.case(name, sizes.small(), fill));
    // Layers of real models, whose k is a multiple of 64 and of no larger power of two.
    for depth in [2880, 10944] {
        cases.push(sizes.case("a k that no large block divides", [3, 17, depth], Integers));
    }
    cases.push(sizes.case("a part of a band", [m + 1, n + 9, 32], Integers).without_margins());
    if has_act_order(kernel) {
        let size = [m + 3, 24, 2 * k.max(kernel.weights().map_or(0, Weights::block) as usize)];
        let case = |name| sizes.case(name, size, Integers).with_act_order();
        cases.push(case("act-order, in a batch").batches([1, 2]).rows_on(2));
        if kernel.can_split() {
            cases.push(case("act-order, in parts").split(Split::Parts(2)));
        }
    }
    cases
}

/// For a kernel with quantised weights, the cases that suit any sizes.
pub fn of_any_size(kernel: &Kernel, case: impl Fn(&'static str, Fill) -> Case) -> Vec<Case> {
    if kernel.weights().is_none() {
        return Vec::new();
    }
    // With one term in each sum, the bound is that of a single weight.
    let lone = |i: usize, p: usize| f64::from(p == i * 37 % 256);
    // The sum of A's row is beyond f16, though its sum with these weights is not.
    let alternating = |p: usize, _| if p.is_multiple_of(2) { 1.0 } else { -1.0 };
    let large = case("large activations", Ones).holding(Operand::A, |_, _| 32768.0);
    let mut cases = vec![
        case("each weight alone", Random).holding(Operand::A, lone),
        large.holding(Operand::B, alternating).holding(Operand::SecondB, alternating),
    ];
    if has_act_order(kernel) {
        let sorted = |name| case(name, Integers).with_act_order();
        cases.extend([
            sorted("act-order").without_margins(),
            sorted("act-order, in a graph").launched(Launch::Graph),
        ]);
    }
    cases
}

fn has_act_order(kernel: &Kernel) -> bool {
    matches!(kernel.weights(), Some(Weights::Int4(group)) if group != Group::Row)
}
