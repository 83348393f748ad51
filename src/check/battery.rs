//! The cases that every kernel must pass, sized by its own tile and stages.

use tilebake::{Kernel, Operand, TileOrder};

use super::Fill::{Integers, Ones, Random};
use super::{Case, Launch};

/// Has 13 significant bits, which leaves 11 of an f32's for the sum that it scales.
const NEAR_ONE: f64 = 1.0 + 25.0 / 4096.0;

/// Besides its own point, each case checks that D's old contents do not matter when beta is 0, that
/// nothing outside D is written, and that a buffer one element short is refused.
pub fn battery(kernel: &Kernel) -> Vec<Case> {
    let case = |name, size, fill| Case::sized(kernel, name, size, fill);
    let tile = kernel.tile();
    let [m, n, k, stages] = [tile.m, tile.n, tile.k, kernel.stages()].map(|count| count as usize);
    // Enough steps to go round the ring twice, and no multiple of its length.
    let deep = (2 * stages + 1) * k;
    // A few steps past the first turn, ending in the middle of a 16-byte chunk.
    let ragged_k = (stages + 1) * k + 11;
    let (ragged, small) = ([m + 3, n + 5, ragged_k], [m - 3, n - 1, ragged_k]);
    let band = match kernel.order() {
        TileOrder::Grouped(rows) | TileOrder::Serpentine(rows) => rows.min(16) as usize,
        _ => 2,
    };

    let mut cases = vec![
        case("one element", [1, 1, 1], Integers).without_margins(),
        case("ones over NaN", [8, 8, 8], Ones),
        case("whole tiles", [m, n, deep], Integers).without_margins(),
        case("whole chunks, part tiles", [m + 8, n + 8, deep + 8], Integers).without_margins(),
        case("a ragged band of tiles", [band * m + 1, n + 1, 8], Integers).padded(8, 0),
        // Edges and K tails.
        case("ragged, dense", [33, 65, 1001], Ones),
        case("ragged, an odd number of chunks", [33, 65, 104], Ones),
        case("ragged, rows on 16 bytes", ragged, Integers).padded(8, 8),
        case("ragged, rows on 16 bytes, at the end", small, Integers)
            .padded(8, 0)
            .without_margins(),
        case("ragged, rows on 4 bytes", small, Integers).padded(4, 2).without_margins(),
        case("ragged, rows on 2 bytes", ragged, Integers).padded(2, 1).without_margins(),
        case("one row", [1, n + 8, ragged_k], Integers),
        case("one column", [m + 8, 1, ragged_k], Integers),
        // Views: alignment depends on the address as well as the pitch.
        case("a tiny view", [2, 4, 3], Ones).offsets([1, 0, 0, 0]),
        case("A off by one", small, Integers).padded(8, 0).offsets([1, 0, 0, 0]),
        case("B off by two", small, Integers).padded(8, 0).offsets([0, 2, 0, 0]),
        case("D off by one", [m, n, k], Integers).scaled(1.0, 1.0).offsets([0, 0, 0, 1]),
        case("C off by one", [m, n, k], Integers)
            .scaled(1.0, 2.0)
            .separate_c()
            .offsets([0, 0, 1, 0]),
        case("A and B repeat a row", small, Integers).pitch(Operand::A, 0).pitch(Operand::B, 0),
        // Scales.
        case("in place", [m + 8, n + 8, k], Integers).scaled(2.0, -3.0).without_margins(),
        case("C apart", [m + 3, n + 5, k], Integers)
            .padded(8, 0)
            .scaled(-0.5, 2.0)
            .separate_c()
            .pitch(Operand::C, n + 24),
        case("C is a bias", [m, n, k], Integers).scaled(1.0, 1.0).separate_c().pitch(Operand::C, 0),
        case("C apart and unread", [m, n, k], Integers).separate_c(),
        case("alpha is 0, over NaN", [m, n, k], Integers).scaled(0.0, 2.0),
        // Empty dimensions.
        case("k is 0", [3, 3, 0], Integers).scaled(1.0, 2.0),
        case("k and beta are 0", [m, n, 0], Integers).scaled(f64::INFINITY, 0.0),
        case("m is 0", [0, 3, 3], Ones),
        case("n is 0", [3, 0, 3], Ones),
        // Rounding. These results are exact in f32 and not in 16 bits, so they show how and how
        // often D is rounded.
        case("rounded once", [m, n, 32], Integers).scaled(NEAR_ONE, 1.0),
        case("rounded once, unaligned", [m, n - 1, 32], Integers).scaled(NEAR_ONE, 1.0),
        case("random, aligned", [m, n, deep], Random).scaled(0.7, -1.3),
        case("random, dense", small, Random).scaled(-1.1, 0.3).separate_c(),
        // Other ways to launch.
        case("another thread and stream", [m, n, k], Integers).launched(Launch::Elsewhere),
        case("replayed from a graph", small, Integers).launched(Launch::Graph),
    ];
    // The steady loop starts to run somewhere in this range.
    let few_steps = (stages - 1..=stages + 1).map(|steps| [m.min(24), n.min(24), steps * k]);
    cases.extend(few_steps.map(|shape| case("about a ring of steps", shape, Integers)));
    cases
}
