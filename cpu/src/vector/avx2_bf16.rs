//! Conversions of bf16 with AVX2, in fewer instructions than the compiler finds.

use std::arch::x86_64::*;
use std::mem::transmute;

use half::bf16;

use super::item::QUIET;
use super::seldom;

const LANES: usize = 8;

/// A load fills both halves of a vector at no cost, and one shuffle then puts each item in its place.
///
/// # Safety
///
/// The processor must have AVX2.
#[inline(always)]
pub(super) unsafe fn widen<const N: usize>(narrow: [bf16; N]) -> [f32; N] {
    /// For each lane, two bytes of zeros below the two of its item.
    const PLACES: [[i8; 4]; LANES] = {
        let (mut places, mut lane) = ([[-1; 4]; LANES], 0);
        while lane < LANES {
            [places[lane][2], places[lane][3]] = [2 * lane as i8, 2 * lane as i8 + 1];
            lane += 1;
        }
        places
    };
    let mut wide = [0.0; N];
    for at in 0..N / LANES {
        // SAFETY: the caller vouches for the instructions, and both arrays have so many vectors.
        unsafe {
            let items = narrow.as_ptr().cast::<__m128i>().add(at).read_unaligned();
            let places = transmute::<[[i8; 4]; LANES], __m256i>(PLACES);
            let placed = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(items), places);
            wide.as_mut_ptr().cast::<__m256i>().add(at).write_unaligned(placed);
        }
    }
    wide
}

/// The even items of a vector go to one and the odd to the next, so none leaves its lane.
///
/// # Safety
///
/// The processor must have AVX2.
#[inline(always)]
pub(super) unsafe fn widen_unordered(narrow: [bf16; 32]) -> [f32; 32] {
    // SAFETY: the caller vouches for the instructions, and any bits are a vector or a float.
    unsafe {
        let [first, second] = transmute::<[bf16; 32], [__m256i; 2]>(narrow);
        transmute([evens_and_odds(first), evens_and_odds(second)])
    }
}

/// # Safety
///
/// The processor must have AVX2.
#[inline(always)]
pub(super) unsafe fn narrow_unordered(wide: [f32; 32]) -> [bf16; 32] {
    // SAFETY: the caller vouches for the instructions, and any bits are a vector or a float.
    unsafe {
        let [first, second] = transmute::<[f32; 32], [[__m256i; 2]; 2]>(with_short_nans(wide));
        transmute([interleaved(first), interleaved(second)])
    }
}

/// # Safety
///
/// The processor must have AVX2.
#[inline(always)]
pub(super) unsafe fn narrow<const N: usize>(wide: [f32; N]) -> [bf16; N] {
    let mut narrow = [bf16::ZERO; N];
    // SAFETY: the caller vouches for the instructions, and both arrays have so many vectors.
    unsafe {
        let wide = with_short_nans(wide);
        for at in 0..N / (2 * LANES) {
            let items = joined(wide.as_ptr().cast::<[__m256i; 2]>().add(at).read_unaligned());
            narrow.as_mut_ptr().cast::<__m256i>().add(at).write_unaligned(items);
        }
    }
    narrow
}

/// With each NaN quiet and its low half clear, since rounding would spoil it. One comparison looks for
/// them in two vectors, and a branch does the rest.
#[inline(always)]
unsafe fn with_short_nans<const N: usize>(mut wide: [f32; N]) -> [f32; N] {
    let vectors = wide.as_mut_ptr().cast::<__m256>();
    // SAFETY: the caller vouches for the instructions, and the array has so many vectors.
    unsafe {
        let mut nans = _mm256_setzero_ps();
        for at in 0..N / (2 * LANES) {
            let [first, second] = vectors.cast::<[__m256; 2]>().add(at).read_unaligned();
            nans = _mm256_or_ps(nans, _mm256_cmp_ps::<_CMP_UNORD_Q>(first, second));
        }
        if _mm256_movemask_ps(nans) != 0 {
            seldom();
            for at in 0..N / LANES {
                vectors.add(at).write_unaligned(shorten_nans(vectors.add(at).read_unaligned()));
            }
        }
    }
    wide
}

#[inline]
#[target_feature(enable = "avx2")]
fn shorten_nans(values: __m256) -> __m256 {
    let bits = |bits| _mm256_set1_ps(f32::from_bits(bits));
    let short = _mm256_and_ps(_mm256_or_ps(values, bits(QUIET)), bits(0xffff_0000));
    _mm256_blendv_ps(values, short, _mm256_cmp_ps::<_CMP_UNORD_Q>(values, values))
}

#[inline]
#[target_feature(enable = "avx2")]
fn evens_and_odds(items: __m256i) -> [__m256i; 2] {
    [_mm256_slli_epi32::<16>(items), _mm256_and_si256(items, _mm256_set1_epi32(!0xffff))]
}

/// Rounded, with those of the two vectors in turn.
#[inline]
#[target_feature(enable = "avx2")]
fn interleaved([even, odd]: [__m256i; 2]) -> __m256i {
    const ODD: i32 = 0b1010_1010;
    let high = _mm256_blend_epi16::<ODD>(_mm256_srli_epi32::<16>(even), odd);
    let low = _mm256_blend_epi16::<ODD>(even, _mm256_slli_epi32::<16>(odd));
    rounded(high, low)
}

/// Rounded, with those of the second vector after those of the first.
#[inline]
#[target_feature(enable = "avx2")]
fn joined([first, second]: [__m256i; 2]) -> __m256i {
    let mask = _mm256_set1_epi32(0xffff);
    let high = _mm256_packus_epi32(_mm256_srli_epi32::<16>(first), _mm256_srli_epi32::<16>(second));
    let low = _mm256_packus_epi32(_mm256_and_si256(first, mask), _mm256_and_si256(second, mask));
    // Packing keeps to the halves of a vector, so the middle quarters change places.
    _mm256_permute4x64_epi64::<0b11_01_10_00>(rounded(high, low))
}

/// To nearest even, from the high and the low halves of 16 floats.
#[inline]
#[target_feature(enable = "avx2")]
fn rounded(high: __m256i, low: __m256i) -> __m256i {
    // A low half rounds up if its top bit is set. Taking 1 from it keeps an even tie down.
    let is_even = _mm256_andnot_si256(high, _mm256_set1_epi16(1));
    _mm256_add_epi16(high, _mm256_srli_epi16::<15>(_mm256_subs_epu16(low, is_even)))
}
