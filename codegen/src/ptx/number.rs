//! The numbers that kernels compute with: f32, f64, i32 or i64, as the plan decides.

use std::{fmt, ops};

use tilebake_dispatch::DType;

use super::{Builder, Pred, U32, U64, Vector};

/// A constant, or a register that is written once. Each operation rounds once, and an integer wraps.
///
/// Unlike a [`Value`](super::Value), what comes of it is never folded or reused: it may be the
/// present contents of a [`Sum`](super::Sum).
#[derive(Clone, Copy)]
pub(crate) struct Number<'k> {
    pub(super) k: &'k Builder,
    pub(crate) dtype: DType,
    bits: Bits<'k>,
}

#[derive(Clone, Copy)]
enum Bits<'k> {
    Constant(u64),
    Narrow(U32<'k>),
    Wide(U64<'k>),
}

/// A [`Number`], or a constant of whichever type it meets.
pub(crate) trait IntoNumber<'k>: Copy {
    fn beside(self, other: Number<'k>) -> Number<'k>;
}

impl<'k> IntoNumber<'k> for Number<'k> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'k> IntoNumber<'k> for f64 {
    fn beside(self, other: Number<'k>) -> Number<'k> {
        other.k.number(other.dtype, self)
    }
}

/// How two numbers can compare. With a NaN, only `NotEqual` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Builder {
    pub(crate) fn number(&self, dtype: DType, constant: f64) -> Number<'_> {
        Number { k: self, dtype, bits: Bits::Constant(dtype.bits_of(constant)) }
    }

    /// An i64 that an f64 may not hold.
    pub(crate) fn whole_number(&self, constant: i64) -> Number<'_> {
        Number { k: self, dtype: DType::I64, bits: Bits::Constant(constant.cast_unsigned()) }
    }

    /// A register for an instruction to write.
    pub(super) fn unset_number(&self, dtype: DType) -> Number<'_> {
        let bits = if dtype.bytes() == 8 {
            Bits::Wide(self.register())
        } else {
            Bits::Narrow(self.register())
        };
        Number { k: self, dtype, bits }
    }

    #[track_caller]
    pub(super) fn calculate(
        &self,
        dtype: DType,
        opcode: &str,
        operands: fmt::Arguments<'_>,
    ) -> Number<'_> {
        let result = self.unset_number(dtype);
        self.emit(format_args!("{opcode} {result},{operands}"));
        result
    }

    /// The field at `offset` in the kernel's first parameter.
    #[track_caller]
    pub(crate) fn number_argument(&self, dtype: DType, offset: usize) -> Number<'_> {
        let opcode = format!("ld.param.{}", type_name(dtype));
        self.calculate(dtype, &opcode, format_args!("[args+{offset}]"))
    }

    /// The number with these bits, the lowest word first.
    #[track_caller]
    pub(crate) fn join<'k>(&'k self, dtype: DType, words: &[U32<'k>]) -> Number<'k> {
        match *words {
            [word] => Number::from(word).retyped(dtype),
            _ => self.calculate(dtype, "mov.b64", format_args!("{}", Vector(words))),
        }
    }
}

/// The i32 with these bits.
impl<'k> From<U32<'k>> for Number<'k> {
    fn from(word: U32<'k>) -> Self {
        let bits = word.known().map_or(Bits::Narrow(word), |bits| Bits::Constant(bits.into()));
        Self { k: word.k, dtype: DType::I32, bits }
    }
}

/// A type's name in PTX.
pub(super) fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::I8 => "s8",
        DType::I32 => "s32",
        DType::I64 => "s64",
        _ => dtype.name(),
    }
}

impl<'k> Number<'k> {
    pub(super) fn is_integer(self) -> bool {
        matches!(self.dtype, DType::I32 | DType::I64)
    }

    /// The same bits, as another type of their size.
    pub(super) fn retyped(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// One instruction, whose name the type completes.
    #[track_caller]
    pub(super) fn apply(self, stem: &str, others: &[Self]) -> Self {
        let others: String = others.iter().map(|other| format!(",{other}")).collect();
        let opcode = format!("{stem}.{}", type_name(self.dtype));
        self.k.calculate(self.dtype, &opcode, format_args!("{self}{others}"))
    }

    /// The explicit rounding stops ptxas from fusing a multiply and an add, so all paths round alike.
    pub(super) fn stem(self, float: &'static str, integer: &'static str) -> &'static str {
        if self.is_integer() { integer } else { float }
    }

