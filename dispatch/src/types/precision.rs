//! How exactly a product is computed, and how its narrow inputs are scaled.

use super::dtype::DType;

named_enum! {
    /// The precision that a product may give up for speed. A kernel that gives up none may still run it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Math {
        /// The inputs as they are, summed in f32, f64 or i32. Sums of fp8 products move to f32 after
        /// every 128.
        #[default]
        Full = "full",
        /// f32 inputs lose the lowest 13 bits of their significands, so that tensor cores can take them.
        Tf32 = "tf32",
        /// Sums of fp8 products stay in the tensor cores, which keep about 14 bits of them.
        FastAccumulation = "fast",
        /// Beside quantised weights on the CPU, each 32 activations are rounded to i8 with an f32 scale.
        Int8 = "int8",
    }
}

named_enum! {
    /// The f32 factors on the device that turn 8-bit inputs into their real values.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Scaling {
        /// There are none.
        #[default]
        None = "none",
        /// One for A and one for B.
        Tensor = "tensor",
        /// A's are m x 1, one for each row of D, and B's are n x 1, one for each column.
        Row = "row",
        /// A's are m x ceil(k / 128), and B's are ceil(n / 128) x ceil(k / 128).
        Block = "block",
    }
}

impl Scaling {
    /// The side of what one scale of [`Self::Block`] covers.
    pub const BLOCK: u32 = 128;

    #[doc(hidden)]
    pub const RULE: &str = "scales are for e4m3 and e5m2 inputs, and tensor and row scales also for i8 inputs with an output other than i32";

    /// Whether [`Self::RULE`] allows it.
    #[doc(hidden)]
    pub const fn suits(self, dtype: DType, output: DType) -> bool {
        match self {
            Self::None => true,
            Self::Tensor | Self::Row if matches!(dtype, DType::I8) => !matches!(output, DType::I32),
            Self::Tensor | Self::Row | Self::Block => dtype.is_fp8(),
        }
    }
}
