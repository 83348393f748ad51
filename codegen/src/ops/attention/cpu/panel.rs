//! The two products of a panel. Both broadcast K or V, and have their vectors across the rows.

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::cpu_attention::{
    BlockArgs, KEYS_IN_TURN, PANEL_VECTORS, STRIP, STRIP_BYTES,
};

use crate::cpu::{Binary, Floats, Vector, Word, argument};

const ELEMENT_BYTES: usize = size_of::<f32>();

/// Sums in registers, `lines` by `vectors`. One line of the other factor follows them.
struct Tile {
    lines: usize,
    vectors: usize,
    line_bytes: usize,
    vector_bytes: usize,
}

impl Tile {
    fn new<I: Floats>(vectors: usize) -> Self {
        let lines = if I::VECTORS > (KEYS_IN_TURN + 1) * PANEL_VECTORS { KEYS_IN_TURN } else { 4 };
        Self {
            lines,
            vectors,
            line_bytes: vectors * I::VECTOR_BYTES,
            vector_bytes: I::VECTOR_BYTES,
        }
    }

    fn factor(&self, vector: usize) -> Vector {
        Vector(self.lines * self.vectors + vector)
    }

    /// Each sum, with its vector and its offset in memory.
    fn sums(&self) -> impl Iterator<Item = (Vector, usize, usize)> {
        (0..self.lines * self.vectors)
            .map(|at| (Vector(at), at % self.vectors, at * self.vector_bytes))
    }

    fn load_factors(&self, k: &mut impl Floats, base: Word, offset: usize) {
        for vector in 0..self.vectors {
            k.load(self.factor(vector), DType::F32, base, offset + vector * self.vector_bytes);
        }
    }

    /// Multiplies so many lines at `wide` by elements at `narrow`, and moves both on. The elements
    /// are the first of `pitches` apart from step to step, and the second from sum to sum.
    fn steps(
        &self,
        k: &mut impl Floats,
        count: usize,
        [wide, narrow]: [Word; 2],
        pitches: [usize; 2],
    ) {
        for step in 0..count {
            self.load_factors(k, wide, step * self.line_bytes);
            for line in 0..self.lines {
                let pair = |vector| [Vector(line * self.vectors + vector), self.factor(vector)];
                let pairs: Vec<_> = (0..self.vectors).map(pair).collect();
                let offset = step * pitches[0] + line * pitches[1];
                k.add_multiples(&pairs, narrow, offset, self.factor(self.vectors));
            }
        }
        k.add_constant(wide, count * self.line_bytes);
        k.add_constant(narrow, count * pitches[0]);
    }

    /// Stores the sums, and moves past them.
    fn store(&self, k: &mut impl Floats, to: Word) {
        self.sums().for_each(|(sum, _, offset)| k.store(sum, to, offset));
        k.add_constant(to, self.lines * self.line_bytes);
    }
}

/// scores = factor K Qᵀ, a few keys at a time.
pub(super) fn scores<I: Floats>(k: &mut I, vectors: usize) {
    let [first_key, keys, scores, factor, queries, strip, key, depth] = std::array::from_fn(Word);
    let tile = Tile::new::<I>(vectors);
    k.argument(first_key, argument!(BlockArgs, block.start));
    k.argument(scores, argument!(BlockArgs, scores));
    k.argument(factor, argument!(BlockArgs, factors));
    k.argument(keys, argument!(BlockArgs, keys));
    k.add_constant(keys, tile.lines - 1);
    k.for_each(keys, tile.lines, |k| {
        tile.sums().for_each(|(sum, ..)| k.zero(sum));
        k.argument(queries, argument!(BlockArgs, queries));
        k.argument(depth, argument!(BlockArgs, depth));
        k.copy(strip, first_key);
        k.for_each(depth, STRIP, |k| {
            k.copy(key, strip);
            k.repeat(STRIP / 2, |k| tile.steps(k, 2, [queries, key], [ELEMENT_BYTES, STRIP_BYTES]));
            k.add_argument(strip, argument!(BlockArgs, pitch));
        });
        k.broadcast(tile.factor(0), factor, 0);
        tile.sums().for_each(|(sum, ..)| k.binary(Binary::Multiply, sum, sum, tile.factor(0)));
        tile.store(k, scores);
        k.add_constant(first_key, tile.lines * STRIP_BYTES);
    });
}

/// sums = shrink sums + Vᵀ weights, a few elements of the head at a time.
pub(super) fn values<I: Floats>(k: &mut I, vectors: usize) {
    let [strip, depth, sums, state, column, value, weights, keys] = std::array::from_fn(Word);
    let tile = Tile::new::<I>(vectors);
    let pitches = [STRIP_BYTES, ELEMENT_BYTES];
    k.argument(strip, argument!(BlockArgs, block.start));
    k.argument(depth, argument!(BlockArgs, depth));
    k.argument(sums, argument!(BlockArgs, sums));
    k.argument(state, argument!(BlockArgs, state));
    k.for_each(depth, STRIP, |k| {
        k.copy(column, strip);
        k.repeat(STRIP / tile.lines, |k| {
            tile.load_factors(k, state, 2 * tile.line_bytes);
            for (sum, vector, offset) in tile.sums() {
                k.load(sum, DType::F32, sums, offset);
                k.binary(Binary::Multiply, sum, sum, tile.factor(vector));
            }
            k.copy(value, column);
            k.argument(weights, argument!(BlockArgs, scores));
            k.argument(keys, argument!(BlockArgs, keys));
            k.for_each(keys, 4, |k| k.repeat(2, |k| tile.steps(k, 2, [weights, value], pitches)));
            k.for_each(keys, 1, |k| tile.steps(k, 1, [weights, value], pitches));
            tile.store(k, sums);
            k.add_constant(column, tile.lines * ELEMENT_BYTES);
        });
        k.add_argument(strip, argument!(BlockArgs, pitch));
    });
}
