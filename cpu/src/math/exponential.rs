//! The exponential in f32, and the activations that are built on it.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use super::Floats;

/// The tanh form of GELU is x (1 + tanh u) / 2, which is x times the sigmoid of 2u. These are the
/// coefficients of x and of x^3 in 2u.
pub(super) const GELU_LINEAR: f64 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
pub(super) const GELU_CUBIC: f64 = 0.044715 * GELU_LINEAR;

/// Adding it rounds a small number to a whole one, which is then in the low bits.
const SHIFT: i32 = 3 << 22;
const EXPONENT_BIAS: i32 = 127;

/// One that a [`Unit`](crate::vector::Unit) can apply to a whole group.
pub trait Function {
    /// Its value in each lane. It may use `mul_add` if `fma` is set.
    fn of<F: Floats>(x: F, fma: bool) -> F;
}

/// e^x.
pub struct Exp;

impl Function for Exp {
    #[inline(always)]
    fn of<F: Floats>(x: F, fma: bool) -> F {
        // The results are then normal numbers, and one power of two scales them to the same bits.
        if x.is_known_within(87.0) {
            let [fit, exponent] = split_exp(x, EXPONENT_BIAS, fma);
            return fit * exponent.low_bits_as_power();
        }
        // Past these limits it rounds to 0 or overflows.
        let [fit, exponents] = split_exp(x.within(-105.0, 89.0), 2 * EXPONENT_BIAS, fma);
        // The power goes in as two, neither of them out of range.
        let [half, other] = exponents.low_bits_as_powers();
        fit * half * other
    }
}

/// e^x is e^rest 2^n, with n whole. This gives e^rest, and a float that has n + `bias` in its low bits.
#[inline(always)]
fn split_exp<F: Floats>(x: F, bias: i32, fma: bool) -> [F; 2] {
    // ln 2 in two parts, the first so short that its multiples are exact.
    const HEAD: f32 = 355.0 / 512.0;
    const TAIL: f32 = (LN_2 - HEAD as f64) as f32;
    let shift = F::all((SHIFT + bias) as f32);
    let shifted = x.multiply_add(F::all(LOG2_E as f32), shift, fma);
    let n = shifted - shift;
    let rest = n.multiply_add(F::all(-TAIL), n.multiply_add(F::all(-HEAD), x, fma), fma);
    // Of the quintics that are exact at 0, this has the least relative error: 1e-7.
    [
        polynomial!(fma, rest; 1.0, 0.9999997, 0.49999148, 0.16667637, 0.041898068, 0.008290291),
        shifted,
    ]
}

/// 1 / (1 + e^-x).
pub struct Sigmoid;

impl Function for Sigmoid {
    #[inline(always)]
    fn of<F: Floats>(x: F, fma: bool) -> F {
        // Past these limits it rounds to 0 or to 1.
        logistic(x.within(-110.0, 30.0), F::all(-LOG2_E as f32), fma)
    }
}

/// x times its sigmoid.
pub struct Silu;

impl Function for Silu {
    #[inline(always)]
    fn of<F: Floats>(x: F, fma: bool) -> F {
        x * Sigmoid::of(x, fma)
    }
}

/// The tanh form of GELU.
pub struct GeluTanh;

impl Function for GeluTanh {
    #[inline(always)]
    fn of<F: Floats>(x: F, fma: bool) -> F {
        const LINEAR: f32 = (-LOG2_E * GELU_LINEAR) as f32;
        const CUBIC: f32 = (-LOG2_E * GELU_CUBIC) as f32;
        // Past these limits the factor rounds to 0 or to 1.
        let near = x.within(-11.0, 6.0);
        x * logistic(near, polynomial!(fma, near * near; LINEAR, CUBIC), fma)
    }
}

/// 1 / (1 + 2^(x y)), for a product from -60 to 180.
///
/// Let the product be n + f, with n whole. Then 2^f is nearly p(f) / p(-f), for a quadratic p. The
/// result is p(-f) / (p(-f) + 2^n p(f)), so the one division serves both fractions.
#[inline(always)]
fn logistic<F: Floats>(x: F, y: F, fma: bool) -> F {
    // p(f) = CONSTANT + f + SQUARE f^2. These give the least relative error: 4.4e-7.
    const CONSTANT: f32 = 2.8854082;
    const SQUARE: f32 = 0.11523566;
    // Both sides of the fraction are scaled down, so that 2^n is finite where the result is subnormal.
    const SCALE_BITS: i32 = 64;
    const SCALE: f32 = 1.0 / (1u128 << SCALE_BITS) as f32;
    // It leaves the exponent of 2^(n + 1) SCALE.
    let shift = F::all((SHIFT + EXPONENT_BIAS + 1 - SCALE_BITS) as f32);
    let shifted = x.multiply_add(y, shift, fma);
    let f = x.multiply_add(y, shift - shifted, fma);
    let falling: F = polynomial!(fma, f; CONSTANT * SCALE, -SCALE, SQUARE * SCALE);
    let half_rising = falling.multiply_add(F::all(0.5 / SCALE), f, fma);
    falling / half_rising.multiply_add(shifted.low_bits_as_power(), falling, fma)
}
