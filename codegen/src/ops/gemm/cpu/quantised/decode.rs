//! From the bytes of a panel to vectors of codes and of scales.

use tilebake_dispatch::internal::{
    E2M1_AS_UNSIGNED, Factors, Field, FieldType, LINE_BYTES, Piece, Staging, WeightCode,
};

use super::Recipe;
use crate::cpu::lanes::{Address, Constants, Lanes, Narrow, Op, Shift, Source};
use crate::cpu::{Vector, Word};

/// The bits of an f32 that an e4m3's sign, exponent and significand are moved to.
const E4M3_BITS: u32 = 0x87f0_0000;
/// The ratio of the two types' exponent biases: 2^120.
const E4M3_BIAS: f32 = f32::from_bits((127 + 120) << 23);

/// Some rows of a panel, which are the lanes of one vector.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    /// It points at the lines of the current block.
    pub(super) panel: Word,
    pub(super) first: usize,
}

pub(super) struct Decoder<'a, I> {
    pub(super) k: &'a mut I,
    pub(super) constants: &'a mut Constants,
    pub(super) recipe: Recipe,
    /// From a block's lines to the record's fields, and to its own.
    pub(super) fields: [Word; 2],
    pub(super) spare: Vector,
}

impl<I: Lanes> Decoder<'_, I> {
    /// The four codes that each row has in a step, a byte each. For [`Self::float`], which masks each
    /// by itself, other bits may be left above them.
    pub(super) fn codes(&mut self, to: Vector, rows: Rows, step: usize) {
        let Self { k, constants, recipe, spare, .. } = self;
        let is_masked_later = recipe.staging == Staging::Floats
            && recipe.panel.code != WeightCode::E2m1
            && recipe.panel.pieces(step).count() == 1;
        for (nth, Piece { line, shift, mask }) in recipe.panel.pieces(step).enumerate() {
            let line = rows.panel.plus(line * LINE_BYTES + 4 * rows.first);
            let mask = (mask != u8::MAX && !is_masked_later).then(|| constants.byte(mask));
            let bits = if nth == 0 { to } else { *spare };
            if let (0, 0, Some(Source::Register(mask))) = (nth, shift, mask) {
                k.apply(Op::And, to, mask, line);
                continue;
            }
            match shift {
                0 => k.fetch(bits, line.into()),
                _ => k.shift(Shift::Right, bits, line, shift),
            }
            match mask {
                Some(mask) if nth == 0 => k.apply(Op::And, to, to, mask),
                Some(mask) => k.merge(to, bits, mask),
                None => {}
            }
        }
        if recipe.restores_sign() {
            k.apply(Op::Xor, to, to, constants.byte(0x80));
        } else if recipe.panel.code == WeightCode::E2m1 {
            let table = match constants.table(E2M1_AS_UNSIGNED) {
                Source::Register(table) => table,
                table @ (Source::Memory(_) | Source::Constant(_)) => {
                    k.fetch(*spare, table);
                    *spare
                }
            };
            k.apply(Op::Pick, to, table, to);
        }
    }

    /// The nth of each row's four codes as a float, times its [place value](Recipe::place_values).
    pub(super) fn float(&mut self, to: Vector, codes: Vector, nth: usize) {
        let (code, lowest) = (self.recipe.panel.code, 8 * nth as u32);
        if code == WeightCode::E4m3 {
            self.k.shift(Shift::Left, to, codes, 24 - lowest);
            self.k.shift(Shift::RightSigned, to, to, 4);
            return self.finish_e4m3(to, E4M3_BIAS);
        } else if nth > 0 && self.recipe.place_values()[nth] == 1.0 {
            self.k.shift(Shift::Right, to, codes, lowest);
        } else {
            let mask = self.recipe.largest_code().next_power_of_two() - 1;
            self.k.apply(Op::And, to, codes, self.constants.word(mask << lowest));
        }
        self.k.convert_to_float(to);
    }

    /// Each row's scale or offset.
    pub(super) fn factors(&mut self, to: Vector, rows: Rows, Factors(first, second): Factors) {
        self.field(to, rows, first);
        if let Some(second) = second {
            self.field(self.spare, rows, second);
            self.k.apply(Op::MultiplyFloats, to, to, self.spare);
        }
    }

    fn field(&mut self, to: Vector, rows: Rows, Field { stored, is_per_block, offset }: Field) {
        let Self { k, constants, .. } = self;
        let index = Some(self.fields[usize::from(is_per_block)]);
        let at = Address { base: rows.panel, index, offset: offset + rows.first * stored.bytes() };
        match stored {
            FieldType::F16 => k.fetch_narrow(to, Narrow::F16, at),
            FieldType::F32 => k.fetch(to, at.into()),
            FieldType::I8 => {
                k.fetch_narrow(to, Narrow::I8, at);
                k.convert_to_float(to);
            }
            FieldType::HalvedE8m0 => {
                k.fetch_narrow(to, Narrow::U8, at);
                k.shift(Shift::Left, to, to, 23);
                // The least scale is subnormal.
                k.apply(Op::MaxUnsigned, to, to, constants.word(1 << 22));
                k.apply(Op::MultiplyFloats, to, to, constants.float(0.5));
            }
            FieldType::HalvedE4m3 => {
                k.fetch_narrow(to, Narrow::I8, at);
                k.shift(Shift::Left, to, to, 20);
                self.finish_e4m3(to, E4M3_BIAS / 2.0);
            }
            FieldType::ShortF32 => {
                k.fetch(to, at.into());
                k.apply(Op::And, to, to, constants.word(!15));
            }
            FieldType::ZeroPoint => {
                k.fetch(to, at.into());
                k.apply(Op::And, to, to, constants.word(15));
                k.convert_to_float(to);
                k.apply(Op::Xor, to, to, constants.float(-0.0));
            }
        }
    }

    /// For an e4m3 whose exponent is in an f32's place, with copies of its sign above it.
    fn finish_e4m3(&mut self, vector: Vector, factor: f32) {
        self.k.apply(Op::And, vector, vector, self.constants.word(E4M3_BITS));
        self.k.apply(Op::MultiplyFloats, vector, vector, self.constants.float(factor));
    }
}
