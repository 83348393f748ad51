//! The types in which the host holds and passes numbers.

use super::dtype::DType;

/// The float types that the host computes with. Unlike a [`DType`], it can be matched exhaustively.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Float {
    F16,
    Bf16,
    F32,
    F64,
}

#[doc(hidden)]
impl DType {
    /// For a type that has been checked to be one of those.
    #[inline]
    #[track_caller]
    pub const fn expect_float(self) -> Float {
        match self {
            Self::F16 => Float::F16,
            Self::Bf16 => Float::Bf16,
            Self::F32 => Float::F32,
            Self::F64 => Float::F64,
            Self::E4m3 | Self::E5m2 | Self::I8 | Self::I32 | Self::I64 => {
                panic!("the host computes in f16, bf16, f32 and f64")
            }
        }
    }

    /// A number's bits as a scalar of this type. A float type rounds it, and an integer type must
    /// hold it.
    pub fn bits_of_float(self, number: f64) -> Option<u64> {
        match self {
            Self::F32 | Self::F64 => Some(self.bits_of(number)),
            Self::I32 | Self::I64 => {
                // The cast saturates, and the greatest i64 rounds up to 2^63.
                let whole = number as i64;
                self.bits_of_integer(whole).filter(|_| whole as f64 == number && whole != i64::MAX)
            }
            Self::F16 | Self::Bf16 | Self::E4m3 | Self::E5m2 | Self::I8 => None,
        }
    }

    /// The same for an integer, which is rounded only once.
    pub fn bits_of_integer(self, number: i64) -> Option<u64> {
        match self {
            Self::F32 => Some((number as f32).to_bits().into()),
            Self::F64 => Some((number as f64).to_bits()),
            Self::I32 => i32::try_from(number).ok().map(|whole| whole.cast_unsigned().into()),
            Self::I64 => Some(number.cast_unsigned()),
            Self::F16 | Self::Bf16 | Self::E4m3 | Self::E5m2 | Self::I8 => None,
        }
    }
}