    /// Its bits, the lowest word first.
    #[track_caller]
    pub(crate) fn words(self) -> Vec<U32<'k>> {
        let words: Vec<_> = (0..self.dtype.bytes() / 4).map(|_| self.k.register()).collect();
        match words[..] {
            [word] => self.k.emit(format_args!("mov.b32 {word},{self}")),
            _ => self.k.emit(format_args!("mov.b64 {},{self}", Vector(&words))),
        }
        words
    }

    #[track_caller]
    pub(crate) fn mul_add(self, factor: impl IntoNumber<'k>, addend: impl IntoNumber<'k>) -> Self {
        self.apply(self.stem("fma.rn", "mad.lo"), &[factor.beside(self), addend.beside(self)])
    }

    #[track_caller]
    pub(crate) fn abs(self) -> Self {
        self.apply("abs", &[])
    }

    /// The same number, of which ptxas knows nothing if it is an i32: it does not see through a `prmt`
    /// that moves no byte.
    ///
    /// Several of its rewrites of i32 arithmetic are wrong (docs/maintainers/machine-code.md). It finds a negation
    /// in any arithmetic that comes to one, so the guard is on the instructions that would absorb it.
    #[track_caller]
    pub(super) fn opaque(self) -> Self {
        match (self.dtype, self.bits) {
            (DType::I32, Bits::Narrow(_)) => {
                self.k.calculate(DType::I32, "prmt.b32", format_args!("{self},0,0x3210"))
            }
            _ => self,
        }
    }

    /// Of a number and a NaN, the number.
    ///
    /// ptxas 12.6 to 13.3 join two i32 minima or maxima, and drop a negation of the middle operand.
    #[track_caller]
    pub(crate) fn min(self, other: impl IntoNumber<'k>) -> Self {
        self.opaque().apply("min", &[other.beside(self).opaque()])
    }

    #[track_caller]
    pub(crate) fn max(self, other: impl IntoNumber<'k>) -> Self {
        self.opaque().apply("max", &[other.beside(self).opaque()])
    }

    #[track_caller]
    pub(crate) fn compare(self, comparison: Comparison, other: impl IntoNumber<'k>) -> Pred<'k> {
        let test = match comparison {
            Comparison::Equal => "eq",
            Comparison::NotEqual => self.stem("neu", "ne"),
            Comparison::Less => "lt",
            Comparison::LessOrEqual => "le",
            Comparison::Greater => "gt",
            Comparison::GreaterOrEqual => "ge",
        };
        // With a select, ptxas would make a minimum or a maximum of it.
        let (a, b) = match comparison {
            Comparison::Equal | Comparison::NotEqual => (self, other.beside(self)),
            _ => (self.opaque(), other.beside(self).opaque()),
        };
        let (holds, name) = (self.k.register(), type_name(self.dtype));
        self.k.emit(format_args!("setp.{test}.{name} {holds},{a},{b}"));
        holds
    }

    #[track_caller]
    pub(crate) fn eq(self, other: impl IntoNumber<'k>) -> Pred<'k> {
        self.compare(Comparison::Equal, other)
    }

    #[track_caller]
    pub(crate) fn lt(self, other: impl IntoNumber<'k>) -> Pred<'k> {
        self.compare(Comparison::Less, other)
    }

    #[track_caller]
    pub(crate) fn gt(self, other: impl IntoNumber<'k>) -> Pred<'k> {
        self.compare(Comparison::Greater, other)
    }

    #[track_caller]
    pub(crate) fn is_nan(self) -> Pred<'k> {
        self.compare(Comparison::NotEqual, self)
    }

    /// Itself, except that where `condition` holds it is `other`.
    #[track_caller]
    pub(crate) fn unless(self, condition: Pred<'k>, other: impl IntoNumber<'k>) -> Self {
        let (other, opcode) = (other.beside(self), format!("selp.{}", type_name(self.dtype)));
        match condition.known() {
            Some(holds) => {
                if holds {
                    other
                } else {
                    self
                }
            }
            None => {
                self.k.calculate(self.dtype, &opcode, format_args!("{other},{self},{condition}"))
            }
        }
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident => $float:literal, $integer:literal;)*) => {$(
        impl<'k, N: IntoNumber<'k>> ops::$trait<N> for Number<'k> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: N) -> Self {
                self.apply(self.stem($float, $integer), &[other.beside(self)])
            }
        }
    )*};
}

operators! {
    Add::add => "add.rn", "add";
    Sub::sub => "sub.rn", "sub";
    Mul::mul => "mul.rn", "mul.lo";
}

impl ops::Neg for Number<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.apply("neg", &[])
    }
}

impl fmt::Display for Number<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.bits, self.dtype) {
            (Bits::Constant(bits), DType::F32) => write!(f, "0f{bits:08X}"),
            (Bits::Constant(bits), DType::F64) => write!(f, "0d{bits:016X}"),
            (Bits::Constant(bits), DType::I64) => write!(f, "{bits:#x}"),
            (Bits::Constant(bits), _) => (bits as i32).fmt(f),
            (Bits::Narrow(register), _) => register.fmt(f),
            (Bits::Wide(register), _) => register.fmt(f),
        }
    }
}
