//! The codes and scales of a row, which follow from the seed and the row's number alone.

use anyhow::{Result, ensure};
use fastrand::Rng;
use tilebake::{DType, Weights};

use super::Contents;
use super::format::{Code, Format, Inner, Outer, Zero};
use crate::reference::{Fill, number};

/// The magnitude of the small whole numbers that every format holds.
const SMALL: i8 = 3;

/// What a block of weights shares.
#[derive(Clone, Copy)]
pub struct Block {
    pub d: f32,
    pub m: f32,
    pub zero: u8,
}

/// What a part of a block shares.
#[derive(Clone, Copy)]
pub struct Part {
    pub a: f32,
    pub b: u8,
}

/// Its weights are in the order of their groups.
pub struct Row {
    pub codes: Vec<u8>,
    pub blocks: Vec<Block>,
    pub parts: Vec<Part>,
    pub scale: f32,
}

pub struct Recipe {
    pub contents: Contents,
    pub format: Format,
    /// With act-order, the column of each place in a [`Row`].
    pub order: Option<Vec<usize>>,
}

impl Recipe {
    pub fn new(contents: Contents) -> Result<Self> {
        let Contents { weights, sides: [_, k], has_act_order, .. } = contents;
        let format = Format::new(weights, k);
        ensure!(k.is_multiple_of(format.block), "the blocks of {weights} do not divide k = {k}");
        ensure!(!has_act_order || matches!(weights, Weights::Int4(_)), "only int4 has act-order");
        // The two Bs of a product must agree in it.
        let order = has_act_order.then(|| {
            let mut order = Vec::from_iter(0..k);
            Rng::with_seed(1).shuffle(&mut order);
            order
        });
        Ok(Self { contents, format, order })
    }

    pub fn column(&self, place: usize) -> usize {
        self.order.as_ref().map_or(place, |order| order[place])
    }

    /// In each row. A scale for a whole row is stored even if the row is empty.
    pub fn blocks(&self) -> usize {
        let Contents { weights, sides: [_, k], .. } = self.contents;
        let is_whole = weights.group().is_some_and(|group| group.size().is_none());
        if is_whole { 1 } else { k / self.format.block }
    }

    pub fn row(&self, row: usize) -> Row {
        let Contents { fill, given, seed, .. } = self.contents;
        // Neighbouring seeds give correlated streams, so each is hashed first.
        let rng = &mut Rng::with_seed(seed << 32 | row as u64).fork();
        match (given, fill) {
            (Some(given), _) => {
                let unit = given(0, row).abs();
                self.small(unit as f32, |place| (given(self.column(place), row) / unit) as i8)
            }
            (None, Fill::Ones) => self.small(1.0, |_| 1),
            (None, Fill::Signs) => self.small(1.0, |_| rng.i8(-1..=1)),
            (None, Fill::Integers) => self.drawn(rng, Self::exact_block, Self::exact_row_scale),
            (None, Fill::Random | Fill::Normal) => {
                self.drawn(rng, Self::random_block, Self::random_row_scale)
            }
        }
    }

    /// Small whole numbers of `unit`.
    fn small(&self, unit: f32, mut number: impl FnMut(usize) -> i8) -> Row {
        let Format { code, outer, inner, zero, block, part } = self.format;
        let (zero, offset) = match zero {
            Zero::Fixed(zero) => (zero, 0.0),
            Zero::Point => (8, 0.0),
            Zero::Offset => (0, 8.0),
        };
        // As in a checkpoint, the scale of such large codes is far smaller than their weights.
        let step: u8 = if code == Code::E4m3 { 64 } else { 1 };
        let unit = unit / f32::from(step);
        let bits_of = |number: i8| {
            let wanted = f64::from(number) * f64::from(step) + f64::from(zero) + f64::from(offset);
            (0..=u8::MAX).find(|&bits| code.value(bits) == wanted).expect("it is small")
        };
        let table = Vec::from_iter((-SMALL..=SMALL).map(bits_of));
        let [d, a, scale] = match (outer, inner) {
            (Outer::RowScale, Inner::E4m3) => [1.0, unit, 1.0],
            (Outer::RowScale, _) => [1.0, 1.0, unit],
            (Outer::PowerOfTwo | Outer::Float(_), _) => [unit, 1.0, 1.0],
        };
        let places = 0..self.contents.sides[1];
        Row {
            codes: places.map(|place| table[(number(place) + SMALL) as usize]).collect(),
            blocks: vec![Block { d, m: offset * d, zero }; self.blocks()],
            parts: vec![Part { a, b: 1 }; self.blocks() * block / part],
            scale,
        }
    }

