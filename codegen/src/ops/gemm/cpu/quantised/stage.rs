//! Staging a row of activations: a copy or a rounding to i8, and each block's sums.

use tilebake_dispatch::internal::{LEAST_BLOCK_MAXIMUM, StageArgs, Staging};

use super::Recipe;
use crate::cpu::lanes::{Constants, Lanes, Op, with_constants};
use crate::cpu::{Vector, Word, argument};

const BLOCK_BYTES: usize = 32 * size_of::<f32>();
const FROM: Word = Word(0);
const TO: Word = Word(1);
const SCALE: Vector = Vector(0);
const TOTAL: Vector = Vector(1);
const SPARE: Vector = Vector(2);

pub(super) fn write<I: Lanes>(k: &mut I, recipe: Recipe) {
    let blocks = Word(2);
    let values: Vec<_> = (SPARE.0 + 1..).take(BLOCK_BYTES / I::VECTOR_BYTES).map(Vector).collect();
    with_constants(k, SPARE.0 + 1 + values.len(), |k, constants| {
        k.argument(FROM, argument!(StageArgs, from));
        k.argument(TO, argument!(StageArgs, to));
        k.argument(blocks, argument!(StageArgs, blocks));
        k.for_each(blocks, 1, |k| {
            let places = || values.iter().copied().zip((0..).step_by(I::VECTOR_BYTES));
            places().for_each(|(value, offset)| k.fetch(value, FROM.plus(offset).into()));
            match recipe.staging {
                Staging::Floats => {
                    let divisors = constants.floats(recipe.place_values().map(f32::recip));
                    for (value, offset) in places() {
                        k.apply(Op::MultiplyFloats, SPARE, value, divisors);
                        k.store(SPARE, TO, offset);
                    }
                    terms(k, constants, recipe, &values);
                }
                Staging::Bytes => {
                    round(k, constants, &values);
                    k.store_first_lane(SCALE, TO.plus(recipe.staging.scale_at()));
                    terms(k, constants, recipe, &values);
                    k.store_bytes(&values, TO.plus(0));
                }
            }
            k.add_constant(FROM, BLOCK_BYTES);
            k.add_argument(TO, argument!(StageArgs, to_pitch));
        });
    });
}

/// Takes the largest magnitude to 127. Compared as integers, a NaN is the largest, and so it reaches
/// the scale and every sum.
fn round<I: Lanes>(k: &mut I, constants: &mut Constants, values: &[Vector]) {
    k.fetch(SCALE, constants.float(LEAST_BLOCK_MAXIMUM));
    for &value in values {
        k.apply(Op::And, SPARE, value, constants.word(u32::MAX >> 1));
        k.apply(Op::MaxUnsigned, SCALE, SCALE, SPARE);
    }
    k.reduce(Op::MaxUnsigned, SCALE, SPARE);
    k.fetch(SPARE, constants.float(127.0));
    k.apply(Op::DivideFloats, SPARE, SPARE, SCALE);
    k.apply(Op::MultiplyFloats, SCALE, SCALE, constants.float(1.0 / 127.0));
    for &value in values {
        k.apply(Op::MultiplyFloats, value, value, SPARE);
        k.round(value);
    }
}

/// For a zero point, what a sum of products starts from. For an offset, what that multiplies.
fn terms<I: Lanes>(k: &mut I, constants: &mut Constants, recipe: Recipe, values: &[Vector]) {
    let zero = -i32::from(recipe.zero());
    if zero == 0 && recipe.panel.offset.is_none() {
        return;
    }
    let add = if recipe.staging == Staging::Bytes { Op::Add } else { Op::AddFloats };
    for (part, values) in values.chunks(values.len() / recipe.panel.scales().count()).enumerate() {
        k.fetch(TOTAL, values[0].into());
        values[1..].iter().for_each(|&value| k.apply(add, TOTAL, TOTAL, value));
        k.reduce(add, TOTAL, SPARE);
        match (recipe.staging, zero) {
            (Staging::Floats, 0) => {}
            (Staging::Floats, _) => {
                k.apply(Op::MultiplyFloats, TOTAL, TOTAL, constants.float(zero as f32));
            }
            (Staging::Bytes, 0) => {
                k.convert_to_float(TOTAL);
                k.apply(Op::MultiplyFloats, TOTAL, TOTAL, SCALE);
            }
            (Staging::Bytes, _) => {
                k.apply(Op::Multiply, TOTAL, TOTAL, constants.word(zero.cast_unsigned()));
            }
        }
        k.store_first_lane(TOTAL, TO.plus(recipe.staging.term_at(part)));
    }
}
