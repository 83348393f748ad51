//! From scores to weights. Each lane is a row of its own, so only a quad's maximum crosses lanes.

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::cpu_attention::{
    BlockArgs, EXP2_LEAST, EXP2_SERIES, EXP2_SHIFT, TANH_MOST,
};

use crate::cpu::{Binary, Floats, Vector, Word, argument};

/// 2^x in 13 registers, so that AVX2 has 3 left.
struct Exp2;

impl Exp2 {
    /// It holds x, and then the result.
    const VALUE: Vector = Vector(0);
    const POWER: Vector = Vector(1);
    const SERIES: Vector = Vector(2);
    const LEAST: Vector = Vector(3);
    const SHIFT: Vector = Vector(4);
    const FIRST_TERM: usize = 5;
    const ONE: Vector = Vector(Self::FIRST_TERM + EXP2_SERIES.len());
    const FREE: [Vector; 3] =
        [Vector(Self::ONE.0 + 1), Vector(Self::ONE.0 + 2), Vector(Self::ONE.0 + 3)];

    fn prepare(k: &mut impl Floats, spare: Word) -> Self {
        let constants = [EXP2_LEAST, EXP2_SHIFT].into_iter().chain(EXP2_SERIES).chain([1.0]);
        for (register, constant) in (Self::LEAST.0..).zip(constants) {
            k.fill(Vector(register), constant.to_bits(), spare);
        }
        Self
    }

    /// With n the whole number nearest x, leaves 2^n in `POWER`, f = x - n in `VALUE`, and
    /// (2^f - 1) / f in `SERIES`.
    fn split(&self, k: &mut impl Floats) {
        let term = |n| Vector(Self::FIRST_TERM + n);
        let last = EXP2_SERIES.len() - 1;
        k.binary(Binary::Max, Self::VALUE, Self::LEAST, Self::VALUE);
        k.binary(Binary::Add, Self::POWER, Self::VALUE, Self::SHIFT);
        k.binary(Binary::Subtract, Self::SERIES, Self::POWER, Self::SHIFT);
        k.binary(Binary::Subtract, Self::VALUE, Self::VALUE, Self::SERIES);
        k.shift_to_exponent(Self::POWER);
        k.binary(Binary::Multiply, Self::SERIES, Self::VALUE, term(last));
        k.binary(Binary::Add, Self::SERIES, Self::SERIES, term(last - 1));
        (0..last - 1).rev().for_each(|n| k.horner_step(Self::SERIES, Self::VALUE, term(n)));
    }

    /// For an x of at most 0.
    fn apply(&self, k: &mut impl Floats) {
        self.split(k);
        k.horner_step(Self::SERIES, Self::VALUE, Self::ONE);
        k.binary(Binary::Multiply, Self::VALUE, Self::SERIES, Self::POWER);
    }

    /// 2^x - 1, with all its digits near 0.
    fn apply_less_one(&self, k: &mut impl Floats) {
        self.split(k);
        k.binary(Binary::Multiply, Self::VALUE, Self::SERIES, Self::VALUE);
        k.binary(Binary::Subtract, Self::SERIES, Self::POWER, Self::ONE);
        k.horner_step(Self::VALUE, Self::POWER, Self::SERIES);
    }
}

/// Takes each score x to cap (2^x - 1) / (2^x + 1), which is cap tanh(x ln(2) / 2).
pub(super) fn cap<I: Floats>(k: &mut I, vectors: usize) {
    let [scores, lines, spare] = std::array::from_fn(Word);
    let [most, two, cap] = Exp2::FREE;
    let exp2 = Exp2::prepare(k, spare);
    k.fill(most, TANH_MOST.to_bits(), spare);
    k.fill(two, 2f32.to_bits(), spare);
    k.argument(spare, argument!(BlockArgs, factors));
    k.broadcast(cap, spare, size_of::<f32>());
    k.argument(scores, argument!(BlockArgs, scores));
    k.argument(lines, argument!(BlockArgs, lines));
    k.for_each(lines, 1, |k| {
        k.repeat(vectors, |k| {
            k.load(Exp2::VALUE, DType::F32, scores, 0);
            k.binary(Binary::Min, Exp2::VALUE, most, Exp2::VALUE);
            exp2.apply_less_one(k);
            k.binary(Binary::Add, Exp2::SERIES, Exp2::VALUE, two);
            k.binary(Binary::Divide, Exp2::VALUE, Exp2::VALUE, Exp2::SERIES);
            k.binary(Binary::Multiply, Exp2::VALUE, Exp2::VALUE, cap);
            k.store(Exp2::VALUE, scores, 0);
            k.add_constant(scores, I::VECTOR_BYTES);
        });
    });
}

/// Takes each score to 2^(score - greatest), and brings the state up to date.
pub(super) fn weights<I: Floats>(k: &mut I, vectors: usize, is_quad: bool) {
    let [column, state, score, lines, spare] = std::array::from_fn(Word);
    let [greatest, total, other] = Exp2::FREE;
    let line_bytes = vectors * I::VECTOR_BYTES;
    let exp2 = Exp2::prepare(k, spare);
    let rewind = |k: &mut I| {
        k.copy(score, column);
        k.argument(lines, argument!(BlockArgs, lines));
    };
    k.argument(column, argument!(BlockArgs, scores));
    k.argument(state, argument!(BlockArgs, state));
    k.repeat(vectors, |k| {
        // Several maxima side by side hide the instruction's latency.
        let maxima = [greatest, total, other, Exp2::POWER];
        maxima.into_iter().for_each(|own| k.load(own, DType::F32, state, 0));
        rewind(k);
        for count in [maxima.len(), 1] {
            k.for_each(lines, count, |k| {
                for (line, &own) in maxima[..count].iter().enumerate() {
                    k.load(Exp2::VALUE, DType::F32, score, line * line_bytes);
                    k.binary(Binary::Max, own, Exp2::VALUE, own);
                }
                k.add_constant(score, count * line_bytes);
            });
        }
        maxima[1..].iter().for_each(|&own| k.binary(Binary::Max, greatest, own, greatest));
        if is_quad {
            k.max_of_fours(greatest, other);
        }

        k.zero(total);
        rewind(k);
        k.for_each(lines, 1, |k| {
            k.load(Exp2::VALUE, DType::F32, score, 0);
            k.binary(Binary::Subtract, Exp2::VALUE, Exp2::VALUE, greatest);
            exp2.apply(k);
            k.store(Exp2::VALUE, score, 0);
            k.binary(Binary::Add, total, total, Exp2::VALUE);
            k.add_constant(score, line_bytes);
        });

        k.load(Exp2::VALUE, DType::F32, state, 0);
        k.binary(Binary::Subtract, Exp2::VALUE, Exp2::VALUE, greatest);
        exp2.apply(k);
        k.load(other, DType::F32, state, line_bytes);
        k.multiply_add(total, other, Exp2::VALUE);
        for (line, own) in [greatest, total, Exp2::VALUE].into_iter().enumerate() {
            k.store(own, state, line * line_bytes);
        }
        [column, state].into_iter().for_each(|own| k.add_constant(own, I::VECTOR_BYTES));
    });
}
