//! The units of x86-64.

use std::arch::x86_64::{
    __m128i, __m256, __m256i, __m512, __m512i, _MM_FROUND_TO_NEAREST_INT, _MM_HINT_T1,
    _mm_prefetch, _mm256_cvtph_ps, _mm256_cvtps_ph, _mm256_stream_si256, _mm512_cvtph_ps,
    _mm512_cvtps_ph, _mm512_stream_si512,
};

use half::f16;

use super::{Item, Kernel, Unit};

macro_rules! units {
    ($(
        $unit:ident, $entry:ident, $features:literal: $floats:ty, $halves:ty, $bytes:ty,
        $widen:ident, $narrow:ident, $stream:ident;
    )*) => {$(
        /// Only the function below makes one.
        #[derive(Clone, Copy)]
        struct $unit;

        #[target_feature(enable = $features)]
        pub(super) fn $entry<K: Kernel<A>, A>(args: &A) {
            K::run($unit, args);
        }

        impl Unit for $unit {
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

            #[inline(always)]
            fn prefetch(self, address: *const u8) {
                // SAFETY: every x86-64 has it, and it cannot fault.
                unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
            }

            #[inline(always)]
            unsafe fn stream<T: Item, const N: usize>(self, to: *mut [T; N], items: [T; N]) {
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
    _mm256_cvtph_ps, _mm256_cvtps_ph, _mm256_stream_si256;
    Avx512, on_avx512, "avx2,fma,f16c,avx512f,avx512vl": __m512, __m256i, __m512i,
    _mm512_cvtph_ps, _mm512_cvtps_ph, _mm512_stream_si512;
}
