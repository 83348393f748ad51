//! Operators on values. Integers are unsigned and wrap, as they do in PTX.

use std::ops;

use super::{IntoValue, Pred, Scalar, U32, U64, Value};

impl<'k, T: Scalar> Value<'k, T> {
    /// One instruction, or `fold` if both operands are constants.
    #[track_caller]
    fn binary<R: Scalar>(
        self,
        opcode: &str,
        other: impl IntoValue<'k, T>,
        fold: fn(T, T) -> R,
    ) -> Value<'k, R> {
        let other = other.into_value(self.k);
        match (self.known(), other.known()) {
            (Some(a), Some(b)) => self.k.constant(fold(a, b)),
            _ => self.k.compute(opcode, format_args!("{self},{other}")),
        }
    }
}

/// Implements an operator from a `match` on which of its operands are known at build time.
macro_rules! operator {
    ($type:ty, $trait:ident::$method:ident($a:ident, $b:ident) { $($arms:tt)* }) => {
        impl<'k, V: IntoValue<'k, $type>> ops::$trait<V> for Value<'k, $type> {
            type Output = Self;

            #[track_caller]
            #[allow(clippy::suspicious_arithmetic_impl, reason = "powers of two become shifts")]
            fn $method(self, other: V) -> Self {
                let ($a, $b) = (self, other.into_value(self.k));
                match ($a.known(), $b.known()) { $($arms)* }
            }
        }
    };
}

operator!(u32, Add::add(a, b) {
    (_, Some(0)) => a,
    (Some(0), _) => b,
    _ => a.binary("add.u32", b, u32::wrapping_add),
});
operator!(u32, Sub::sub(a, b) {
    (_, Some(0)) => a,
    _ => a.binary("sub.u32", b, u32::wrapping_sub),
});
operator!(u32, Mul::mul(a, b) {
    (_, Some(0)) => b,
    (Some(0), _) => a,
    (Some(1), _) => b,
    (_, Some(n)) if n.is_power_of_two() => a << n.ilog2(),
    _ => a.binary("mul.lo.u32", b, u32::wrapping_mul),
});
operator!(u32, Div::div(a, b) {
    (Some(0), _) => a,
    (_, Some(n)) if n.is_power_of_two() => a >> n.ilog2(),
    _ => a.binary("div.u32", b, |a, b| a / b),
});
operator!(u32, Rem::rem(a, b) {
    (_, Some(n)) if n.is_power_of_two() => a & (n - 1),
    _ => a.binary("rem.u32", b, |a, b| a % b),
});
operator!(u32, Shl::shl(a, b) {
    (_, Some(0)) => a,
    _ => a.binary("shl.b32", b, u32::unbounded_shl),
});
operator!(u32, Shr::shr(a, b) {
    (_, Some(0)) => a,
    _ => a.binary("shr.u32", b, u32::unbounded_shr),
});
operator!(u32, BitAnd::bitand(a, b) {
    (_, Some(0)) => b,
    _ => a.binary("and.b32", b, |a, b| a & b),
});
operator!(u32, BitOr::bitor(a, b) {
    (_, Some(0)) => a,
    _ => a.binary("or.b32", b, |a, b| a | b),
});
operator!(u32, BitXor::bitxor(a, b) {
    (_, Some(0)) => a,
    _ => a.binary("xor.b32", b, |a, b| a ^ b),
});
operator!(bool, BitAnd::bitand(a, b) {
    (_, Some(true)) | (Some(false), _) => a,
    (Some(true), _) | (_, Some(false)) => b,
    _ => a.binary("and.pred", b, |a, b| a & b),
});
operator!(bool, BitXor::bitxor(a, b) {
    (_, Some(false)) => a,
    (Some(false), _) => b,
    (_, Some(true)) => !a,
    (Some(true), _) => !b,
    _ => a.binary("xor.pred", b, |a, b| a ^ b),
});
operator!(bool, BitOr::bitor(a, b) {
    (_, Some(false)) | (Some(true), _) => a,
    (Some(false), _) | (_, Some(true)) => b,
    _ => a.binary("or.pred", b, |a, b| a | b),
});

