//! Conversions between numbers, and to and from the bits of stored elements.

use tilebake_dispatch::{Arch, DType};

use super::number::type_name;
use super::{Builder, Number, U16, U32, Vector};

impl Builder {
    fn require_fp8(&self) {
        if self.arch.is_at_least(Arch::Sm90) { self.require(7, 8) } else { self.require(8, 1) }
    }

    /// Rounds f32s to nearest even in a narrower type, and packs a word of them, the first lowest.
    #[track_caller]
    pub(crate) fn pack<'k>(&'k self, dtype: DType, elements: &[Number<'k>]) -> U32<'k> {
        let word = self.register();
        match *elements {
            [low, high] if self.arch.is_at_least(Arch::Sm80) => {
                self.emit(format_args!("cvt.rn.{dtype}x2.f32 {word},{high},{low}"));
            }
            [low, high] => {
                let halves = [low, high].map(|element| element.narrow(dtype));
                self.emit(format_args!("mov.b32 {word},{}", Vector(&halves)));
            }
            [a, b, c, d] if dtype.is_fp8() => {
                let halves = [a.narrow_pair(b, dtype), c.narrow_pair(d, dtype)];
                self.emit(format_args!("mov.b32 {word},{}", Vector(&halves)));
            }
            _ => {
                let [a, b, c, d] =
                    [0, 1, 2, 3].map(|index| elements[index].to_integer("rni", DType::I32));
                let opcode = format!("cvt.pack.sat.{}.s32.b32", type_name(dtype));
                let upper: U32 = self.compute(&opcode, format_args!("{d},{c},0"));
                self.require(6, 5);
                self.emit(format_args!("{opcode} {word},{b},{a},{upper}"));
            }
        }
        word
    }

    /// The first `count` elements of a narrow type in a word, exactly, in the type of their sums.
    #[track_caller]
    pub(super) fn unpack<'k>(
        &'k self,
        dtype: DType,
        word: U32<'k>,
        count: usize,
    ) -> Vec<Number<'k>> {
        let byte = |index: usize| {
            let opcode = if dtype == DType::I8 { "bfe.s32" } else { "bfe.u32" };
            self.calculate(DType::I32, opcode, format_args!("{word},{},8", 8 * index))
        };
        let (halves, dtype) = match dtype {
            DType::I8 | DType::U8 => return (0..count).map(byte).collect(),
            DType::U32 => return vec![self.join(DType::I64, &[word, self.constant(0)])],
            // Turing has no conversion, and needs none: a bf16 is the upper half of its f32.
            DType::Bf16 if !self.arch.is_at_least(Arch::Sm80) => {
                let upper = |index| if index == 0 { word << 16 } else { word & 0xffff_0000 };
                return (0..count).map(|index| self.join(DType::F32, &[upper(index)])).collect();
            }
            DType::F16 | DType::Bf16 => (word.halves().to_vec(), dtype),
            _ => (word.fp8_to_f16(dtype).into_iter().flat_map(U32::halves).collect(), DType::F16),
        };
        halves[..count].iter().map(|half| half.widen(dtype)).collect()
    }
}

impl<'k> U32<'k> {
    /// Four fp8 elements as two words of f16, exactly.
    #[track_caller]
    pub(crate) fn fp8_to_f16(self, dtype: DType) -> [Self; 2] {
        self.k.require_fp8();
        self.halves()
            .map(|pair| self.k.compute(&format!("cvt.rn.f16x2.{dtype}x2"), format_args!("{pair}")))
    }

    /// Byte i of the result is the byte of `self` and then `high` that nibble i of `selector` names.
    #[track_caller]
    pub(crate) fn permute_bytes(self, high: Self, selector: Self) -> Self {
        self.k.compute("prmt.b32", format_args!("{self},{high},{selector}"))
    }

    /// The lower half first.
    #[track_caller]
    pub(super) fn halves(self) -> [U16<'k>; 2] {
        let halves = [self.k.register(), self.k.register()];
        self.k.emit(format_args!("mov.b32 {},{self}", Vector(&halves)));
        halves
    }
}

impl<'k> Number<'k> {
    /// Rust's `as`, between f32, f64, i32 and i64.
    #[track_caller]
    pub(crate) fn cast(self, to: DType) -> Self {
        let rounding = match (self.dtype, to) {
            (from, _) if from == to => return self,
            (DType::F32, DType::I32) => return self.to_integer("rzi", to),
            (_, DType::I32 | DType::I64) if self.is_integer() => "",
            // With 64 bits on either side, a NaN does not become 0 by itself.
            (_, DType::I32 | DType::I64) => {
                return self.to_integer("rzi", to).unless(self.is_nan(), 0.0);
            }
            (DType::F32, _) => "",
            _ => ".rn",
        };
        let opcode = format!("cvt{rounding}.{}.{}", type_name(to), type_name(self.dtype));
        self.k.calculate(to, &opcode, format_args!("{self}"))
    }

    /// The f32 that is nearest in a 16-bit type.
    #[track_caller]
    pub(crate) fn round_to(self, dtype: DType) -> Self {
        self.cast(DType::F32).narrow(dtype).widen(dtype)
    }

    /// It saturates.
    #[track_caller]
    fn to_integer(self, rounding: &str, to: DType) -> Self {
        self.k.calculate(
            to,
            &format!("cvt.{rounding}.{}.{}", type_name(to), self.dtype),
            format_args!("{self}"),
        )
    }

    /// Two f32s in an 8-bit type, this one lowest.
    #[track_caller]
    pub(super) fn narrow_pair(self, high: Self, dtype: DType) -> U16<'k> {
        if !dtype.is_fp8() {
            return self.k.pack(dtype, &[self, high, self, high]).halves()[0];
        }
        let bits = self.k.register();
        self.k.require_fp8();
        self.k.emit(format_args!("cvt.rn.satfinite.{dtype}x2.f32 {bits},{high},{self}"));
        bits
    }

    /// Rounds an f32 to nearest even in a 16-bit type, or in an 8-bit one, where it saturates.
    #[track_caller]
    pub(super) fn narrow(self, dtype: DType) -> U16<'k> {
        if dtype.is_fp8() {
            return self.narrow_pair(self, dtype);
        }
        let (bits, rounding) = (self.k.register(), if dtype.bytes() == 1 { "rni" } else { "rn" });
        self.k.emit(format_args!("cvt.{rounding}.{}.f32 {bits},{self}", type_name(dtype)));
        bits
    }
}

impl<'k> U16<'k> {
    /// The value of these bits in a 16-bit type.
    #[track_caller]
    fn widen(self, dtype: DType) -> Number<'k> {
        if dtype == DType::Bf16 {
            self.k.require(7, 1);
        }
        self.k.calculate(DType::F32, &format!("cvt.f32.{dtype}"), format_args!("{self}"))
    }
}
