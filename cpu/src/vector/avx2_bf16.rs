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

/// Rounding would spoil a NaN. One comparison looks for them in two vectors, and a branch does the rest.
///
/// # Safety
///
/// The processor must have AVX2.
#[inline(always)]
pub(super) unsafe fn narrow<const N: usize>(wide: [f32; N]) -> [bf16; N] {
    let mut narrow = [bf16::ZERO; N];
    for at in 0..N / (2 * LANES) {
        // SAFETY: the caller vouches for the instructions, and both arrays have so many vectors.
        unsafe {
            let [mut low, mut high] = wide.as_ptr().cast::<[__m256; 2]>().add(at).read_unaligned();
            if _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(low, high)) != 0 {
                seldom();
                [low, high] = [with_short_nans(low), with_short_nans(high)];
            }
            // Packing keeps to the halves of a vector, so the middle quarters change places.
            let packed = _mm256_packus_epi32(rounded(low), rounded(high));
            let ordered = _mm256_permute4x64_epi64::<0b11_01_10_00>(packed);
            narrow.as_mut_ptr().cast::<__m256i>().add(at).write_unaligned(ordered);
        }
    }
    narrow
}

/// With each NaN quiet, and its low half clear.
#[inline]
#[target_feature(enable = "avx2")]
fn with_short_nans(values: __m256) -> __m256 {
    let bits = |bits| _mm256_set1_ps(f32::from_bits(bits));
    let short = _mm256_and_ps(_mm256_or_ps(values, bits(QUIET)), bits(0xffff_0000));
    _mm256_blendv_ps(values, short, _mm256_cmp_ps::<_CMP_UNORD_Q>(values, values))
}

/// To nearest even, in the low half of each lane.
#[inline]
#[target_feature(enable = "avx2")]
fn rounded(values: __m256) -> __m256i {
    let bits = _mm256_castps_si256(values);
    let is_odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
    let below_half = _mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff));
    _mm256_srli_epi32::<16>(_mm256_add_epi32(below_half, is_odd))
}