impl<'k> U32<'k> {
    #[track_caller]
    pub(crate) fn count_ones(self) -> Self {
        self.k.compute("popc.b32", format_args!("{self}"))
    }

    /// The position of the highest bit that is set, of which there is one.
    #[track_caller]
    pub(crate) fn ilog2(self) -> Self {
        self.k.compute("bfind.u32", format_args!("{self}"))
    }

    #[track_caller]
    pub(crate) fn has_bit(self, position: u32) -> Pred<'k> {
        (self & (1 << position)).ne(0)
    }

    #[track_caller]
    pub(crate) fn ne(self, other: impl IntoValue<'k, u32>) -> Pred<'k> {
        self.binary("setp.ne.u32", other, |a, b| a != b)
    }

    /// The upper half of the product.
    #[track_caller]
    pub(crate) fn mul_high(self, other: Self) -> Self {
        self.binary("mul.hi.u32", other, |a, b| ((u64::from(a) * u64::from(b)) >> 32) as u32)
    }

    /// The quotient and the remainder, from one division.
    #[track_caller]
    pub(crate) fn div_rem(self, divisor: impl IntoValue<'k, u32>) -> (Self, Self) {
        let divisor = divisor.into_value(self.k);
        let quotient = self / divisor;
        match divisor.known() {
            Some(n) if n.is_power_of_two() => (quotient, self % n),
            _ => (quotient, self - quotient * divisor),
        }
    }

    #[track_caller]
    pub(crate) fn eq(self, other: impl IntoValue<'k, u32>) -> Pred<'k> {
        self.binary("setp.eq.u32", other, |a, b| a == b)
    }

    #[track_caller]
    pub(crate) fn lt(self, other: impl IntoValue<'k, u32>) -> Pred<'k> {
        self.binary("setp.lt.u32", other, |a, b| a < b)
    }

    #[track_caller]
    pub(crate) fn le(self, other: impl IntoValue<'k, u32>) -> Pred<'k> {
        self.binary("setp.le.u32", other, |a, b| a <= b)
    }

    #[track_caller]
    pub(crate) fn min(self, other: impl IntoValue<'k, u32>) -> Self {
        self.binary("min.u32", other, u32::min)
    }

    #[track_caller]
    pub(crate) fn max(self, other: impl IntoValue<'k, u32>) -> Self {
        self.binary("max.u32", other, u32::max)
    }

    #[track_caller]
    pub(crate) fn saturating_sub(self, other: impl IntoValue<'k, u32>) -> Self {
        self.max(other) - other
    }

    #[track_caller]
    pub(crate) fn is_multiple_of(self, divisor: u32) -> Pred<'k> {
        (self % divisor).eq(0)
    }
}

impl<'k> U64<'k> {
    #[track_caller]
    pub(crate) fn is_zero(self) -> Pred<'k> {
        self.binary("setp.eq.u64", 0, |a, b| a == b)
    }
}

impl<'k> ops::Not for Pred<'k> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        match self.known() {
            Some(holds) => self.k.constant(!holds),
            None => self.k.compute("not.pred", format_args!("{self}")),
        }
    }
}

impl<'k> Pred<'k> {
    #[track_caller]
    pub(crate) fn select<T: Scalar>(
        self,
        then: impl IntoValue<'k, T>,
        otherwise: impl IntoValue<'k, T>,
    ) -> Value<'k, T> {
        let (then, otherwise) = (then.into_value(self.k), otherwise.into_value(self.k));
        match self.known() {
            Some(true) => then,
            Some(false) => otherwise,
            None => self
                .k
                .compute(&format!("selp.{}", T::TYPE), format_args!("{then},{otherwise},{self}")),
        }
    }
}
