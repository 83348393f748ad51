//! Batches of one and two dimensions, with every kind of stride.

use tilebake::Operand::{A, B, C, ScaleA, ScaleB};

use super::Sizes;
use crate::ops::gemm::Case;
use crate::ops::gemm::Fill::Integers;

pub(super) fn cases(sizes: &Sizes<'_>) -> Vec<Case> {
    let Sizes { m, n, k, chunk, .. } = *sizes;
    let case = |name, size, batches| sizes.case(name, size, Integers).batches(batches);
    // Rows of whole chunks in every layout.
    let aligned = [8, 16, 3 * chunk];
    vec![
        case("32 products that share A", [2, 4, 3], [1, 32]).strides(A, [0, 0]),
        case("a batch of none", [3, 3, 3], [2, 0]),
        case("products of several tiles", [m + 8, 8, k + chunk], [1, 2]).without_margins(),
        heads(case("heads side by side", aligned, [2, 3])),
        broadcast(case("each input repeats along one dimension", aligned, [2, 2])),
        outer_first(case("the outer dimension has the shorter stride", aligned, [2, 2]), 16),
        outer_first(case("odd strides", [8, n + 8, 3 * chunk], [2, 1]), 1).scaled(1.0, 1.0),
    ]
}

/// As attention has them: [sequence, row, head, column].
pub fn heads(case: Case) -> Case {
    case.matrices().fold(case, |case, operand| {
        let storage = case.gemm.storage(operand);
        let pitch = storage.batches[1] * storage.columns;
        case.pitch(operand, pitch).strides(operand, [storage.rows * pitch, storage.columns])
    })
}

/// A and its scales repeat along the outer dimension, B and its scales along the inner, and C along
/// both.
pub fn broadcast(case: Case) -> Case {
    let repeats = [(A, [0, 1]), (ScaleA, [0, 1]), (B, [1, 0]), (ScaleB, [1, 0]), (C, [0, 0])];
    repeats.into_iter().fold(case.scaled(1.0, 2.0).separate_c(), |case, (operand, moves)| {
        let matrix = case.gemm.strides(operand)[1];
        case.strides(operand, moves.map(|moves| moves * matrix))
    })
}

/// Swaps the order of the two dimensions, and leaves `gap` elements after each matrix.
pub fn outer_first(case: Case, gap: usize) -> Case {
    case.matrices().chain([ScaleA, ScaleB]).fold(case, |case, operand| {
        let outer = case.gemm.strides(operand)[1] + gap;
        let inner = outer * case.gemm.batches()[0] + 2 * gap;
        case.strides(operand, [outer, inner])
    })
}
