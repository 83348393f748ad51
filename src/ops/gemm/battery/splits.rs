//! Tiles whose sums several blocks share.

use tilebake::{Operand, Split};

use super::{Sizes, can_chain, chained, estimate, scalars};
use crate::ops::gemm::Fill::{Integers, Ones, Random, Signs};
use crate::ops::gemm::{Case, Elements, Launch};

pub(super) fn cases(sizes: &Sizes<'_>) -> Vec<Case> {
    let Sizes { kernel, m, n, k, .. } = *sizes;
    if !kernel.can_split() {
        return Vec::new();
    }
    let parts = |name, size, fill, parts| sizes.case(name, size, fill).split(Split::Parts(parts));
    // Two steps, two more, and a part of one.
    let uneven = 4 * k + sizes.tail();
    let mut cases = vec![
        parts("two parts", [m, n, 2 * k], Integers, 2).without_margins(),
        parts("uneven parts, in place", [m + 3, n - 1, uneven], Integers, 3)
            .aligned()
            .scaled(2.0, -3.0),
        parts("parts, unaligned", [m - 3, n - 1, k + sizes.tail()], Integers, 2).rows_on(1),
        parts("more parts than steps", [8, 8, 9 * k], Integers, 64),
        parts("parts of a batch", [8, 8, 2 * k], Integers, 2).batches([2, 1]),
        parts("parts, with nothing to sum", [8, 8, 2 * k], Integers, 2).scaled(0.0, 2.0),
        parts("parts, in a graph", [8, 8, 2 * k], Integers, 2).launched(Launch::Graph),
        scalars(kernel, parts("parts, the same bits again", [8, 8, 3 * k], Random, 3), [0.7, -1.3])
            .launched(Launch::Repeated(2)),
        cancelling(sizes),
        sizes.case("split as the selector likes", [8, 8, 8 * k], Integers).split(Split::Auto),
    ];
    if can_chain(kernel) {
        cases.push(chained(parts("parts, in a chain", [16, 16, 2 * k], Signs, 2)));
    }
    let streams = [
        stream(sizes, "stream-K after a whole wave", true),
        stream(sizes, "stream-K in place, in a graph", false)
            .map(|case| case.scaled(2.0, -3.0).launched(Launch::Graph)),
        stream(sizes, "stream-K, twice on one workspace", false)
            .map(|case| case.launched(Launch::Repeated(1))),
    ];
    cases.extend(streams.into_iter().flatten());
    cases
}

/// The halves of each sum are beyond f16 and have more bits than bf16, and all but cancel.
fn cancelling(sizes: &Sizes<'_>) -> Case {
    let (k, b): (_, Elements) = match sizes.k {
        ..=512 => (1024, |p, _| if p < 512 { 256.0 } else { -256.0 }),
        _ => (8192, |p, _| if p < 4096 { 256.0 } else { -256.0 }),
    };
    let a = |i: usize, p| if p == 0 { (i % 2) as f64 } else { 1.0 };
    let case = sizes.case("parts too large for 16 bits", [16, 16, k], Ones).split(Split::Parts(2));
    case.holding(Operand::A, a).holding(Operand::B, b)
}

/// The fewest ragged tiles, on the fewest SMs, for which some share spans two tiles.
fn stream(sizes: &Sizes<'_>, name: &'static str, after_a_wave: bool) -> Option<Case> {
    let Sizes { kernel, m, n, k, .. } = *sizes;
    let tries = (2..=64).flat_map(|tiles| (1..=8).map(move |sms| (tiles, sms)));
    let case = |(tiles, sms): (usize, usize)| {
        let case = sizes.case(name, [m - 3, tiles * n - 8, 2 * k + sizes.tail()], Integers);
        case.aligned().split(Split::Stream).on_sms(sms)
    };
    tries.map(case).find(|case| {
        estimate(kernel, case.gemm).map(|estimate| estimate.partition()).is_some_and(|partition| {
            partition.shared_tiles > 1
                && partition.sharer_of(partition.span - 1) == partition.sharer_of(partition.span)
                && (partition.whole_tiles > 0) == after_a_wave
        })
    })
}
