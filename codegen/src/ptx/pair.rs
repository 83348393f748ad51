//! Two 16-bit floats in one register, as the tensor cores take them.

use std::ops;

use tilebake_dispatch::{Arch, DType};

use super::{Builder, Number, U32};

/// Each operation rounds once, and keeps subnormal numbers.
#[derive(Clone, Copy)]
pub(crate) struct Pair<'k> {
    pub(crate) dtype: DType,
    pub(crate) bits: U32<'k>,
}

/// The bits after the point in f16 or bf16.
pub(crate) fn fraction_bits(dtype: DType) -> u32 {
    if dtype == DType::F16 { 10 } else { 7 }
}

/// What is added to the exponent of an f16 or a bf16.
pub(crate) fn exponent_bias(dtype: DType) -> i32 {
    (1 << (14 - fraction_bits(dtype))) - 1
}

/// These 16 bits in both halves of a word.
pub(crate) const fn twice(half: u32) -> u32 {
    half * 0x1_0001
}

impl Builder {
    /// `2^exponent` in both halves.
    pub(crate) fn pair_of_powers(&self, dtype: DType, exponent: i32) -> Pair<'_> {
        let half = (exponent + exponent_bias(dtype)).cast_unsigned() << fraction_bits(dtype);
        Pair { dtype, bits: self.constant(twice(half)) }
    }
}

impl<'k> Pair<'k> {
    /// Its lower half in both halves, and then its upper. ptxas folds these into their uses.
    #[track_caller]
    pub(crate) fn spread(self) -> [Self; 2] {
        let k = self.bits.k;
        self.bits.halves().map(|half| Self {
            bits: k.compute("mov.b32", format_args!("{{{half},{half}}}")),
            ..self
        })
    }

    /// Its two values as f32s.
    #[track_caller]
    pub(crate) fn widen(self) -> [Number<'k>; 2] {
        let halves = self.bits.k.unpack(self.dtype, self.bits, 2);
        [halves[0], halves[1]]
    }

    #[track_caller]
    pub(crate) fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.apply("fma.rn", &[factor, addend])
    }

    /// Before sm90, bf16 has only the fused instruction.
    fn only_fuses(self) -> bool {
        self.dtype == DType::Bf16 && !self.bits.k.arch.is_at_least(Arch::Sm90)
    }

    fn constant(self, half: u32) -> Self {
        Self { bits: self.bits.k.constant(twice(half)), ..self }
    }

    #[track_caller]
    fn apply(self, stem: &str, others: &[Self]) -> Self {
        let k = self.bits.k;
        // These instructions take no immediate operands.
        let register = |pair: &Self| match pair.bits.known() {
            Some(bits) => k.compute::<u32>("mov.b32", format_args!("{bits:#x}")).to_string(),
            None => pair.bits.to_string(),
        };
        let operands: Vec<_> = [self].iter().chain(others).map(register).collect();
        let opcode = format!("{stem}.{}x2", self.dtype);
        Self { bits: k.compute(&opcode, format_args!("{}", operands.join(","))), ..self }
    }
}

impl ops::Sub for Pair<'_> {
    type Output = Self;

    #[track_caller]
    fn sub(self, other: Self) -> Self {
        const MINUS_ONE: u32 = 0xbf80;
        if self.only_fuses() {
            other.mul_add(self.constant(MINUS_ONE), self)
        } else {
            self.apply("sub.rn", &[other])
        }
    }
}

impl ops::Mul for Pair<'_> {
    type Output = Self;

    #[track_caller]
    fn mul(self, other: Self) -> Self {
        const MINUS_ZERO: u32 = 0x8000;
        if self.only_fuses() {
            self.mul_add(other, self.constant(MINUS_ZERO))
        } else {
            self.apply("mul.rn", &[other])
        }
    }
}

impl<'k> U32<'k> {
    /// `self & mask ^ other`, in one instruction.
    #[track_caller]
    pub(crate) fn masked_into(self, mask: u32, other: Self) -> Self {
        self.k.compute("lop3.b32", format_args!("{self},{mask:#x},{other},0x6a"))
    }

    /// Shifted so that bit `from` comes to `to`.
    #[track_caller]
    pub(crate) fn moved(self, from: u32, to: u32) -> Self {
        if from > to { self >> (from - to) } else { self << (to - from) }
    }
}
