//! Rows on their way in and out.

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::cpu_attention::{BlendArgs, STRIP, WidenArgs};

use super::quad::OFFSET_BYTES;
use crate::cpu::{Floats, Vector, Word, argument};

/// Copies rows into f32, a strip at a time.
pub(super) fn widen<I: Floats>(k: &mut I) {
    let [offsets, rows, row, ahead, from, to, depth] = std::array::from_fn(Word);
    let stored = k.stored();
    k.argument(offsets, argument!(WidenArgs, from.offsets));
    k.argument(ahead, argument!(WidenArgs, from.ahead));
    k.argument(rows, argument!(WidenArgs, rows));
    k.argument(row, argument!(WidenArgs, to));
    k.for_each(rows, 1, |k| {
        k.load_word(from, offsets, 0);
        k.add_argument(from, argument!(WidenArgs, from.start));
        k.copy(to, row);
        k.argument(depth, argument!(WidenArgs, depth));
        k.for_each(depth, STRIP, |k| {
            k.prefetch_far(from, ahead);
            for vector in 0..STRIP / I::LANES {
                k.load(Vector(vector), stored, from, vector * I::LANES * stored.bytes());
                k.store(Vector(vector), to, vector * I::VECTOR_BYTES);
            }
            k.add_constant(from, STRIP * stored.bytes());
            k.add_argument(to, argument!(WidenArgs, strip_pitch));
        });
        k.add_constant(offsets, OFFSET_BYTES);
        k.add_argument(row, argument!(WidenArgs, row_pitch));
    });
}

/// Adds up a row's parts, in their order and each with its weight, and rounds once.
pub(super) fn blend<I: Floats>(k: &mut I) {
    let [column, to, depth, part, weight, parts] = std::array::from_fn(Word);
    let [spare, narrowing @ ..] = [8, 9, 10, 11].map(Vector);
    let stored_bytes = I::LANES * k.stored().bytes();
    k.prepare_to_narrow(narrowing, part);
    k.argument(column, argument!(BlendArgs, from));
    k.argument(to, argument!(BlendArgs, to));
    k.argument(depth, argument!(BlendArgs, depth));
    for vectors in [4, 1] {
        let pairs: Vec<_> = (0..vectors).map(|at| [Vector(at), Vector(4 + at)]).collect();
        k.for_each(depth, vectors * I::LANES, |k| {
            pairs.iter().for_each(|&[sum, _]| k.zero(sum));
            k.copy(part, column);
            k.argument(weight, argument!(BlendArgs, weights));
            k.argument(parts, argument!(BlendArgs, parts));
            k.for_each(parts, 1, |k| {
                for (at, &[_, value]) in pairs.iter().enumerate() {
                    k.load(value, DType::F32, part, at * I::VECTOR_BYTES);
                }
                k.add_multiples(&pairs, weight, 0, spare);
                k.add_argument(part, argument!(BlendArgs, pitch));
                k.add_constant(weight, size_of::<f32>());
            });
            for (at, &[sum, _]) in pairs.iter().enumerate() {
                k.store_narrowed(sum, to, at * stored_bytes, narrowing);
            }
            k.add_constant(column, vectors * I::VECTOR_BYTES);
            k.add_constant(to, vectors * stored_bytes);
        });
    }
}
