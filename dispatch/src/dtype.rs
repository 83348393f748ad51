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
}

impl DType {
    /// Every type.
    pub const ALL: &[Self] = &[Self::F16, Self::Bf16, Self::F32];

    /// The name in a manifest, such as `"bf16"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
        }
    }

    /// The type with this name or a common alias (`fp16`, `half`, `bfloat16`), in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| {
            let aliases: &[&str] = match dtype {
                Self::F16 => &["f16", "fp16", "float16", "half"],
                Self::Bf16 => &["bf16", "bfloat16"],
                Self::F32 => &["f32", "fp32", "float32", "float"],
            };
            aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name))
        })
    }

    /// The size of one element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
