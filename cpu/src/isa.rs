//! The instruction sets that there are kernels for.

use tilebake_dispatch::named_enum;

named_enum! {
    /// The instructions that the micro-kernels use.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Isa {
        /// Plain Rust, for any processor.
        Portable = "portable",
        /// x86-64 with AVX2, FMA and F16C.
        Avx2 = "avx2",
        /// Those, and AVX-512's F and VL.
        Avx512 = "avx512",
        /// AArch64's Advanced SIMD.
        Neon = "neon",
    }
}

/// Those that a `Cpu` may use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Instructions {
    pub(crate) isa: Isa,
    /// Tests turn them off, to reach the kernels for older processors.
    pub(crate) allows_dot_products: bool,
}

impl Isa {
    /// The best that this processor has.
    pub(crate) fn detect() -> Self {
        let present =
            [Self::Avx512, Self::Avx2, Self::Neon].into_iter().find(|isa| isa.is_present());
        present.unwrap_or(Self::Portable)
    }

    /// Whether this processor has the instructions on bytes that decoders need beside its own, and
    /// `with_dot_products` of them.
    pub(crate) fn has_bytes(self, with_dot_products: bool) -> bool {
        #[cfg(target_arch = "x86_64")]
        let [has_bytes, has_dot_products] = if self == Self::Avx512 {
            [is_x86_feature_detected!("avx512bw"), is_x86_feature_detected!("avx512vnni")]
        } else {
            [true, is_x86_feature_detected!("avxvnni")]
        };
        #[cfg(target_arch = "aarch64")]
        let [has_bytes, has_dot_products] =
            [true, std::arch::is_aarch64_feature_detected!("dotprod")];
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let [has_bytes, has_dot_products] = [true, false];
        has_bytes && (has_dot_products || !with_dot_products)
    }

    pub(crate) fn is_present(self) -> bool {
        #[cfg(all(target_arch = "x86_64", target_pointer_width = "64"))]
        let [has_avx2, has_avx512] = [
            is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("fma")
                && is_x86_feature_detected!("f16c"),
            is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vl"),
        ];
        #[cfg(not(all(target_arch = "x86_64", target_pointer_width = "64")))]
        let [has_avx2, has_avx512] = [false; 2];
        match self {
            Self::Portable => true,
            Self::Avx2 => has_avx2,
            Self::Avx512 => has_avx2 && has_avx512,
            Self::Neon => cfg!(all(
                target_arch = "aarch64",
                target_pointer_width = "64",
                target_endian = "little",
                target_feature = "neon"
            )),
        }
    }
}
