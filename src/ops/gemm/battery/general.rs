//! Edges, views, scalars, empty dimensions and ways to launch: the cases for every form.

use tilebake::{DType, Gemm, Operand, Scaling, TileOrder};

use super::{Sizes, can_chain, chained, element_bytes, scalars};
use crate::ops::gemm::Fill::{Integers, Ones, Signs};
use crate::ops::gemm::{Case, Launch};

pub(super) fn cases(sizes: &Sizes<'_>) -> Vec<Case> {
    [edges, views, column_major, terms, launches].iter().flat_map(|cases| cases(sizes)).collect()
}

fn edges(sizes: &Sizes<'_>) -> Vec<Case> {
    let Sizes { kernel, m, n, k, stages, chunk } = *sizes;
    let case = |name, size, fill| sizes.case(name, size, fill);
    let (deep, ragged_k, small) = (sizes.deep(), sizes.ragged_k(), sizes.small());
    let ragged = [m + 3, n + 5, ragged_k];
    let band = match kernel.order() {
        TileOrder::Grouped(rows) | TileOrder::Serpentine(rows) => rows.min(16) as usize,
        TileOrder::Rows | TileOrder::Columns => 2,
        other => unreachable!("{other:?} is missing from the battery"),
    };

    let mut cases = vec![
        case("one element", [1, 1, 1], Integers).without_margins(),
        case("ones over NaN", [8, 8, 8], Ones),
        case("whole tiles", [m, n, deep], Integers).without_margins(),
        case("whole chunks, part tiles", [m + 8, n + 8, deep + chunk], Integers).without_margins(),
        case("a ragged band of tiles", [band * m + 1, n + 1, 8], Integers).aligned(),
        case("ragged, dense", [33, 65, 1001], Ones),
        case("ragged, an odd number of chunks", [33, 65, 13 * chunk], Ones),
        // The rest of the last chunk is poison, so a copy must fill with zeros element by element.
        case("ragged, rows on 16 bytes", ragged, Integers).rows_on(16),
        case("ragged, rows on 16 bytes, at the end", small, Integers).aligned().without_margins(),
        case("one row", [1, n + 8, ragged_k], Integers),
        case("one column", [m + 8, 1, ragged_k], Integers),
    ];
    let alignments = [
        (8, "ragged, rows on 8 bytes"),
        (4, "ragged, rows on 4 bytes"),
        (2, "ragged, rows on 2 bytes"),
        (1, "ragged, rows on any byte"),
    ];
    for (bytes, name) in alignments {
        let size = match bytes {
            _ if bytes < element_bytes(kernel, Operand::A) => continue,
            _ if bytes == element_bytes(kernel, Operand::A) => ragged,
            8 => [m - 3, n - 1, k + sizes.tail()],
            _ => small,
        };
        cases.push(case(name, size, Integers).rows_on(bytes).without_margins());
    }
    // The steady loop starts to run somewhere in this range.
    for steps in (stages - 1).max(1)..=stages + 1 {
        cases.push(case("about a ring of steps", [m.min(24), n.min(24), steps * k], Integers));
    }
    cases
}

/// Alignment depends on the address as well as the pitch, and is each operand's own.
fn views(sizes: &Sizes<'_>) -> Vec<Case> {
    let Sizes { m, n, k, chunk, .. } = *sizes;
    let (case, small) = (|name, size| sizes.case(name, size, Integers), sizes.small());
    vec![
        sizes.case("a tiny view", [2, 4, 3], Ones).offsets([1, 0, 0, 0]),
        case("A off by one", small).aligned().offsets([1, 0, 0, 0]),
        case("B off by a quarter of a chunk", small).aligned().offsets([
            0,
            chunk.div_ceil(4),
            0,
            0,
        ]),
        case("D off by one", [m, n, k]).scaled(1.0, 1.0).offsets([0, 0, 0, 1]),
        case("D off by one, with no C", [m, n, k]).offsets([0, 0, 0, 1]),
        case("C off by one", [m, n, k]).scaled(1.0, 2.0).separate_c().offsets([0, 0, 1, 0]),
        case("A and B repeat a row", small).pitch(Operand::A, 0).pitch(Operand::B, 0),
    ]
}

/// The same kernel computes the transposed product of column-major matrices.
fn column_major(sizes: &Sizes<'_>) -> Vec<Case> {
    let Sizes { kernel, k, .. } = *sizes;
    let epilogue = kernel.epilogue();
    let has_one_order = epilogue.spec().column_major.is_some() || epilogue.products() > 1;
    if has_one_order
        || kernel.weights().is_some()
        || kernel.has_indexed_rows()
        || kernel.scaling() == Scaling::Block
    {
        return Vec::new();
    }
    let case =
        sizes.case("column-major", [21, 10, k + sizes.tail()], Integers).with(Gemm::mirrored);
    vec![case.rows_on(16).scaled(2.0, -3.0).batches([1, 2])]
}

fn terms(sizes: &Sizes<'_>) -> Vec<Case> {
    let Sizes { kernel, m, n, k, .. } = *sizes;
    let case = |name, size| sizes.case(name, size, Integers);
    let infinite = if kernel.output() == DType::I32 { 7.0 } else { f64::INFINITY };
    vec![
        case("in place", [m + 8, n + 8, k]).scaled(2.0, -3.0).without_margins(),
        scalars(kernel, case("C apart", [m + 3, n + 5, k]), [-0.5, 2.0])
            .aligned()
            .separate_c()
            .pitch(Operand::C, n + 24),
        case("C is a bias", [m, n, k]).scaled(1.0, 1.0).separate_c().pitch(Operand::C, 0),
        case("C apart and unread", [m, n, k]).separate_c(),
        case("alpha is 0, over NaN", [m, n, k]).scaled(0.0, 2.0),
        case("k is 0", [3, 3, 0]).scaled(1.0, 2.0),
        case("k and beta are 0", [m, n, 0]).scaled(infinite, 0.0),
        case("m is 0", [0, 3, 3]),
        case("n is 0", [3, 0, 3]),
    ]
}

fn launches(sizes: &Sizes<'_>) -> Vec<Case> {
    let Sizes { kernel, m, n, k, .. } = *sizes;
    let mut cases = vec![
        sizes.case("another thread and stream", [m, n, k], Integers).launched(Launch::Elsewhere),
        sizes
            .case("replayed from a graph", [m - 3, n, k + sizes.tail()], Integers)
            .aligned()
            .launched(Launch::Graph),
    ];
    if can_chain(kernel) {
        cases.push(chained(sizes.case("a chain of dependent launches", [16, 16, k], Signs)));
    }
    cases
}
