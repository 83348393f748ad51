//! The tensors of each kind of checkpoint, written from rows of codes and scales.

use rayon::prelude::*;
use tilebake::{Floats, GlobalScale, Gptq, GptqVersion, InvalidWeights, Quantised, Weights, f16};

use super::draw::{Block, Part, Recipe, Row};
use super::format::{Code, Format, Inner, Outer, Zero};
use crate::reference::number;

/// Rows share the words of their zero points in eights, so a file's rows are a multiple of that.
const BAND: usize = 8;

#[derive(Default)]
pub struct Tensors {
    /// In GGUF, with their scales.
    codes: Vec<u8>,
    scales: Vec<u8>,
    zeros: Vec<u8>,
    g_idx: Vec<u8>,
}

impl Tensors {
    pub fn write(recipe: &Recipe) -> Self {
        let band = |top: usize| {
            let rows: [_; BAND] = std::array::from_fn(|row| recipe.row(top * BAND + row));
            Self::of_band(recipe, &rows)
        };
        let bands = 0..recipe.contents.sides[0].div_ceil(BAND);
        let bands: Vec<_> = bands.into_par_iter().map(band).collect();
        let joined = |part: fn(&Self) -> &[u8]| Vec::from_iter(bands.iter().map(part)).concat();
        let all = Self {
            codes: joined(|own| &own.codes),
            scales: joined(|own| &own.scales),
            zeros: joined(|own| &own.zeros),
            g_idx: Vec::new(),
        };
        recipe.order.as_ref().map(|order| all.as_gptq(recipe, order)).unwrap_or(all)
    }

    fn of_band(recipe: &Recipe, rows: &[Row; BAND]) -> Self {
        let (format, mut tensors) = (&recipe.format, Self::default());
        for row in rows {
            if is_gguf(recipe) {
                gguf(format, row, &mut tensors.codes);
            } else {
                tensors.push_row(recipe, row);
            }
        }
        for block in (0..recipe.blocks()).filter(|_| format.zero == Zero::Point) {
            tensors.zeros.extend(neighbours(&rows.each_ref().map(|row| row.blocks[block].zero)));
        }
        tensors
    }

    /// As compressed-tensors stores it.
    fn push_row(&mut self, recipe: &Recipe, row: &Row) {
        let Format { code, outer, inner, .. } = recipe.format;
        if code.count() == 256 {
            self.codes.extend(&row.codes);
        } else {
            let mut codes = row.codes.clone();
            (0..codes.len()).for_each(|place| codes[recipe.column(place)] = row.codes[place]);
            self.codes.extend(neighbours(&codes));
        }
        self.scales.extend(match (outer, inner) {
            (Outer::Float(dtype), _) => {
                number::to_bytes(dtype, row.blocks.iter().map(|block| block.d.into()))
            }
            (_, Inner::E4m3) => {
                number::to_bytes(tilebake::DType::E4m3, row.parts.iter().map(|part| part.a.into()))
            }
            (Outer::RowScale | Outer::PowerOfTwo, _) => row.scale.to_le_bytes().into(),
        });
    }

    /// GPTQ has each of compressed-tensors' matrices transposed.
    fn as_gptq(&self, recipe: &Recipe, order: &[usize]) -> Self {
        let transposed = |bytes: &[u8], columns: usize, size: usize| -> Vec<u8> {
            let column = |column| bytes.chunks(size).skip(column).step_by(columns).flatten();
            (0..columns).flat_map(column).copied().collect()
        };
        let mut groups = vec![0; order.len()];
        for (place, &column) in order.iter().enumerate() {
            groups[column] = (place / recipe.format.block) as i32;
        }
        Self {
            codes: transposed(&self.codes, order.len() / 8, 4),
            scales: transposed(&self.scales, recipe.blocks(), 2),
            zeros: transposed(&self.zeros, recipe.blocks(), 4),
            g_idx: groups.into_iter().flat_map(i32::to_le_bytes).collect(),
        }
    }

