//! The steps of a function that is written once, for one f32 and for several vectors of them.

use std::ops::{Div, Mul, Sub};

/// Some lanes of f32. Each gets the bits that an f32 alone would.
pub trait Floats: Copy + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    fn all(value: f32) -> Self;
    /// With one rounding if `fma`, and otherwise with two.
    fn multiply_add(self, factor: Self, addend: Self, fma: bool) -> Self;
    /// For limits that are in order. A NaN stays one.
    fn within(self, least: f32, most: f32) -> Self;
    /// Whether no lane is a NaN or of greater magnitude, for a type that gains by a branch on that.
    #[inline(always)]
    fn is_known_within(self, _limit: f32) -> bool {
        false
    }
    /// The power of two whose biased exponent is in the low bits.
    fn low_bits_as_power(self) -> Self;
    /// Two powers of two, which share the sum of two biased exponents that is in the low bits.
    fn low_bits_as_powers(self) -> [Self; 2];
}

impl Floats for f32 {
    #[inline(always)]
    fn all(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn multiply_add(self, factor: Self, addend: Self, fma: bool) -> Self {
        if fma { self.mul_add(factor, addend) } else { self * factor + addend }
    }

    #[inline(always)]
    fn within(self, least: f32, most: f32) -> Self {
        let raised = if self < least { least } else { self };
        if raised > most { most } else { raised }
    }

    #[inline(always)]
    fn low_bits_as_power(self) -> Self {
        Self::from_bits(self.to_bits() << 23)
    }

    #[inline(always)]
    fn low_bits_as_powers(self) -> [Self; 2] {
        let half = self.to_bits() >> 1 << 23;
        [Self::from_bits(half), Self::from_bits((self.to_bits() << 23).wrapping_sub(half))]
    }
}
