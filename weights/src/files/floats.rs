//! Weights that lie row by row, with their scales in a tensor apart: 4-bit floats, and bytes.

use std::array;

use tilebake_dispatch::{Group, Weights};

use super::{Floats, check_length, nibble};
use crate::block::{BLOCK, Block};
use crate::quantised::{Source, check_depth};
use crate::{InvalidWeights, Quantised};

/// The one f32 of an NVFP4 matrix. Writers differ in which way round they store it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GlobalScale {
    /// ModelOpt's `weight_scale_2`, by which the weights are multiplied.
    WeightScale2(f32),
    /// compressed-tensors' `weight_global_scale`, by which they are divided.
    WeightGlobalScale(f32),
}

struct Fp4<'a> {
    codes: &'a [u8],
    scales: &'a [u8],
    /// The weights to a scale.
    group: usize,
    k: usize,
    global: f32,
}

impl Source for Fp4<'_> {
    fn block(&self, row: usize, column: usize) -> Block {
        let first = row * self.k + column;
        let mut bytes = [0; 2];
        let count = BLOCK / self.group;
        bytes[..count].copy_from_slice(&self.scales[first / self.group..][..count]);
        let codes = &self.codes[first / 2..][..BLOCK / 2];
        Block { codes: array::from_fn(|next| nibble(codes, next)), bytes, ..Block::default() }
    }

    fn row_scale(&self, _: usize) -> f32 {
        self.global
    }
}

struct Bytes<'a> {
    codes: &'a [u8],
    scales: Floats<'a>,
    /// The rows that share their scales.
    rows: usize,
    group: Group,
    k: usize,
}

impl Source for Bytes<'_> {
    fn block(&self, row: usize, column: usize) -> Block {
        let scale = self.group.size().map_or(1.0, |size| {
            self.scales.get((row / self.rows * self.k + column) / size as usize)
        });
        Block {
            codes: self.codes[row * self.k + column..].as_chunks().0[0],
            scale,
            ..Block::default()
        }
    }

    fn row_scale(&self, row: usize) -> f32 {
        if self.group == Group::Row { self.scales.get(row / self.rows) } else { 1.0 }
    }
}

impl<'a> Quantised<'a> {
    /// MXFP4 in safetensors, as gpt-oss and compressed-tensors store it.
    pub fn mxfp4(
        [n, k]: [usize; 2],
        blocks: &'a [u8],
        scales: &'a [u8],
    ) -> Result<Self, InvalidWeights> {
        Self::fp4(Weights::Mxfp4, n, Fp4 { codes: blocks, scales, group: 32, k, global: 1.0 })
    }

    /// NVFP4 in safetensors.
    pub fn nvfp4(
        [n, k]: [usize; 2],
        weight: &'a [u8],
        weight_scale: &'a [u8],
        global: GlobalScale,
    ) -> Result<Self, InvalidWeights> {
        let global = match global {
            GlobalScale::WeightScale2(factor) => factor,
            GlobalScale::WeightGlobalScale(divisor) => 1.0 / divisor,
        };
        Self::fp4(
            Weights::Nvfp4,
            n,
            Fp4 { codes: weight, scales: weight_scale, group: 16, k, global },
        )
    }

    fn fp4(weights: Weights, n: usize, source: Fp4<'a>) -> Result<Self, InvalidWeights> {
        let Fp4 { codes, scales, group, k, .. } = source;
        check_depth(weights, k, BLOCK)?;
        check_length("weight", codes, [n, k / 2, 1])?;
        check_length("scales", scales, [n, k / group, 1])?;
        Self::new(weights, [n, k], source, None)
    }

    /// 8-bit integers. `rows` rows share each scale: 1 for a scale to a channel, n for one to the
    /// tensor, or the height of a block.
    pub fn i8(
        group: Group,
        sides: [usize; 2],
        weight: &'a [u8],
        scales: Floats<'a>,
        rows: usize,
    ) -> Result<Self, InvalidWeights> {
        Self::bytes(
            Weights::I8,
            sides[0],
            Bytes { codes: weight, scales, rows, group, k: sides[1] },
        )
    }

    /// 8-bit floats, with scales as for [`Self::i8`].
    pub fn e4m3(
        group: Group,
        sides: [usize; 2],
        weight: &'a [u8],
        scales: Floats<'a>,
        rows: usize,
    ) -> Result<Self, InvalidWeights> {
        Self::bytes(
            Weights::E4m3,
            sides[0],
            Bytes { codes: weight, scales, rows, group, k: sides[1] },
        )
    }

    fn bytes(
        format: fn(Group) -> Weights,
        n: usize,
        source: Bytes<'a>,
    ) -> Result<Self, InvalidWeights> {
        let source = Bytes { rows: source.rows.max(1), ..source };
        let Bytes { codes, scales, rows, group, k } = source;
        let weights = format(group);
        let block = weights.block() as usize;
        check_depth(weights, k, block)?;
        check_length("weight", codes, [n, k, 1])?;
        scales
            .check("scales", [n.div_ceil(rows), if group == Group::Row { 1 } else { k / block }])?;
        Self::new(weights, [n, k], source, None)
    }
}
