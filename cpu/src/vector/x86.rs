//! The units of x86-64.

use std::arch::x86_64::*;

use half::{bf16, f16};

use super::{Answers, Kernel, Unit, abreast, align_frame, avx2_bf16, avx512_bf16};
use crate::math::Function;

macro_rules! units {
    ($(
        $unit:ident, $entry:ident, $features:literal: $floats:ty, $halves:ty, $bytes:ty,
        $widen:ident, $narrow:ident, $stream:ident { $($own:item)* }
    )*) => {$(
        /// Only the function below makes one.
        #[derive(Clone, Copy)]
        struct $unit;

        #[target_feature(enable = $features)]
        pub(super) fn $entry<K: Kernel<A>, A>(args: &A) {
            align_frame();
            K::run($unit, args);
        }

        impl Unit for $unit {
            $($own)*

            #[inline(always)]
            fn has_fma(self) -> bool {
                true
            }

            #[inline(always)]
            fn widen_f16<const N: usize>(self, narrow: [f16; N]) -> [f32; N] {
                let mut wide = [0.0; N];
                for at in 0..size_of_val(&wide) / size_of::<$floats>() {
                    // SAFETY: the processor has it, and both arrays have so many vectors.
                    unsafe {
                        let from = narrow.as_ptr().cast::<$halves>().add(at).read_unaligned();
                        wide.as_mut_ptr().cast::<$floats>().add(at).write_unaligned($widen(from));
                    }
                }
                wide
            }

            #[inline(always)]
            fn narrow_f16<const N: usize>(self, wide: [f32; N]) -> [f16; N] {
                let mut narrow = [f16::ZERO; N];
                for at in 0..size_of_val(&wide) / size_of::<$floats>() {
                    // SAFETY: as above.
                    unsafe {
                        let from = wide.as_ptr().cast::<$floats>().add(at).read_unaligned();
                        let rounded = $narrow::<_MM_FROUND_TO_NEAREST_INT>(from);
                        narrow.as_mut_ptr().cast::<$halves>().add(at).write_unaligned(rounded);
                    }
                }
                narrow
            }

            /// Loads are the limit, so each brings two items. A gather is slower, and so is a store for each.
            #[inline(always)]
            fn look_up<const N: usize>(self, answers: &Answers, items: [u16; N]) -> [u16; N] {
                let mut found = [0; N];
                for at in 0..N / 8 {
                    // SAFETY: every x86-64 has it, and both arrays have so many vectors.
                    unsafe {
                        let pairs = items.as_ptr().cast::<[u32; 4]>().add(at).read_unaligned();
                        let of = |lane: usize| answers[usize::from((pairs[lane / 2] >> (lane % 2 * 16)) as u16)] as i16;
                        let eight = _mm_setr_epi16(of(0), of(1), of(2), of(3), of(4), of(5), of(6), of(7));
                        found.as_mut_ptr().cast::<__m128i>().add(at).write_unaligned(eight);
                    }
                }
                found
            }

            #[inline(always)]
            fn prefetch(self, address: *const u8) {
                // SAFETY: every x86-64 has it, and it cannot fault.
                unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
            }

            #[inline(always)]
            unsafe fn stream<T: Copy, const N: usize>(self, to: *mut [T; N], items: [T; N]) {
                for at in 0..size_of_val(&items) / size_of::<$bytes>() {
                    // SAFETY: the processor has it, and the caller vouches for whole, aligned lines.
                    unsafe {
                        let from = items.as_ptr().cast::<$bytes>().add(at).read_unaligned();
                        $stream(to.cast::<$bytes>().add(at), from);
                    }
                }
            }
        }
    )*};
}

units! {
    Avx2, on_avx2, "avx2,fma,f16c": __m256, __m128i, __m256i,
    _mm256_cvtph_ps, _mm256_cvtps_ph, _mm256_stream_si256 {
        #[inline(always)]
        fn widen_bf16<const N: usize>(self, narrow: [bf16; N]) -> [f32; N] {
            // SAFETY: the processor has AVX2.
            unsafe { avx2_bf16::widen(narrow) }
        }

        #[inline(always)]
        fn narrow_bf16<const N: usize>(self, wide: [f32; N]) -> [bf16; N] {
            // SAFETY: as above.
            unsafe { avx2_bf16::narrow(wide) }
        }

        #[inline(always)]
        fn widen_bf16_unordered(self, narrow: [bf16; 32]) -> [f32; 32] {
            // SAFETY: as above.
            unsafe { avx2_bf16::widen_unordered(narrow) }
        }

        #[inline(always)]
        fn narrow_bf16_unordered(self, wide: [f32; 32]) -> [bf16; 32] {
            // SAFETY: as above.
            unsafe { avx2_bf16::narrow_unordered(wide) }
        }

        #[inline(always)]
        fn sum_to_eight(self, terms: [f32; 32]) -> [f32; 8] {
            // SAFETY: as above.
            unsafe { abreast::sum(terms) }
        }

        #[inline(always)]
        fn apply<F: Function>(self, values: [f32; 32]) -> [f32; 32] {
            // SAFETY: the processor has AVX2 and FMA.
            unsafe { abreast::apply::<F>(values) }
        }
    }
    Avx512, on_avx512, "avx2,fma,f16c,avx512f,avx512vl": __m512, __m256i, __m512i,
    _mm512_cvtph_ps, _mm512_cvtps_ph, _mm512_stream_si512 {
        #[inline(always)]
        fn widen_bf16_unordered(self, narrow: [bf16; 32]) -> [f32; 32] {
            // SAFETY: the processor has AVX-512 F.
            unsafe { avx512_bf16::widen_unordered(narrow) }
        }

        #[inline(always)]
        fn narrow_bf16_unordered(self, wide: [f32; 32]) -> [bf16; 32] {
            // SAFETY: as above.
            unsafe { avx512_bf16::narrow_unordered(wide) }
        }
    }
}
