//! The functions of a closure that the standard library lacks, or has only as calls.
//!
//! In f32 they have no branches, so a loop over a row becomes vector code. Those that take `fma`
//! use `mul_add` if it is set, which without that instruction would be a call.

/// By Horner's rule, from the constant term up.
macro_rules! polynomial {
    ($fma:ident, $x:expr; $last:expr) => { Floats::all($last) };
    ($fma:ident, $x:expr; $first:expr, $($rest:expr),+) => {
        Floats::multiply_add($x, polynomial!($fma, $x; $($rest),+), Floats::all($first), $fma)
    };
}

mod exponential;
mod floats;

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

pub use self::exponential::{Exp, Function, GeluTanh, Sigmoid, Silu};
use self::exponential::{GELU_CUBIC, GELU_LINEAR};
pub(crate) use self::floats::Floats;

/// A NaN stays one.
#[inline(always)]
pub fn clamp<T: PartialOrd + Copy>(x: T, least: T, most: T) -> T {
    let raised = if x < least { least } else { x };
    if x > most { most } else { raised }
}

#[inline(always)]
pub fn relu<T: PartialOrd + Default>(x: T) -> T {
    if x < T::default() { T::default() } else { x }
}

/// Arithmetic that cannot fail.
pub trait Integer: Copy + Into<i64> {
    /// It wraps.
    fn offset(self, by: i32) -> Self;
    fn quotient(self, divisor: Self) -> Self;
    fn remainder(self, divisor: Self) -> Self;
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Integer for $type {
            #[inline(always)]
            fn offset(self, by: i32) -> Self {
                self.wrapping_add(by.into())
            }

            #[inline(always)]
            fn quotient(self, divisor: Self) -> Self {
                if divisor == 0 { 0 } else { self.wrapping_div(divisor) }
            }

            #[inline(always)]
            fn remainder(self, divisor: Self) -> Self {
                if divisor == 0 { self } else { self.wrapping_rem(divisor) }
            }
        }
    )*};
}

integers!(i32 i64);

/// Those that differ between f32 and f64 only in how they approximate.
pub trait Real: Copy {
    fn exp(self, fma: bool) -> Self;
    fn tanh(self, fma: bool) -> Self;
    fn erf(self, fma: bool) -> Self;
    /// For a number that is not negative.
    fn erfc(self, fma: bool) -> Self;
    fn rsqrt(self) -> Self;
    fn power(self, exponent: i32) -> Self;
    fn sigmoid(self, fma: bool) -> Self;
    fn silu(self, fma: bool) -> Self;
    fn gelu(self, fma: bool) -> Self;
    fn gelu_tanh(self, fma: bool) -> Self;
}

macro_rules! derived_functions {
    () => {
        #[inline(always)]
        fn rsqrt(self) -> Self {
            1.0 / self.sqrt()
        }

        /// With the multiplications of a GPU's, which `powi` does not promise.
        #[inline(always)]
        fn power(self, exponent: i32) -> Self {
            let count = exponent.unsigned_abs();
            let Some(top) = count.checked_ilog2() else { return 1.0 };
            let power = (0..top).rev().fold(self, |power, bit| {
                if count >> bit & 1 == 1 { power * power * self } else { power * power }
            });
            if exponent < 0 { 1.0 / power } else { power }
        }

        #[inline(always)]
        fn silu(self, fma: bool) -> Self {
            self * self.sigmoid(fma)
        }

        /// Through erfc, so that the negative tail keeps its digits.
        #[inline(always)]
        fn gelu(self, fma: bool) -> Self {
            let tail = 0.5 * Real::erfc(self.abs() * FRAC_1_SQRT_2 as Self, fma);
            self * if self < 0.0 { tail } else { 1.0 - tail }
        }
    };
}

impl Real for f64 {
    derived_functions!();

    #[inline]
    fn exp(self, _fma: bool) -> Self {
        f64::exp(self)
    }

    #[inline]
    fn tanh(self, _fma: bool) -> Self {
        f64::tanh(self)
    }

    fn erf(self, _fma: bool) -> Self {
        libm::erf(self)
    }

    fn erfc(self, _fma: bool) -> Self {
        libm::erfc(self)
    }

    /// The exponential is at most 1, so that the negative tail does not overflow it.
    #[inline]
    fn sigmoid(self, _fma: bool) -> Self {
        let small = f64::exp(-self.abs());
        (if self < 0.0 { small } else { 1.0 }) / (1.0 + small)
    }

    #[inline]
    fn gelu_tanh(self, fma: bool) -> Self {
        self * (self * (self * self * GELU_CUBIC + GELU_LINEAR)).sigmoid(fma)
    }
}

impl Real for f32 {
    derived_functions!();

    #[inline(always)]
    fn exp(self, fma: bool) -> Self {
        Exp::of(self, fma)
    }

    /// From exp(2x) - 1, which near zero needs a series of its own.
    #[inline(always)]
    fn tanh(self, fma: bool) -> Self {
        let y = clamp(2.0 * self.abs(), 0.0, 80.0);
        let near = y
            * polynomial!(fma, y; 1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0, 1.0 / 40320.0, 1.0 / 362880.0);
        let far = Real::exp(y, fma) - 1.0;
        let excess = if y < 0.7 { near } else { far };
        (excess / (excess + 2.0)).copysign(self)
    }

    #[inline(always)]
    fn erf(self, fma: bool) -> Self {
        let series = polynomial!(fma, self * self; 1.0, -1.0 / 3.0, 0.1, -1.0 / 42.0, 1.0 / 216.0, -1.0 / 1320.0, 1.0 / 9360.0);
        let far = (1.0 - Real::erfc(self.abs(), fma)).copysign(self);
        if self.abs() < 0.5 { self * (FRAC_2_SQRT_PI as f32 * series) } else { far }
    }

    /// With the fit of erfc(x) exp(x^2) / t that GPUs use.
    #[inline(always)]
    fn erfc(self, fma: bool) -> Self {
        let t = 1.0 / (1.0 + 0.375 * self);
        let fit = polynomial!(fma, t; 0.21161948, 0.21054444, 0.20608272, 0.1184364, 0.28104776, -0.24015313, 0.44188265, -0.2919561, 0.062495793);
        fit * t * Real::exp(-self * self, fma)
    }

    #[inline(always)]
    fn sigmoid(self, fma: bool) -> Self {
        Sigmoid::of(self, fma)
    }

    #[inline(always)]
    fn gelu_tanh(self, fma: bool) -> Self {
        GeluTanh::of(self, fma)
    }
}
