//! 4-bit integers in groups, as GPTQ, AWQ and compressed-tensors store them. Each packs eight to an
//! i32, lowest first; they differ in which eight.

use std::array;
use std::sync::Arc;

use tilebake_dispatch::{Group, Weights};

use super::{Floats, check_length, nibble};
use crate::block::Block;
use crate::quantised::{Source, check_depth};
use crate::{InvalidWeights, Quantised};

/// The `checkpoint_format` in a GPTQ checkpoint's configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GptqVersion {
    /// `gptq`, or none: each zero point is stored less 1.
    V1,
    /// `gptq_v2`.
    V2,
}

/// The tensors of one GPTQ layer, by their names in the checkpoint.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Gptq<'a> {
    pub qweight: &'a [u8],
    pub qzeros: &'a [u8],
    pub scales: Floats<'a>,
    pub g_idx: Option<&'a [u8]>,
    pub version: GptqVersion,
}

/// The code of a row and column, and the scale and zero point of a row and group.
struct Int4<Code, Scales> {
    group: usize,
    code: Code,
    scales: Scales,
}

impl<Code, Scales> Source for Int4<Code, Scales>
where
    Code: Fn(usize, usize) -> u8 + Send + Sync,
    Scales: Fn(usize, usize) -> (f32, u8) + Send + Sync,
{
    fn block(&self, row: usize, column: usize) -> Block {
        let (scale, zero_point) = (self.scales)(row, column / self.group);
        let codes = array::from_fn(|next| (self.code)(row, column + next));
        Block { codes, scale, zero_point, ..Block::default() }
    }
}

/// The weights in a group, and the groups in a row.
fn check_groups(
    group: Group,
    [n, k]: [usize; 2],
    scales: Floats<'_>,
) -> Result<[usize; 2], InvalidWeights> {
    let weights = Weights::Int4(group);
    check_depth(weights, k, weights.block() as usize)?;
    // A GPU keeps the zero point in the bits that a 16-bit scale leaves free in an f32.
    if let Floats::F32(_) = scales {
        return Err(InvalidWeights::ScaleType { weights, dtype: scales.parts().0 });
    }
    let [size, groups] = group.size().map_or([k, 1], |size| [size as usize, k / size as usize]);
    scales.check("scales", [n, groups])?;
    Ok([size, groups])
}

/// GPTQ and AWQ agree in the lengths of their tensors.
fn check_words(
    [n, k]: [usize; 2],
    groups: usize,
    qweight: &[u8],
    qzeros: &[u8],
) -> Result<(), InvalidWeights> {
    if !n.is_multiple_of(8) {
        return Err(InvalidWeights::Rows(n));
    }
    check_length("qweight", qweight, [n, k / 8, 4])?;
    check_length("qzeros", qzeros, [groups, n / 8, 4])
}

/// The columns sorted by their groups, unless they already are.
fn sort_columns(
    g_idx: &[u8],
    [size, groups]: [usize; 2],
) -> Result<Option<Arc<[u32]>>, InvalidWeights> {
    check_length("g_idx", g_idx, [size, groups, 4])?;
    let mut members = vec![Vec::new(); groups];
    for (column, &bytes) in g_idx.as_chunks().0.iter().enumerate() {
        let group = i32::from_le_bytes(bytes);
        let own = usize::try_from(group).ok().and_then(|group| members.get_mut(group));
        own.ok_or(InvalidWeights::GroupIndex { column, group, groups })?.push(column as u32);
    }
    if let Some((group, own)) = members.iter().enumerate().find(|(_, own)| own.len() != size) {
        return Err(InvalidWeights::GroupSize { group, columns: own.len(), expected: size });
    }
    let order = members.concat();
    Ok((!order.is_sorted()).then(|| order.into()))
}

impl<'a> Quantised<'a> {
    /// A GPTQ layer with n outputs and k inputs, with or without `desc_act`.
    pub fn gptq(
        group: Group,
        [n, k]: [usize; 2],
        tensors: Gptq<'a>,
    ) -> Result<Self, InvalidWeights> {
        let Gptq { qweight, qzeros, scales, g_idx, version } = tensors;
        let [size, groups] = check_groups(group, [n, k], scales)?;
        check_words([n, k], groups, qweight, qzeros)?;
        // A symmetric checkpoint has 8 for every zero point, and no writer gives them all 7 or all 9.
        let (bias, mislabelled, likely) = match version {
            GptqVersion::V1 => (1, 0x88, GptqVersion::V2),
            GptqVersion::V2 => (0, 0x77, GptqVersion::V1),
        };
        if !qzeros.is_empty() && qzeros.iter().all(|&byte| byte == mislabelled) {
            return Err(InvalidWeights::GptqVersion { likely });
        }
        let order = g_idx.map_or(Ok(None), |g_idx| sort_columns(g_idx, [size, groups]))?;
        let columns = order.clone();
        let source = Int4 {
            group: size,
            code: move |row: usize, place: usize| {
                let column = columns.as_ref().map_or(place, |columns| columns[place] as usize);
                nibble(qweight, (column / 8 * n + row) * 8 + column % 8)
            },
            // A zero point of 0, less 1, was stored as 15.
            scales: move |row: usize, group: usize| {
                (scales.get(group * n + row), (nibble(qzeros, group * n + row) + bias) & 15)
            },
        };
        Self::new(Weights::Int4(group), [n, k], source, order)
    }

    /// An AWQ layer with n outputs and k inputs, in the `GEMM` version.
    pub fn awq(
        group: Group,
        [n, k]: [usize; 2],
        qweight: &'a [u8],
        qzeros: &'a [u8],
        scales: Floats<'a>,
    ) -> Result<Self, InvalidWeights> {
        let [size, groups] = check_groups(group, [n, k], scales)?;
        check_words([n, k], groups, qweight, qzeros)?;
        // A word has its four even outputs first.
        let place = |row: usize| row / 8 * 8 + row % 2 * 4 + row % 8 / 2;
        let source = Int4 {
            group: size,
            code: move |row: usize, column: usize| nibble(qweight, column * n + place(row)),
            scales: move |row: usize, group: usize| {
                (scales.get(group * n + row), nibble(qzeros, group * n + place(row)))
            },
        };
        Self::new(Weights::Int4(group), [n, k], source, None)
    }

    /// A layer in compressed-tensors' `pack-quantized` format. A symmetric one has no zero points.
    pub fn compressed_int4(
        group: Group,
        [n, k]: [usize; 2],
        weight_packed: &'a [u8],
        weight_scale: Floats<'a>,
        weight_zero_point: Option<&'a [u8]>,
    ) -> Result<Self, InvalidWeights> {
        let [size, groups] = check_groups(group, [n, k], weight_scale)?;
        check_length("weight_packed", weight_packed, [n, k / 8, 4])?;
        if let Some(zeros) = weight_zero_point {
            check_length("weight_zero_point", zeros, [n.div_ceil(8), groups, 4])?;
        }
        let source = Int4 {
            group: size,
            code: move |row: usize, column: usize| nibble(weight_packed, row * k + column),
            scales: move |row: usize, group: usize| {
                let zero = |zeros| nibble(zeros, (row / 8 * groups + group) * 8 + row % 8);
                (weight_scale.get(row * groups + group), weight_zero_point.map_or(8, zero))
            },
        };
        Self::new(Weights::Int4(group), [n, k], source, None)
    }
}
