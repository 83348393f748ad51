//! The two products of a quad. Both load each element of the cache once, and widen it in a register.

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::cpu_attention::{BlockArgs, QUAD_ROWS, STRIP, STRIP_BYTES};

use crate::cpu::{Binary, CACHE_LINE_BYTES, Floats, Vector, Word, argument};

/// An offset in a table. The target's words have 8 bytes.
pub(super) const OFFSET_BYTES: usize = 8;

/// The sums for each row that the registers hold, beside the factors.
const fn sums_to_a_row<I: Floats>() -> usize {
    if I::VECTORS > 16 { 4 } else { 2 }
}

/// scores = factor K Qᵀ, as inner products of a few keys with the rows.
pub(super) fn scores<I: Floats>(k: &mut I) {
    let [offsets, keys, scores, factor, queries, depth, ahead] = std::array::from_fn(Word);
    let pointers: Vec<_> = (7..7 + sums_to_a_row::<I>()).map(Word).collect();
    let stored = k.stored();
    let sum = |key, row| Vector(key * QUAD_ROWS + row);
    let query = |row| sum(pointers.len(), row);
    let [element, scale] = [QUAD_ROWS, QUAD_ROWS + 1].map(query);
    let strips = |k: &mut I, count: usize| {
        pointers.iter().for_each(|&key| k.prefetch_far(key, ahead));
        for first in (0..count * STRIP).step_by(I::LANES) {
            for row in 0..QUAD_ROWS {
                let line = first / STRIP * QUAD_ROWS + row;
                let offset = line * STRIP_BYTES + first % STRIP * size_of::<f32>();
                k.load(query(row), DType::F32, queries, offset);
            }
            for (key, &pointer) in pointers.iter().enumerate() {
                k.load(element, stored, pointer, first * stored.bytes());
                (0..QUAD_ROWS).for_each(|row| k.multiply_add(sum(key, row), query(row), element));
            }
        }
        k.add_constant(queries, count * QUAD_ROWS * STRIP_BYTES);
        pointers.iter().for_each(|&key| k.add_constant(key, count * STRIP * stored.bytes()));
    };

    k.argument(offsets, argument!(BlockArgs, block.offsets));
    k.argument(ahead, argument!(BlockArgs, block.ahead));
    k.argument(scores, argument!(BlockArgs, scores));
    k.argument(factor, argument!(BlockArgs, factors));
    k.broadcast(scale, factor, 0);
    k.argument(keys, argument!(BlockArgs, keys));
    k.add_constant(keys, pointers.len() - 1);
    k.for_each(keys, pointers.len(), |k| {
        for (key, &pointer) in pointers.iter().enumerate() {
            k.load_word(pointer, offsets, key * OFFSET_BYTES);
            k.add_argument(pointer, argument!(BlockArgs, block.start));
            (0..QUAD_ROWS).for_each(|row| k.zero(sum(key, row)));
        }
        k.add_constant(offsets, pointers.len() * OFFSET_BYTES);
        k.argument(queries, argument!(BlockArgs, queries));
        k.argument(depth, argument!(BlockArgs, depth));
        for count in (1..=CACHE_LINE_BYTES / (STRIP * stored.bytes())).rev() {
            k.for_each(depth, count * STRIP, |k| strips(k, count));
        }
        for first in (0..pointers.len() * QUAD_ROWS).step_by(I::LANES).map(Vector) {
            k.totals(first, element);
            k.binary(Binary::Multiply, first, first, scale);
            k.store(first, scores, 0);
            k.add_constant(scores, I::VECTOR_BYTES);
        }
    });
}

/// sums = shrink sums + weightsᵀ V, a few vectors of the head at a time.
pub(super) fn values<I: Floats>(k: &mut I) {
    let [column, depth, sums, state, ahead, line, offsets, weights, keys, value, next] =
        std::array::from_fn(Word);
    let stored = k.stored();
    let columns = |k: &mut I, vectors: usize| {
        let sum = |row, vector| Vector(row * vectors + vector);
        let element = |vector| sum(QUAD_ROWS, vector);
        let spare = element(vectors);
        k.copy(line, sums);
        for row in 0..QUAD_ROWS {
            k.broadcast(spare, state, 2 * I::VECTOR_BYTES + row * size_of::<f32>());
            for vector in 0..vectors {
                k.load(sum(row, vector), DType::F32, line, vector * I::VECTOR_BYTES);
                k.binary(Binary::Multiply, sum(row, vector), sum(row, vector), spare);
            }
            k.add_argument(line, argument!(BlockArgs, pitch));
        }

        let stored_bytes = vectors * I::LANES * stored.bytes();
        k.argument(offsets, argument!(BlockArgs, block.offsets));
        k.argument(weights, argument!(BlockArgs, scores));
        k.argument(keys, argument!(BlockArgs, keys));
        k.for_each(keys, 1, |k| {
            k.load_word(value, offsets, 0);
            k.add(value, column);
            k.copy(next, value);
            k.add(next, ahead);
            (0..stored_bytes).step_by(CACHE_LINE_BYTES).for_each(|at| k.prefetch(next, at));
            for vector in 0..vectors {
                k.load(element(vector), stored, value, vector * I::LANES * stored.bytes());
            }
            for row in 0..QUAD_ROWS {
                let pairs: Vec<_> = (0..vectors).map(|at| [sum(row, at), element(at)]).collect();
                k.add_multiples(&pairs, weights, row * size_of::<f32>(), spare);
            }
            k.add_constant(offsets, OFFSET_BYTES);
            k.add_constant(weights, QUAD_ROWS * size_of::<f32>());
        });

        k.copy(line, sums);
        for row in 0..QUAD_ROWS {
            (0..vectors).for_each(|at| k.store(sum(row, at), line, at * I::VECTOR_BYTES));
            k.add_argument(line, argument!(BlockArgs, pitch));
        }
        k.add_constant(sums, vectors * I::VECTOR_BYTES);
        k.add_constant(column, stored_bytes);
    };

    k.argument(column, argument!(BlockArgs, block.start));
    k.argument(ahead, argument!(BlockArgs, block.ahead));
    k.argument(depth, argument!(BlockArgs, depth));
    k.argument(sums, argument!(BlockArgs, sums));
    k.argument(state, argument!(BlockArgs, state));
    for vectors in [4, 2, 1].into_iter().filter(|&vectors| vectors <= sums_to_a_row::<I>()) {
        // What is left of a head is a whole number of strips.
        if vectors * I::LANES >= STRIP {
            k.for_each(depth, vectors * I::LANES, |k| columns(k, vectors));
        }
    }
}
