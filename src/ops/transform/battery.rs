//! The cases that every kernel of a transform must pass.

use tilebake::{Role, TransformAlgorithm, TransformKernel};
use tilebake_host::reference::Fill;
use tilebake_host::reference::transform::Case;

/// Sized by the kernel's tile, so that whole tiles meet both kinds of edge.
pub fn battery(kernel: &TransformKernel) -> Vec<Case> {
    let tile = kernel.policy().tile() as usize;
    let any = [
        Case::new("no items", 0),
        Case::new("one item", 1).at(&[5, 2]),
        Case { extremes: true, ..Case::new("extremes", tile + 37) },
        Case { fill: Fill::Integers, ..Case::new("one whole tile", tile) },
        Case::new("all offset alike", 2 * tile + 1).at(&[3]),
        Case::new("each offset its own way", 2 * tile - 1).at(&[1, 0, 7, 2, 15, 4]),
        Case { in_place: true, ..Case::new("in place", 3 * tile).at(&[6, 1, 3]) },
        Case { graph: true, ..Case::new("graph", tile / 2 + 3) },
    ];
    any.into_iter().chain(of_rows(kernel)).collect()
}

fn of_rows(kernel: &TransformKernel) -> Vec<Case> {
    let transform = kernel.transform();
    if !transform.has_rows() {
        return Vec::new();
    }
    let tile = kernel.policy().tile() as usize;
    let vector = kernel.policy().vector as usize;
    let case = |name, rows, columns| Case::new(name, 0).in_rows(rows, columns);
    let mut cases = vec![
        case("rows of one", 5, 1),
        Case { extremes: true, ..case("short rows, with extremes", 40, 3) },
        case("unaligned rows", 6, 77),
        Case { fill: Fill::Integers, ..case("several turns", 2, tile + 33 * vector) },
        Case { in_place: true, ..case("aligned rows, in place", 7, 40 * vector) },
    ];
    if transform.parameters().iter().any(|parameter| parameter.role() == Role::Matrix) {
        cases.extend([
            Case { gap: 3 * vector, ..case("aligned pitches", 13, 5 * vector) },
            Case { gap: 3, ..case("unaligned pitches", 13, 5 * vector) },
            Case { gap: vector, in_place: true, ..case("pitches, in place", 3, tile + vector) },
        ]);
    }
    if transform.expression().gathers != 0 {
        // The table ends in the middle of a row.
        let table_len = 100 * 6 * vector + vector;
        cases.push(Case { table_len, ..case("whole rows of a table", 60, 6 * vector) });
        let table_len = 2 * (tile + vector);
        cases.push(Case {
            table_len,
            permutes_rows: true,
            ..case("long rows of a table", 2, tile + vector)
        });
    }
    if kernel.algorithm() == TransformAlgorithm::Split {
        cases.extend([
            Case { extremes: true, ..case("split, with a part of one item", 2, 2 * tile + 1) },
            Case { in_place: true, graph: true, ..case("split in place, in a graph", 3, 2 * tile) },
            Case { has_workspace: false, ..case("no workspace to split with", 1, tile + vector) },
        ]);
    }
    cases
}
