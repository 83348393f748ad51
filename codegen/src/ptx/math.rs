//! The functions of an expression, from the instructions that every architecture has.
//!
//! What Rust rounds correctly is rounded correctly. Otherwise f32 takes the special function unit
//! where that is good to a few ulp. The rest are series, with as many terms as the type needs.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use tilebake_dispatch::DType;

use super::{IntoNumber, Number, U32};

/// What f64 leaves of ln 2.
const LN_2_TAIL: f64 = 2.319_046_813_846_299_6e-17;

/// Chebyshev fits of erfc(x) exp(x^2) / t, out to where erfc underflows, with relative errors of
/// 6e-8 and 5e-17. The first is in t = 1 / (1 + 3x / 8), and the second in 2t - 1 for
/// t = 1 / (1 + x / 4).
const ERFC_F32: &[f64] = &[
    0.211619478,
    0.210544442,
    0.206082718,
    0.118436398,
    0.281047756,
    -0.240153128,
    0.441882654,
    -0.291956097,
    0.0624957929,
];
const ERFC_F64: &[f64] = &[
    0.27399891525012277,
    0.2441371822702205,
    0.19330217556631113,
    0.13521345782830932,
    0.08271289696940123,
    0.04350273431000603,
    0.019095378729496636,
    0.006592513333948038,
    0.001528013890380007,
    7.023973404036735e-05,
    -0.00011376302461035403,
    -4.420334329020495e-05,
    -9.093412849377247e-07,
    4.715846462862913e-06,
    1.1748445239627415e-06,
    -3.5773423145050634e-07,
    -2.1314605843348705e-07,
    2.1573414872970655e-08,
    3.1957823475696715e-08,
    -2.5598263568963006e-09,
    -3.778541841980833e-09,
    8.233823704660076e-10,
];

fn factorial(n: u32) -> f64 {
    (1..=n).map(f64::from).product()
}

fn alternating(n: u32) -> f64 {
    if n.is_multiple_of(2) { 1.0 } else { -1.0 }
}

impl<'k> Number<'k> {
    /// The sum of `coefficient(n) * self^n`, with so many terms for f32 and for f64.
    fn series(self, [narrow, wide]: [u32; 2], coefficient: impl Fn(u32) -> f64) -> Self {
        let last = self.by_type(narrow, wide) - 1;
        (0..last)
            .rev()
            .fold(coefficient(last).beside(self), |sum, n| sum.mul_add(self, coefficient(n)))
    }

    pub(crate) fn recip(self) -> Self {
        self.apply("rcp.rn", &[])
    }

    /// For a number that is not subnormal. It saves the steps that those take.
    pub(crate) fn recip_of_normal(self) -> Self {
        self.apply(self.by_type("rcp.approx.ftz", "rcp.rn"), &[])
    }

    pub(crate) fn sqrt(self) -> Self {
        self.apply("sqrt.rn", &[])
    }

    pub(crate) fn rsqrt(self) -> Self {
        if self.dtype == DType::F64 { self.sqrt().recip() } else { self.apply("rsqrt.approx", &[]) }
    }

    pub(crate) fn exp2(self) -> Self {
        if self.dtype == DType::F32 {
            return self.apply("ex2.approx", &[]);
        }
        let x = self.clamp(-1100.0, 1100.0);
        let whole = x.round_ties_even();
        ((x - whole) * LN_2).exp_times_two_to(whole)
    }

    /// For an f32 whose power may as well be 0 if it is subnormal. That is one instruction.
    #[track_caller]
    pub(crate) fn exp2_flushed(self) -> Self {
        self.apply("ex2.approx.ftz", &[])
    }

    pub(crate) fn exp(self) -> Self {
        if self.dtype == DType::F32 {
            return (self * LOG2_E).exp2();
        }
        let x = self.clamp(-760.0, 760.0);
        let whole = (x * LOG2_E).round_ties_even();
        whole.mul_add(-LN_2_TAIL, whole.mul_add(-LN_2, x)).exp_times_two_to(whole)
    }

    /// It is a normal number for as long as the exponential is any at all. Squaring it costs an
    /// activation fewer instructions and registers than an `ex2` that can give subnormal numbers.
    fn root_of_exp(self) -> Self {
        match self.dtype {
            DType::F32 => (self * (LOG2_E / 2.0)).apply("ex2.approx.ftz", &[]),
            _ => (self * 0.5).exp(),
        }
    }

    /// For an f64 within ln 2 / 2 of zero. The power goes in as two, neither of them out of range.
    fn exp_times_two_to(self, power: Self) -> Self {
        let (k, power) = (self.k, power.cast(DType::I32));
        let half = power.shift_right(1.0);
        [half, power - half].into_iter().fold(
            self.series([0, 14], |n| 1.0 / factorial(n)),
            |product, power| {
                product * k.join(DType::F64, &[k.constant(0), (power + 1023.0).words()[0] << 20])
            },
        )
    }

    pub(crate) fn ln(self) -> Self {
        self.logarithm(|exponent, rest| exponent.mul_add(LN_2, rest))
    }

    pub(crate) fn log2(self) -> Self {
        self.logarithm(|exponent, rest| rest.mul_add(LOG2_E, exponent))
    }

