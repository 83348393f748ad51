//! Seeded quantised weights, as a checkpoint would store them.
//!
//! A row's codes and scales are drawn first. Its values follow from those by one formula, and its bytes
//! by a writer for each kind of file. So no reader or packer of the product's has a part in either.

mod draw;
mod files;
mod format;

use anyhow::Result;
use tilebake::{DType, Quantised, Weights};

use self::draw::{Recipe, Row};
use self::files::Tensors;
use self::format::Format;
use super::gemm::Elements;
use super::{Fill, number};

/// What a matrix of weights is to hold.
#[derive(Clone, Copy)]
pub struct Contents {
    pub weights: Weights,
    /// n and k.
    pub sides: [usize; 2],
    pub fill: Fill,
    /// In place of the fill. Each is up to 3 times the first of its row, which is a power of two.
    pub given: Option<Elements>,
    pub seed: u64,
    /// Whether the columns of a group are scattered, as GPTQ's `desc_act` leaves them.
    pub has_act_order: bool,
}

pub struct Checkpoint {
    recipe: Recipe,
    tensors: Tensors,
}

/// One row's weights, and how far from them those that a kernel multiplies may be.
pub struct WeightRow {
    pub values: Vec<f64>,
    pub slack: Vec<f64>,
    /// What multiplies the row's sums. Neither of the others includes it.
    pub scale: f64,
}

impl Checkpoint {
    pub fn new(contents: Contents) -> Result<Self> {
        let recipe = Recipe::new(contents)?;
        Ok(Self { tensors: Tensors::write(&recipe), recipe })
    }

    /// As a program would hand it over.
    pub fn quantised(&self) -> Result<Quantised<'_>> {
        Ok(self.tensors.read(&self.recipe)?)
    }

    /// Its bytes, if it is a tensor of a GGUF file.
    pub fn gguf_blocks(&self) -> Option<&[u8]> {
        self.tensors.gguf_blocks(&self.recipe)
    }

    /// The exact weights of a row.
    pub fn values(&self, row: usize) -> Vec<f64> {
        let WeightRow { values, scale, .. } = self.row(row, DType::F64);
        values.into_iter().map(|value| value * scale).collect()
    }

    /// A row for a kernel that widens it to `dtype`.
    ///
    /// The kernel rounds a scale and an offset to that type, where they have more bits, and then the
    /// weight that they make. Each rounding loses a share of the term that it rounds, or half of the
    /// least subnormal number.
    pub fn row(&self, row: usize, dtype: DType) -> WeightRow {
        let Recipe { format, contents, .. } = &self.recipe;
        let least = number::decode(dtype, 1);
        let share = format.lost_share(dtype, number::rounding_error(dtype, 1.0) - least);
        let drawn = self.recipe.row(row);
        let [mut values, mut slack] = [0, 1].map(|_| vec![0.0; contents.sides[1]]);
        for (place, &bits) in drawn.codes.iter().enumerate() {
            let (scale, zero, offset) = drawn.terms(format, place);
            let (code, column) = (format.code.value(bits) - zero, self.recipe.column(place));
            values[column] = scale * code - offset;
            slack[column] =
                share * ((scale * code).abs() + offset.abs()) + least / 2.0 * (code.abs() + 2.0);
        }
        WeightRow { values, slack, scale: drawn.scale.into() }
    }
}

impl Row {
    /// The scale, zero point and offset of the weight at this place.
    fn terms(&self, format: &Format, place: usize) -> (f64, f64, f64) {
        let (block, part) = (self.blocks[place / format.block], self.parts[place / format.part]);
        let scale = f64::from(block.d) * f64::from(part.a);
        (scale, block.zero.into(), f64::from(block.m) * f64::from(part.b))
    }
}

#[cfg(test)]
mod tests {
    use tilebake::Group;

    use super::*;

    /// The product's readers are checked against other people's, so this checks our writers.
    #[test]
    fn the_bytes_hold_the_values_and_exact_fills_fit_16_bits() {
        let grouped = [Weights::Int4, Weights::I8, Weights::E4m3]
            .into_iter()
            .flat_map(|format| [Group::Of32, Group::Of256, Group::Row].map(format));
        let fills = [Fill::Ones, Fill::Signs, Fill::Integers, Fill::Random];
        for weights in Weights::ALL.iter().copied().chain(grouped) {
            for (fill, seed) in fills.into_iter().zip(0..) {
                let has_act_order = matches!(weights, Weights::Int4(_)) && seed % 2 == 1;
                let contents =
                    Contents { weights, sides: [11, 512], fill, given: None, seed, has_act_order };
                let checkpoint = Checkpoint::new(contents).unwrap();
                let quantised = checkpoint.quantised().unwrap();
                for row in 0..11 {
                    let read = quantised.row(row).unwrap();
                    for (value, read) in checkpoint.values(row).into_iter().zip(read) {
                        assert!((value - f64::from(read)).abs() < 1e-6, "{weights} {fill:?}");
                        assert!(fill != Fill::Ones || value == 1.0, "{weights}");
                        let fits = |dtype| number::round(dtype, value) == value;
                        let is_exact = fits(DType::Bf16) && fits(DType::F16);
                        assert!(is_exact || !fill.is_exact(), "{weights} {fill:?}: {value}");
                    }
                }
            }
        }
    }
}
