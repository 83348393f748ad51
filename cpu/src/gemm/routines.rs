//! The tables that the generator fills, and the instruction sets that they are for.

use std::fmt;

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::{DotArgs, MoveArgs, Signature, TileArgs};

use crate::gemm::row::Row;

/// The instructions that the micro-kernels use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Plain Rust, for any processor.
    Portable,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// Those, and AVX-512's F and VL.
    Avx512,
    /// AArch64's Advanced SIMD.
    Neon,
}

impl Isa {
    /// The best that this processor has.
    pub(crate) fn detect() -> Self {
        let present =
            [Self::Avx512, Self::Avx2, Self::Neon].into_iter().find(|isa| isa.is_present());
        present.unwrap_or(Self::Portable)
    }

    pub(crate) fn is_present(self) -> bool {
        match self {
            Self::Portable => true,
            #[cfg(all(target_arch = "x86_64", target_pointer_width = "64"))]
            Self::Avx2 => {
                is_x86_feature_detected!("avx2")
                    && is_x86_feature_detected!("fma")
                    && is_x86_feature_detected!("f16c")
            }
            #[cfg(all(target_arch = "x86_64", target_pointer_width = "64"))]
            Self::Avx512 => {
                Self::Avx2.is_present()
                    && is_x86_feature_detected!("avx512f")
                    && is_x86_feature_detected!("avx512vl")
            }
            #[cfg(all(target_arch = "aarch64", target_pointer_width = "64"))]
            Self::Neon => cfg!(all(target_endian = "little", target_feature = "neon")),
            _ => false,
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
        })
    }
}

/// The micro-kernels of one instruction set that read one type. Each needs its arguments' matrices
/// to be valid, and aligned to their elements.
#[derive(Clone, Copy, Debug)]
pub struct Routines {
    pub isa: Isa,
    pub dtype: DType,
    /// The sums in a vector.
    pub lanes: usize,
    /// By vectors and then by lines, both counted from 1. A narrower tile has no fewer lines.
    pub tiles: &'static [&'static [unsafe fn(&TileArgs)]],
    /// By rows of A, counted from 1.
    pub dots: &'static [unsafe fn(&DotArgs)],
    pub copy: unsafe fn(&MoveArgs),
    pub transpose: unsafe fn(&MoveArgs),
}

impl Routines {
    /// The vectors of the widest tile among those with the most sums and the most lines.
    pub(crate) fn usual_vectors(&self) -> usize {
        let most_lines = self.tiles[0].len();
        self.tiles.iter().take_while(|tiles| tiles.len() == most_lines).count()
    }
}

/// One declared kind of product.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub signature: Signature,
    /// Applies the epilogue and rounds.
    pub finish: fn(Row<'_>, Isa),
}
