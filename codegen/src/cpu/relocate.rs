//! The micro-kernel that copies and transposes, which several operations need.

use tilebake_dispatch::internal::MoveArgs;

use super::{Isa, Vector, Word, argument};

/// Widens a matrix to the sums' type, and transposes it if asked, a square of lanes at a time.
pub(crate) fn relocate<I: Isa>(k: &mut I, transposes: bool) {
    let [from, from_pitch, to, to_pitch, rows, columns, ahead, source, target, line] =
        std::array::from_fn(Word);
    let (stored, lanes) = (k.stored(), k.lanes());
    let height = if transposes { lanes } else { 1 };
    k.argument(from, argument!(MoveArgs, from));
    k.argument(from_pitch, argument!(MoveArgs, from_pitch));
    k.argument(to, argument!(MoveArgs, to));
    k.argument(to_pitch, argument!(MoveArgs, to_pitch));
    k.argument(rows, argument!(MoveArgs, rows));
    k.argument(ahead, argument!(MoveArgs, ahead));
    k.for_each(rows, height, |k| {
        k.copy(source, from);
        k.copy(target, to);
        k.argument(columns, argument!(MoveArgs, columns));
        k.for_each(columns, lanes, |k| {
            k.copy(line, source);
            for row in 0..height {
                k.load(Vector(row), stored, line, 0);
                k.prefetch_past(line, ahead);
                k.add(line, from_pitch);
            }
            k.add_constant(source, lanes * stored.bytes());
            if transposes {
                for row in k.transpose() {
                    k.store(row, target, 0);
                    k.add(target, to_pitch);
                }
            } else {
                k.store(Vector(0), target, 0);
                k.add_constant(target, I::VECTOR_BYTES);
            }
        });
        (0..height).for_each(|_| k.add(from, from_pitch));
        if transposes { k.add_constant(to, I::VECTOR_BYTES) } else { k.add(to, to_pitch) }
    });
}
