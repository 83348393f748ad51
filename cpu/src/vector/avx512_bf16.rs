//! Conversions of bf16 with AVX-512, in which no item leaves its lane.

use std::arch::x86_64::*;
use std::mem::transmute;

use half::bf16;

use super::item::QUIET;
use super::seldom;

const HIGH_HALF: i32 = !0xffff;

/// The even items go to the first vector, and the odd to the second.
#[inline]
#[target_feature(enable = "avx512f")]
fn evens_and_odds(items: __m512i) -> [__m512i; 2] {
    [_mm512_slli_epi32::<16>(items), _mm512_and_si512(items, _mm512_set1_epi32(HIGH_HALF))]
}

/// # Safety
///
/// The processor must have AVX-512 F.
#[inline(always)]
pub(super) unsafe fn widen_unordered(narrow: [bf16; 32]) -> [f32; 32] {
    // SAFETY: the caller vouches for the instructions, and any bits are a vector or a float.
    unsafe { transmute(evens_and_odds(transmute::<[bf16; 32], __m512i>(narrow))) }
}

/// # Safety
///
/// The processor must have AVX-512 F.
#[inline(always)]
pub(super) unsafe fn narrow_unordered(wide: [f32; 32]) -> [bf16; 32] {
    // SAFETY: the caller vouches for the instructions, and any bits are a vector or a float.
    unsafe {
        let [mut even, mut odd] = transmute::<[f32; 32], [__m512; 2]>(wide);
        // One comparison looks for NaNs in both.
        if _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(even, odd) != 0 {
            seldom();
            [even, odd] = [shorten_nans(even), shorten_nans(odd)];
        }
        transmute(interleaved(even, odd))
    }
}

/// With each NaN quiet and its low half clear, since rounding would spoil it.
#[inline]
#[target_feature(enable = "avx512f")]
fn shorten_nans(values: __m512) -> __m512 {
    let (bits, nans) =
        (_mm512_castps_si512(values), _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(values, values));
    let quiet = _mm512_or_si512(bits, _mm512_set1_epi32(QUIET as i32));
    _mm512_castsi512_ps(_mm512_mask_and_epi32(bits, nans, quiet, _mm512_set1_epi32(HIGH_HALF)))
}

/// Rounded, with those of the two vectors in turn.
#[inline]
#[target_feature(enable = "avx512f")]
fn interleaved(even: __m512, odd: __m512) -> __m512i {
    let odd = _mm512_and_si512(rounded(odd), _mm512_set1_epi32(HIGH_HALF));
    _mm512_or_si512(_mm512_srli_epi32::<16>(rounded(even)), odd)
}

/// To nearest even, in the high half of each lane.
#[inline]
#[target_feature(enable = "avx512f")]
fn rounded(values: __m512) -> __m512i {
    let bits = _mm512_castps_si512(values);
    let is_odd = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(1 << 16));
    let ties_down = _mm512_add_epi32(bits, _mm512_set1_epi32(0x7fff));
    _mm512_mask_add_epi32(ties_down, is_odd, bits, _mm512_set1_epi32(0x8000))
}