    pub fn read(&self, recipe: &Recipe) -> Result<Quantised<'_>, InvalidWeights> {
        let Self { codes, scales, zeros, g_idx } = self;
        let [n, k] = recipe.contents.sides;
        let sides = [n.next_multiple_of(BAND), k];
        #[expect(clippy::wildcard_enum_match_arm, reason = "all others are GGUF's")]
        let whole = match recipe.contents.weights {
            Weights::Int4(group) if recipe.order.is_some() => {
                let tensors = Gptq {
                    qweight: codes,
                    qzeros: zeros,
                    scales: Floats::F16(scales),
                    g_idx: Some(g_idx),
                    version: GptqVersion::V2,
                };
                Quantised::gptq(group, sides, tensors)
            }
            Weights::Int4(group) => {
                Quantised::compressed_int4(group, sides, codes, Floats::F16(scales), Some(zeros))
            }
            Weights::I8(group) => Quantised::i8(group, sides, codes, Floats::F32(scales), 1),
            Weights::E4m3(group) => Quantised::e4m3(group, sides, codes, Floats::F32(scales), 1),
            Weights::Nvfp4 => Quantised::nvfp4(
                sides,
                codes,
                scales,
                GlobalScale::WeightScale2(recipe.row(0).scale),
            ),
            weights => Quantised::gguf(weights, sides, codes),
        }?;
        if sides[0] == n { Ok(whole) } else { whole.select(0..n) }
    }

    pub fn gguf_blocks(&self, recipe: &Recipe) -> Option<&[u8]> {
        let n = recipe.contents.sides[0];
        let row_bytes = self.codes.len() / n.next_multiple_of(BAND).max(1);
        is_gguf(recipe).then(|| &self.codes[..n * row_bytes])
    }
}

fn is_gguf(recipe: &Recipe) -> bool {
    let weights = recipe.contents.weights;
    weights.group().is_none() && weights != Weights::Nvfp4
}

/// Two codes to a byte, the first lowest.
fn neighbours(codes: &[u8]) -> impl Iterator<Item = u8> {
    codes.as_chunks().0.iter().map(|[low, high]| low | high << 4)
}

/// `bits` of each code, from bit `from` on. The codes are cut into as many runs as fit a byte, and
/// byte j takes code j of each.
fn stacked(codes: &[u8], from: usize, bits: usize) -> impl Iterator<Item = u8> {
    let (runs, mask) = (8 / bits, (1 << bits) - 1);
    let len = codes.len() / runs;
    (0..len).map(move |j| {
        (0..runs).map(|run| (codes[run * len + j] >> from & mask) << (run * bits)).sum()
    })
}

fn gguf(format: &Format, row: &Row, out: &mut Vec<u8>) {
    let half = |value: f32| f16::from_f32(value).to_le_bytes();
    let parts = row.parts.chunks(format.block / format.part);
    for ((codes, parts), &Block { d, m, .. }) in
        row.codes.chunks(format.block).zip(parts).zip(&row.blocks)
    {
        let has_fifth_bit = format.code == Code::Unsigned(5);
        match format.inner {
            Inner::SixBits => {
                out.extend([half(d), half(m)].as_flattened());
                out.extend(six_bit_scales(parts));
                out.extend(stacked(codes, 4, 1).filter(|_| has_fifth_bit));
                out.extend(codes.chunks(64).flat_map(|codes| stacked(codes, 0, 4)));
            }
            Inner::I8 => {
                out.extend(codes.chunks(128).flat_map(|codes| stacked(codes, 0, 4)));
                out.extend(codes.chunks(128).flat_map(|codes| stacked(codes, 4, 2)));
                out.extend(parts.iter().map(|part| (part.a as i8).cast_unsigned()));
                out.extend(half(d));
            }
            Inner::None | Inner::E4m3 => {
                if format.outer == Outer::PowerOfTwo {
                    out.push((d.to_bits() >> 23) as u8);
                } else {
                    out.extend(half(d));
                }
                out.extend(half(-m).into_iter().filter(|_| format.zero == Zero::Offset));
                if has_fifth_bit {
                    out.extend(codes.chunks(8).flat_map(|codes| stacked(codes, 4, 1)));
                }
                if format.code == Code::I8 {
                    out.extend(codes);
                } else {
                    out.extend(stacked(codes, 0, 4));
                }
            }
        }
    }
}

/// The first four of `a` and of `b` have a byte each, with the top bits of the later four above them.
fn six_bit_scales(parts: &[Part]) -> impl Iterator<Item = u8> {
    let a = |part: usize| parts[part].a as u8;
    let b = |part: usize| parts[part].b;
    let first = (0..4).map(move |part| a(part) | a(part + 4) >> 4 << 6);
    let second = (0..4).map(move |part| b(part) | b(part + 4) >> 4 << 6);
    first.chain(second).chain((4..8).map(move |part| a(part) & 15 | b(part) << 4))
}
