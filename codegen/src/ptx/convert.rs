//! Conversions between `f32` and the bits of stored elements.

use tilebake_dispatch::DType;

use super::{Builder, F32, U16, U32, Vector};

impl Builder {
    /// Rounds to nearest even, and packs as many elements as fill a word, the first lowest.
    #[track_caller]
    pub(crate) fn pack<'k>(&'k self, dtype: DType, elements: &[F32<'k>]) -> U32<'k> {
        match elements {
            [only] => self.compute("mov.b32", format_args!("{only}")),
            [low, high] => {
                self.compute(&format!("cvt.rn.{dtype}x2.f32"), format_args!("{high},{low}"))
            }
            _ => unreachable!("a word holds one or two elements"),
        }
    }

    /// The elements in a word, exactly.
    #[track_caller]
    pub(crate) fn unpack<'k>(&'k self, dtype: DType, word: U32<'k>) -> Vec<F32<'k>> {
        if dtype == DType::F32 {
            return vec![self.compute("mov.f32", format_args!("{word}"))];
        }
        let halves = [self.register::<u16>(), self.register()];
        self.emit(format_args!("mov.b32 {},{word}", Vector(&halves)));
        vec![halves[0].widen(dtype), halves[1].widen(dtype)]
    }
}

impl<'k> F32<'k> {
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

    /// A word with `self` in its lower half.
    #[track_caller]
    pub(crate) fn join(self, high: Self) -> U32<'k> {
        self.k.compute("mov.b32", format_args!("{}", Vector(&[self, high])))
    }
}
