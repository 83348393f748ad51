//! Element types.

use core::fmt;

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DType {
    /// IEEE 754 binary16.
    F16,
    /// bfloat16: the upper half of an `f32`.
    Bf16,
    /// IEEE 754 binary32.
    F32,
    /// An 8-bit float with 4 bits of exponent, up to 448 and without infinities.
    E4m3,
    /// An 8-bit float with 5 bits of exponent: the upper half of an `f16`.
    E5m2,
    /// An 8-bit signed integer.
    I8,
    /// A 32-bit signed integer.
    I32,
}

impl DType {
    /// Every type.
    pub const ALL: &[Self] =
        &[Self::F16, Self::Bf16, Self::F32, Self::E4m3, Self::E5m2, Self::I8, Self::I32];

    /// The name in a manifest, such as `"bf16"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::E4m3 => "e4m3",
            Self::E5m2 => "e5m2",
            Self::I8 => "i8",
            Self::I32 => "i32",
        }
    }

    /// The type with this name or a common alias (`fp16`, `half`, `bfloat16`), in any letter case.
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
            };
            aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name))
        })
    }

    /// The size of one element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::E4m3 | Self::E5m2 | Self::I8 => 1,
        }
    }

    /// The types of C and D for inputs of this type, the default first.
    pub const fn outputs(self) -> &'static [Self] {
        match self {
            Self::F16 => &[Self::F16, Self::F32],
            Self::Bf16 => &[Self::Bf16, Self::F32],
            Self::F32 => &[Self::F32],
            Self::E4m3 | Self::E5m2 => &[Self::Bf16, Self::F16, Self::F32],
            Self::I8 | Self::I32 => &[Self::I32],
        }
    }

    /// Whether it is one of the 8-bit floats.
    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::E4m3 | Self::E5m2)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
