//! The micro-kernels, each written once for every instruction set.

use tilebake_dispatch::internal::{
    DOT_COLUMNS, DOT_TURN_BYTES, DotArgs, Prefetch, TILE_TURN_BYTES, TileArgs,
};

use crate::cpu::{Accumulators, Argument, CACHE_LINE_BYTES, Isa, Vector, Word, argument};

/// Walks along the lines of a `Prefetch`.
struct Prefetcher {
    next: Word,
    spare: Word,
    pitch: Argument,
    step: Argument,
}

impl Prefetcher {
    /// For the one that lies at `own` in the arguments.
    fn new(k: &mut impl Isa, own: Argument, [next, spare]: [Word; 2]) -> Self {
        let field = |Argument(offset)| Argument(own.0 + offset);
        k.argument(next, field(argument!(Prefetch, start)));
        let (pitch, step) = (field(argument!(Prefetch, pitch)), field(argument!(Prefetch, step)));
        Self { next, spare, pitch, step }
    }

    fn turn(&self, k: &mut impl Isa, lines: usize) {
        k.copy(self.spare, self.next);
        k.prefetch(self.spare, 0);
        for _ in 1..lines {
            k.add_argument(self.spare, self.pitch);
            k.prefetch(self.spare, 0);
        }
        k.add_argument(self.next, self.step);
    }
}

/// Outer products: each line of X is broadcast, and multiplies `vectors` of V.
pub(super) fn tile<I: Isa>(k: &mut I, lines: usize, vectors: usize) {
    let [v, v_pitch, depth, row, pitch, spare] = [0, 1, 2, 3, 4, 5].map(Word);
    let pointers: Vec<_> = (6..6 + lines).map(Word).collect();
    let tile = Accumulators { lines: &pointers, vectors, v, v_pitch, v_ahead: pitch };
    let sum_type = k.sum_type();
    let each_sum = |k: &mut I, visit: &dyn Fn(&mut I, Vector, usize)| {
        k.argument(row, argument!(TileArgs, sums));
        k.argument(pitch, argument!(TileArgs, sums_pitch));
        for line in 0..lines {
            (0..vectors).for_each(|at| visit(k, tile.sum(line, at), at * I::VECTOR_BYTES));
            k.add(row, pitch);
        }
    };

    // Going on from the sums so far makes the bits independent of how K is blocked.
    (0..lines * vectors).for_each(|sum| k.zero(Vector(sum)));
    k.argument(spare, argument!(TileArgs, resumes));
    k.unless_zero(spare, |k| each_sum(k, &|k, sum, offset| k.load(sum, sum_type, row, offset)));

    k.argument(row, argument!(TileArgs, next_sums));
    k.argument(pitch, argument!(TileArgs, sums_pitch));
    for _ in 0..lines {
        let offsets = (0..=vectors * I::VECTOR_BYTES).step_by(CACHE_LINE_BYTES);
        offsets.for_each(|offset| k.prefetch(row, offset));
        k.add(row, pitch);
    }

    k.spread(&pointers, [argument!(TileArgs, x), argument!(TileArgs, x_pitch)], spare);
    k.argument(v, argument!(TileArgs, v));
    k.argument(v_pitch, argument!(TileArgs, v_pitch));
    k.argument(depth, argument!(TileArgs, depth));
    k.argument(tile.v_ahead, argument!(TileArgs, v_ahead));
    let prefetcher = Prefetcher::new(k, argument!(TileArgs, prefetch), [row, spare]);
    let steps = TILE_TURN_BYTES / sum_type.bytes();
    k.for_each(depth, steps, |k| {
        prefetcher.turn(k, lines);
        k.tile_steps(&tile, steps);
    });
    for steps in [steps / 4, 1] {
        k.for_each(depth, steps, |k| k.tile_steps(&tile, steps));
    }

    each_sum(k, &|k, sum, offset| k.store(sum, row, offset));
}

/// Inner products of `rows` of A with columns of B, each element of which is loaded and widened once.
pub(super) fn dot<I: Isa>(k: &mut I, rows: usize) {
    let [depth, next, pitch, spare] = [0, 1, 2, 3].map(Word);
    let pointers: Vec<_> = (4..4 + DOT_COLUMNS + rows).map(Word).collect();
    let (b, a) = pointers.split_at(DOT_COLUMNS);
    let (stored, sum_type, lanes) = (k.stored(), k.sum_type(), k.lanes());
    let sum = |row, column| Vector(row * DOT_COLUMNS + column);
    let (activation, weight) = (|row| sum(rows, row), sum(rows, rows));
    let steps = |k: &mut I, count: usize| {
        for step in 0..count {
            for (row, &line) in a.iter().enumerate() {
                k.load(activation(row), sum_type, line, step * I::VECTOR_BYTES);
            }
            for (column, &line) in b.iter().enumerate() {
                k.load(weight, stored, line, step * lanes * stored.bytes());
                (0..rows).for_each(|row| k.multiply_add(sum(row, column), activation(row), weight));
            }
        }
        a.iter().for_each(|&line| k.add_constant(line, count * I::VECTOR_BYTES));
        b.iter().for_each(|&line| k.add_constant(line, count * lanes * stored.bytes()));
    };

    (0..rows * DOT_COLUMNS).for_each(|sum| k.zero(Vector(sum)));
    k.spread(a, [argument!(DotArgs, a), argument!(DotArgs, a_pitch)], spare);
    k.spread(b, [argument!(DotArgs, b), argument!(DotArgs, b_pitch)], spare);
    k.argument(depth, argument!(DotArgs, depth));
    let prefetcher = Prefetcher::new(k, argument!(DotArgs, prefetch), [next, spare]);
    let turn = DOT_TURN_BYTES / stored.bytes();
    k.for_each(depth, turn, |k| {
        prefetcher.turn(k, DOT_COLUMNS);
        steps(k, turn / lanes);
    });
    k.for_each(depth, lanes, |k| steps(k, 1));

    k.argument(next, argument!(DotArgs, sums));
    k.argument(pitch, argument!(DotArgs, sums_pitch));
    for row in 0..rows {
        k.add_totals(sum(row, 0), next, weight);
        k.add(next, pitch);
    }
}
