//! Element types.

use super::precision::Math;

named_enum! {
    /// The type of a buffer's elements.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    #[non_exhaustive]
    pub enum DType {
        /// IEEE 754 binary16.
        F16 = "f16",
        /// bfloat16: the upper half of an `f32`.
        Bf16 = "bf16",
        /// IEEE 754 binary32.
        F32 = "f32",
        /// An 8-bit float with 4 bits of exponent, up to 448 and without infinities.
        E4m3 = "e4m3",
        /// An 8-bit float with 5 bits of exponent: the upper half of an `f16`.
        E5m2 = "e5m2",
        /// An 8-bit signed integer.
        I8 = "i8",
        /// A 32-bit signed integer.
        I32 = "i32",
        /// IEEE 754 binary64.
        F64 = "f64",
        /// A 64-bit signed integer, which only transforms have.
        I64 = "i64",
        /// A byte, which only transforms have.
        U8 = "u8",
        /// A 32-bit unsigned integer, such as a token or a row's number. No product has it.
        U32 = "u32",
    }
}

impl DType {
    /// The type with this name or a common alias (`fp16`, `half`, `bfloat16`), in any letter case.
    #[inline]
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| {
            let aliases: &[&str] = match dtype {
                Self::F16 => &["f16", "fp16", "float16", "half"],
                Self::Bf16 => &["bf16", "bfloat16"],
                Self::F32 => &["f32", "fp32", "float32", "float"],
                Self::E4m3 => &["e4m3", "f8e4m3", "fp8_e4m3", "float8_e4m3fn"],
                Self::E5m2 => &["e5m2", "f8e5m2", "fp8_e5m2", "float8_e5m2"],
                Self::I8 => &["i8", "s8", "int8"],
                Self::I32 => &["i32", "s32", "int32"],
                Self::F64 => &["f64", "fp64", "float64", "double"],
                Self::I64 => &["i64", "s64", "int64"],
                Self::U8 => &["u8", "uint8"],
                Self::U32 => &["u32", "uint32"],
            };
            aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name))
        })
    }

    /// The size of one element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 => 8,
            Self::E4m3 | Self::E5m2 | Self::I8 | Self::U8 => 1,
        }
    }
}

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
    /// Its name, except that f32 with tf32 math is `"tf32"`.
    pub const fn name_under(self, math: Math) -> &'static str {
        if matches!(math, Math::Tf32) { math.name() } else { self.name() }
    }

    /// The types of C and D for inputs of this type, the default first.
    #[inline(never)]
    pub const fn outputs(self) -> &'static [Self] {
        match self {
            Self::F16 => &[Self::F16, Self::F32],
            Self::Bf16 => &[Self::Bf16, Self::F32],
            Self::F32 => &[Self::F32],
            Self::E4m3 => &[Self::Bf16, Self::F16, Self::F32, Self::E4m3],
            Self::E5m2 => &[Self::Bf16, Self::F16, Self::F32, Self::E5m2],
            Self::I8 => &[Self::I32, Self::Bf16, Self::F16, Self::F32, Self::I8],
            Self::I32 => &[Self::I32],
            Self::F64 => &[Self::F64],
            Self::I64 => &[Self::I64],
            Self::U8 => &[Self::U8],
            Self::U32 => &[Self::U32],
        }
    }

    /// The type in which products of this type are summed: f32, f64, i32 or i64. It holds every value.
    pub const fn sum_type(self) -> Self {
        match self {
            Self::I8 | Self::U8 | Self::I32 => Self::I32,
            Self::U32 => Self::I64,
            Self::F64 | Self::I64 => self,
            Self::F16 | Self::Bf16 | Self::F32 | Self::E4m3 | Self::E5m2 => Self::F32,
        }
    }

    /// The type in which alpha, beta and the epilogue work, for output of this type.
    pub const fn working_type(self) -> Self {
        if matches!(self, Self::I8 | Self::U8) { Self::F32 } else { self.sum_type() }
    }

    /// A scalar's bits in this type, which is f32, f64, i32 or i64.
    pub const fn bits_of(self, scalar: f64) -> u64 {
        match self {
            Self::F64 => scalar.to_bits(),
            Self::I64 => (scalar as i64).cast_unsigned(),
            Self::U32 => scalar as u32 as u64,
            Self::I32 => (scalar as i32).cast_unsigned() as u64,
            Self::F32 | Self::F16 | Self::Bf16 | Self::E4m3 | Self::E5m2 | Self::I8 | Self::U8 => {
                (scalar as f32).to_bits() as u64
            }
        }
    }

    /// Whether A and B can have it.
    #[doc(hidden)]
    pub const fn is_factor(self) -> bool {
        !matches!(self, Self::I32 | Self::I64 | Self::U8 | Self::U32)
    }

    /// Whether it is one of the 8-bit floats.
    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::E4m3 | Self::E5m2)
    }

    /// For a type that has been checked to be a [`Float`].
    #[inline]
    #[track_caller]
    pub const fn expect_float(self) -> Float {
        match self {
            Self::F16 => Float::F16,
            Self::Bf16 => Float::Bf16,
            Self::F32 => Float::F32,
            Self::F64 => Float::F64,
            Self::E4m3 | Self::E5m2 | Self::I8 | Self::I32 | Self::I64 | Self::U8 | Self::U32 => {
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
            Self::F16 | Self::Bf16 | Self::E4m3 | Self::E5m2 | Self::I8 | Self::U8 | Self::U32 => {
                None
            }
        }
    }

    /// The same for an integer, which is rounded only once.
    pub fn bits_of_integer(self, number: i64) -> Option<u64> {
        match self {
            Self::F32 => Some((number as f32).to_bits().into()),
            Self::F64 => Some((number as f64).to_bits()),
            Self::I32 => i32::try_from(number).ok().map(|whole| whole.cast_unsigned().into()),
            Self::I64 => Some(number.cast_unsigned()),
            Self::F16 | Self::Bf16 | Self::E4m3 | Self::E5m2 | Self::I8 | Self::U8 | Self::U32 => {
                None
            }
        }
    }
}
