//! How exactly a product is computed, and how its narrow inputs are scaled.

use core::fmt;

use super::dtype::DType;

/// The precision that a product may give up for speed. A kernel that gives up none may still run it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Math {
    /// The inputs as they are, summed in f32, f64 or i32. Sums of fp8 products move to f32 after
    /// every 128.
    #[default]
    Full,
    /// f32 inputs lose the lowest 13 bits of their significands, so that tensor cores can take them.
    Tf32,
    /// Sums of fp8 products stay in the tensor cores, which keep about 14 bits of them.
    FastAccumulation,
}

impl Math {
    /// Every mode.
    pub const ALL: &[Self] = &[Self::Full, Self::Tf32, Self::FastAccumulation];

    /// The name in a manifest, such as `"fast"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Tf32 => "tf32",
            Self::FastAccumulation => "fast",
        }
    }
}

/// The f32 factors on the device that turn 8-bit inputs into their real values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scaling {
    /// There are none.
    #[default]
    None,
    /// One for A and one for B.
    Tensor,
    /// A's are m x 1, one for each row of D, and B's are n x 1, one for each column.
    Row,
    /// A's are m x ceil(k / 128), and B's are ceil(n / 128) x ceil(k / 128).
    Block,
}

impl Scaling {
    /// Every kind.
    pub const ALL: &[Self] = &[Self::None, Self::Tensor, Self::Row, Self::Block];

    /// The side of what one scale of [`Self::Block`] covers.
    pub const BLOCK: u32 = 128;

    #[doc(hidden)]
    pub const RULE: &str = "scales are for e4m3 and e5m2 inputs, and tensor and row scales also for i8 inputs with an output other than i32";

    /// Whether [`Self::RULE`] allows it.
    #[doc(hidden)]
    pub const fn suits(self, dtype: DType, output: DType) -> bool {
        match (self, dtype) {
            (Self::None, _) => true,
            (Self::Tensor | Self::Row, DType::I8) => !matches!(output, DType::I32),
            _ => dtype.is_fp8(),
        }
    }

    /// The name in a manifest, such as `"row"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Tensor => "tensor",
            Self::Row => "row",
            Self::Block => "block",
        }
    }
}

impl fmt::Display for Math {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Scaling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
