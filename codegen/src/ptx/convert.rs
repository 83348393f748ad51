//! Conversions between `f32` and the bits of stored elements.

use tilebake_dispatch::DType;

use super::{Builder, F32, U16, U32, Vector};

impl Builder {
    /// Rounds to nearest even, and packs as many elements as fill a word, the first lowest.
    #[track_caller]
    pub(crate) fn pack<'k>(&'k self, dtype: DType, elements: &[F32<'k>]) -> U32<'k> {
        match elements {
            [only] => only.to_bits(),
            [low, high] => {
                self.compute(&format!("cvt.rn.{dtype}x2.f32"), format_args!("{high},{low}"))
            }
            _ => unreachable!("a word holds one or two elements"),
        }
    }

    /// The elements in a word, exactly.
    #[track_caller]
    pub(crate) fn unpack<'k>(&'k self, dtype: DType, word: U32<'k>) -> Vec<F32<'k>> {
        match dtype.bytes() {
            4 => vec![word.as_f32()],
            _ => word.halves().map(|half| half.widen(dtype)).to_vec(),
        }
    }
}

impl<'k> U32<'k> {
    /// The float with these bits.
    #[track_caller]
    pub(crate) fn as_f32(self) -> F32<'k> {
        self.k.compute("mov.b32", format_args!("{self}"))
    }

    /// Four fp8 elements as two words of f16, exactly.
    #[track_caller]
    pub(crate) fn fp8_to_f16(self, dtype: DType) -> [Self; 2] {
        self.k.require(7, 8);
        self.halves()
            .map(|pair| self.k.compute(&format!("cvt.rn.f16x2.{dtype}x2"), format_args!("{pair}")))
    }

    /// The lower half first.
    #[track_caller]
    fn halves(self) -> [U16<'k>; 2] {
        let halves = [self.k.register(), self.k.register()];
        self.k.emit(format_args!("mov.b32 {},{self}", Vector(&halves)));
        halves
    }
}

impl<'k> F32<'k> {
    #[track_caller]
    pub(crate) fn to_bits(self) -> U32<'k> {
        self.k.compute("mov.b32", format_args!("{self}"))
    }

    /// Rounds to the nearest even value of a 16-bit type.
    #[track_caller]
    pub(crate) fn narrow(self, dtype: DType) -> U16<'k> {
        self.k.compute(&format!("cvt.rn.{dtype}.f32"), format_args!("{self}"))
    }
}

impl<'k> U16<'k> {
    /// The value of these bits in a 16-bit type.
    #[track_caller]
    pub(crate) fn widen(self, dtype: DType) -> F32<'k> {
        if dtype == DType::Bf16 {
            self.k.require(7, 1);
        }
        self.k.compute(&format!("cvt.f32.{dtype}"), format_args!("{self}"))
    }
}
