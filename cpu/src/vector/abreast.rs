//! Four vectors of AVX2 that go through a function step by step, side by side.
//!
//! To save registers, the compiler would finish one vector before it starts the next. A function is
//! one long chain of dependent steps, so the processor's queues would fill with steps that wait. Side
//! by side, four steps are ready at a time, and one load of a constant serves them all.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::{Div, Mul, Sub};

use crate::math::{Floats, Function};

/// Only [`apply`] lets a function make one, so the processor has AVX2 and FMA.
#[derive(Clone, Copy)]
struct Abreast([__m256; 4]);

/// # Safety
///
/// The processor must have AVX2 and FMA.
#[inline(always)]
pub(super) unsafe fn apply<F: Function>(values: [f32; 32]) -> [f32; 32] {
    // SAFETY: both types are 32 floats.
    let vectors = unsafe { transmute::<[f32; 32], [__m256; 4]>(values) };
    // SAFETY: as above.
    unsafe { transmute(F::of(Abreast(vectors), true).0) }
}

/// The sum of the four, without the trip through memory that `fold` takes.
///
/// # Safety
///
/// The processor must have AVX2.
#[inline(always)]
pub(super) unsafe fn sum(terms: [f32; 32]) -> [f32; 8] {
    // SAFETY: the caller vouches for the instructions, and vectors are floats.
    unsafe {
        let [a, b, c, d] = in_step(transmute::<[f32; 32], [__m256; 4]>(terms)).0;
        transmute(_mm256_add_ps(_mm256_add_ps(a, c), _mm256_add_ps(b, d)))
    }
}

/// No instruction, but the compiler must have all four before it goes on with any.
#[inline]
#[target_feature(enable = "avx")]
fn in_step([mut a, mut b, mut c, mut d]: [__m256; 4]) -> Abreast {
    // SAFETY: it is a comment.
    unsafe {
        asm!(
            "/* {0} {1} {2} {3} */",
            inout(ymm_reg) a, inout(ymm_reg) b, inout(ymm_reg) c, inout(ymm_reg) d,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    Abreast([a, b, c, d])
}

/// Evaluates `$step` for each of the four, in which each name is one vector of that `Abreast`.
macro_rules! each {
    (|$($name:ident),*| $step:expr) => {
        // SAFETY: an `Abreast` proves that the processor has the instructions.
        unsafe {
            in_step([
                { $(let $name = $name.0[0];)* $step },
                { $(let $name = $name.0[1];)* $step },
                { $(let $name = $name.0[2];)* $step },
                { $(let $name = $name.0[3];)* $step },
            ])
        }
    };
}

macro_rules! operators {
    ($($operator:ident $method:ident $instruction:ident,)*) => {$(
        impl $operator for Abreast {
            type Output = Self;

            #[inline(always)]
            fn $method(self, b: Self) -> Self {
                let a = self;
                each!(|a, b| $instruction(a, b))
            }
        }
    )*};
}

operators! {
    Sub sub _mm256_sub_ps,
    Mul mul _mm256_mul_ps,
    Div div _mm256_div_ps,
}

impl Floats for Abreast {
    #[inline(always)]
    fn all(value: f32) -> Self {
        // SAFETY: both types are 32 floats.
        Self(unsafe { transmute::<[f32; 32], [__m256; 4]>([value; 32]) })
    }

    #[inline(always)]
    fn multiply_add(self, factor: Self, addend: Self, _fma: bool) -> Self {
        let x = self;
        each!(|x, factor, addend| _mm256_fmadd_ps(x, factor, addend))
    }

    /// Both instructions give their second operand if either is a NaN.
    #[inline(always)]
    fn within(self, least: f32, most: f32) -> Self {
        let (x, least, most) = (self, Self::all(least), Self::all(most));
        each!(|x, least, most| _mm256_min_ps(most, _mm256_max_ps(least, x)))
    }

    /// Magnitudes are in the order of their bits, with the NaNs last.
    #[inline(always)]
    fn is_known_within(self, limit: f32) -> bool {
        // SAFETY: an `Abreast` proves that the processor has the instructions.
        unsafe {
            let mut greatest = _mm256_setzero_si256();
            for x in self.0 {
                let magnitude =
                    _mm256_and_si256(_mm256_castps_si256(x), _mm256_set1_epi32(i32::MAX));
                greatest = _mm256_max_epi32(greatest, magnitude);
            }
            let is_past = _mm256_cmpgt_epi32(greatest, _mm256_castps_si256(_mm256_set1_ps(limit)));
            _mm256_movemask_epi8(is_past) == 0
        }
    }

    #[inline(always)]
    fn low_bits_as_power(self) -> Self {
        let x = self;
        each!(|x| _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(x))))
    }

    #[inline(always)]
    fn low_bits_as_powers(self) -> [Self; 2] {
        let x = self;
        let half = each!(|x| {
            let half = _mm256_srli_epi32::<1>(_mm256_castps_si256(x));
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(half))
        });
        let other = each!(|x, half| {
            let whole = _mm256_slli_epi32::<23>(_mm256_castps_si256(x));
            _mm256_castsi256_ps(_mm256_sub_epi32(whole, _mm256_castps_si256(half)))
        });
        [half, other]
    }
}