    /// Gives `combine` e and ln m, for 2^e m with m within a factor of the root of 2 from 1.
    fn logarithm(self, combine: impl FnOnce(Self, Self) -> Self) -> Self {
        let (k, dtype) = (self.k, self.dtype);
        let is_subnormal = self.lt(self.by_type(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
        let mut words = self.unless(is_subnormal, self * (1u64 << 60) as f64).words();
        // The exponent lies in the last word, above this many bits.
        let (last, fraction_bits) = (words.len() - 1, self.by_type(23, 20));
        let least = (dtype.bits_of(FRAC_1_SQRT_2) >> (32 * last)) as u32;
        let exponent = Number::from(words[last] - least).shift_right(f64::from(fraction_bits));
        words[last] = words[last] - (exponent.words()[0] << fraction_bits);

        let m = k.join(dtype, &words);
        let ratio = (m - 1.0).roughly_over(m + 1.0);
        let rest = ratio * (ratio * ratio).series([5, 11], |n| 2.0 / f64::from(2 * n + 1));
        combine(exponent.unless(is_subnormal, exponent - 60.0).cast(dtype), rest)
            .unless(!self.lt(f64::INFINITY), self)
            .unless(self.eq(0.0), f64::NEG_INFINITY)
            .unless(self.lt(0.0), f64::NAN)
    }

    pub(crate) fn powi(self, exponent: i32) -> Self {
        let count = exponent.unsigned_abs();
        let Some(top) = count.checked_ilog2() else { return 1.0.beside(self) };
        let power = (0..top).rev().fold(self, |power, bit| {
            if count >> bit & 1 == 1 { power * power * self } else { power * power }
        });
        if exponent < 0 { 1.0.beside(self) / power } else { power }
    }

    pub(crate) fn powf(self, exponent: Self) -> Self {
        let size = self.abs();
        let power = (size.log2() * exponent).exp2().unless(size.eq(1.0) & !exponent.is_nan(), 1.0);
        let is_whole = |number: Self| number.trunc().eq(number);
        power
            .unless(is_whole(exponent) & !is_whole(exponent * 0.5), power.with_sign_of(self))
            .unless(self.lt(0.0) & size.lt(f64::INFINITY) & !is_whole(exponent), f64::NAN)
            .unless(exponent.eq(0.0) | self.eq(1.0), 1.0)
    }

    pub(crate) fn sin(self) -> Self {
        let (right_angles, rest) = self.abs().in_right_angles();
        // It is odd, so the sign bit adds half a turn.
        let sign = self.words()[self.by_type(0, 1)] >> 31;
        rest.sine_after(right_angles + sign * 2)
    }

    pub(crate) fn cos(self) -> Self {
        let (right_angles, rest) = self.abs().in_right_angles();
        rest.sine_after(right_angles + 1)
    }

    /// For an angle within 1 of zero, the sine so many right angles further on. `sin.approx` has only
    /// an absolute bound.
    fn sine_after(self, right_angles: U32<'k>) -> Self {
        let square = self * self;
        let sine = self * square.series([5, 9], |n| alternating(n) / factorial(2 * n + 1));
        let cosine = square.series([6, 9], |n| alternating(n) / factorial(2 * n));
        let size = sine.unless(right_angles.has_bit(0), cosine);
        size.unless(right_angles.has_bit(1), -size)
    }

    /// From exp(2x) - 1, which near zero needs a series of its own. `tanh.approx` has only 11 bits.
    pub(crate) fn tanh(self) -> Self {
        let twice = (self * 2.0).abs();
        let twice = twice.unless(twice.gt(80.0), 80.0);
        let near = twice * twice.series([9, 17], |n| 1.0 / factorial(n + 1));
        let excess = (twice.exp() - 1.0).unless(twice.lt(0.7), near);
        excess.roughly_over(excess + 2.0).with_sign_of(self)
    }

    /// Both sides of the fraction are scaled down, so that the negative tail does not overflow it.
    pub(crate) fn sigmoid(self) -> Self {
        let (root, scale) =
            ((-self).root_of_exp(), 1.0 / self.by_type(1u128 << 32, 1 << 64) as f64);
        (root * scale).mul_add(root, scale).recip_of_normal() * scale
    }

    pub(crate) fn silu(self) -> Self {
        self * self.sigmoid()
    }

    /// For a number that is not negative.
    fn erfc(self) -> Self {
        let t = self.mul_add(self.by_type(0.375, 0.25), 1.0).recip_of_normal();
        let (variable, fit) =
            if self.dtype == DType::F64 { (t.mul_add(2.0, -1.0), ERFC_F64) } else { (t, ERFC_F32) };
        let root = (-self * self).root_of_exp();
        variable.series([fit.len() as u32; 2], |n| fit[n as usize]) * t * root * root
    }

    pub(crate) fn erf(self) -> Self {
        let coefficient =
            |n| FRAC_2_SQRT_PI * alternating(n) / (factorial(n) * f64::from(2 * n + 1));
        let (size, near) = (self.abs(), self * (self * self).series([7, 13], coefficient));
        (-size.erfc() + 1.0).with_sign_of(self).unless(size.lt(0.5), near)
    }

    /// Through erfc, so that the negative tail keeps its digits.
    pub(crate) fn gelu(self) -> Self {
        let tail = (self.abs() * FRAC_1_SQRT_2).erfc() * 0.5;
        self * (-tail + 1.0).unless(self.lt(0.0), tail)
    }

    /// (1 + tanh u) / 2 is the sigmoid of 2u, which neither cancels nor overflows.
    pub(crate) fn gelu_tanh(self) -> Self {
        let linear = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        self * (self * (self * self).mul_add(0.044715 * linear, linear)).sigmoid()
    }
}