    fn drawn(
        &self,
        rng: &mut Rng,
        block: fn(&Self, &mut Rng, &mut Vec<Part>) -> Block,
        row_scale: fn(&Self, &mut Rng) -> f32,
    ) -> Row {
        let Format { code, outer, inner, .. } = self.format;
        let mut codes = vec![0; self.contents.sides[1]];
        rng.fill(&mut codes);
        let (mask, is_exact) = ((code.count() - 1) as u8, self.contents.fill.is_exact());
        codes.iter_mut().for_each(|bits| {
            *bits = match code {
                // Four exponents, from 1 on, keep the sums exact.
                Code::E4m3 if is_exact => (*bits & 0x9f) + 0x38,
                Code::E4m3 if *bits & 0x7f == 0x7f => *bits - 1,
                Code::E4m3 | Code::E2m1 | Code::I8 | Code::Unsigned(_) => *bits & mask,
            }
        });
        let mut parts = Vec::new();
        let blocks = (0..self.blocks()).map(|_| block(self, rng, &mut parts)).collect();
        let scale = match (outer, inner) {
            // NVFP4 has one for the whole matrix.
            (Outer::RowScale, Inner::E4m3) => {
                row_scale(self, &mut Rng::with_seed(self.contents.seed))
            }
            (Outer::RowScale, _) => row_scale(self, rng),
            (Outer::PowerOfTwo | Outer::Float(_), _) => 1.0,
        };
        Row { codes, blocks, parts, scale }
    }

    fn zero(&self, rng: &mut Rng) -> u8 {
        match self.format.zero {
            Zero::Fixed(zero) => zero,
            Zero::Point => rng.u8(..16),
            Zero::Offset => 0,
        }
    }

    /// With any code, each weight has at most 8 bits, and is a multiple of one small power of two.
    fn exact_block(&self, rng: &mut Rng, parts: &mut Vec<Part>) -> Block {
        let Format { code, outer, inner, zero, block, part } = self.format;
        // Small scales have three bits, which are the lowest or the highest of their field.
        let (shift, reach) = match inner {
            Inner::None | Inner::E4m3 => (1, 1.0),
            Inner::SixBits => (1 << (3 * rng.u8(..2)), 8.0),
            Inner::I8 => (1 << (4 * rng.u8(..2)), 8.0),
        };
        parts.extend((0..block / part).map(|_| match inner {
            Inner::None => Part { a: 1.0, b: 1 },
            Inner::SixBits => Part { a: (rng.u8(..8) * shift).into(), b: rng.u8(..8) * shift },
            Inner::I8 => Part { a: f32::from(rng.i8(-8..8)) * f32::from(shift), b: 1 },
            Inner::E4m3 => Part { a: f32::from(rng.u8(4..16)) / 8.0, b: 1 },
        }));
        let d = match outer {
            Outer::RowScale => 1.0,
            Outer::PowerOfTwo => self.exact_row_scale(rng).abs(),
            Outer::Float(_) => self.exact_row_scale(rng) / reach / f32::from(shift),
        };
        let steps = rng.u32(1..=code.count()) as f32;
        Block { d, m: if zero == Zero::Offset { d * steps } else { 0.0 }, zero: self.zero(rng) }
    }

    fn exact_row_scale(&self, rng: &mut Rng) -> f32 {
        let reach = if self.format.code == Code::E4m3 { 16.0 } else { self.format.code.reach() };
        [1.0, 2.0, 4.0, -1.0, -2.0][rng.usize(..5)] / reach
    }

    /// Its weights lie about between -1 and 1.
    fn random_block(&self, rng: &mut Rng, parts: &mut Vec<Part>) -> Block {
        let Format { code, outer, inner, zero, block, part } = self.format;
        parts.extend((0..block / part).map(|_| match inner {
            Inner::None => Part { a: 1.0, b: 1 },
            Inner::SixBits => Part { a: rng.u8(..64).into(), b: rng.u8(..64) },
            Inner::I8 => Part { a: rng.i8(..).into(), b: 1 },
            Inner::E4m3 => Part { a: Code::E4m3.value(rng.u8(..0x7f)) as f32, b: 1 },
        }));
        let d = match outer {
            Outer::RowScale => 1.0,
            Outer::PowerOfTwo => 0.5f32.powi(rng.i32(1..6)),
            Outer::Float(dtype) => number::round(dtype, self.random_row_scale(rng).into()) as f32,
        };
        let m = number::round(DType::F16, f64::from(d * code.reach() * (0.5 + rng.f32()))) as f32;
        Block { d, m: if zero == Zero::Offset { m } else { 0.0 }, zero: self.zero(rng) }
    }

    fn random_row_scale(&self, rng: &mut Rng) -> f32 {
        let reach = match self.format.inner {
            Inner::None => 1.0,
            Inner::SixBits | Inner::E4m3 => 64.0,
            Inner::I8 => 128.0,
        };
        let sign = if rng.u8(..4) == 0 { -1.0 } else { 1.0 };
        sign * (0.25 + rng.f32()) / reach / self.format.code.reach()
    }
}
