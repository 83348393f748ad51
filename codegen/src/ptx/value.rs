//! Typed, immutable handles to what a thread has computed.

use std::fmt;

use super::Builder;

/// The PTX type and name prefix of each kind of register. The last holds sums, which for integer
/// inputs are not floats, so it is declared as bits.
pub(super) const REGISTER_CLASSES: [(&str, &str); 5] =
    [("pred", "%p"), ("b16", "%h"), ("b32", "%r"), ("b64", "%d"), ("b32", "%f")];

/// A Rust type that stands for a PTX one.
pub(crate) trait Scalar: Copy + Default {
    /// Its index in [`REGISTER_CLASSES`].
    const CLASS: usize;
    const TYPE: &'static str = REGISTER_CLASSES[Self::CLASS].0;

    fn write_literal(self, f: &mut fmt::Formatter<'_>) -> fmt::Result;
}

macro_rules! integer_scalars {
    ($($type:ty => $class:literal),*) => {$(
        impl Scalar for $type {
            const CLASS: usize = $class;

            fn write_literal(self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}", u64::from(self))
            }
        }
    )*};
}

integer_scalars!(bool => 0, u16 => 1, u32 => 2, u64 => 3);

impl Scalar for f32 {
    const CLASS: usize = 4;
    const TYPE: &'static str = "f32";

    fn write_literal(self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0f{:08X}", self.to_bits())
    }
}

#[derive(Clone, Copy)]
pub(super) enum Operand<T> {
    Constant(T),
    Register(u32),
}

/// A constant, or a register that is written once.
#[derive(Clone, Copy)]
pub(crate) struct Value<'k, T> {
    pub(super) k: &'k Builder,
    pub(super) operand: Operand<T>,
}

pub(crate) type Pred<'k> = Value<'k, bool>;
pub(crate) type U16<'k> = Value<'k, u16>;
pub(crate) type U32<'k> = Value<'k, u32>;
pub(crate) type U64<'k> = Value<'k, u64>;
pub(crate) type F32<'k> = Value<'k, f32>;

impl<T: Scalar> Value<'_, T> {
    /// The value, if it is known at build time.
    pub(crate) fn known(self) -> Option<T> {
        match self.operand {
            Operand::Constant(constant) => Some(constant),
            Operand::Register(_) => None,
        }
    }
}

impl<T: Scalar> fmt::Display for Value<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.operand {
            Operand::Constant(constant) => constant.write_literal(f),
            Operand::Register(index) => write!(f, "{}{index}", REGISTER_CLASSES[T::CLASS].1),
        }
    }
}

/// A [`Value`], or a Rust number to be used as one.
pub(crate) trait IntoValue<'k, T>: Copy {
    fn into_value(self, k: &'k Builder) -> Value<'k, T>;
}

impl<'k, T: Scalar> IntoValue<'k, T> for Value<'k, T> {
    fn into_value(self, _: &'k Builder) -> Self {
        self
    }
}

impl<'k, T: Scalar> IntoValue<'k, T> for T {
    fn into_value(self, k: &'k Builder) -> Value<'k, T> {
        k.constant(self)
    }
}
