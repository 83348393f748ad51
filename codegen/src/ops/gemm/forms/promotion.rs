//! Moving a step's fp8 sums to f32, with the scales of their blocks if there are any.
//!
//! The tensor cores sum fp8 products in about 14 bits. So each step starts afresh in scratch
//! registers, which are then added to the real sums.

use tilebake_dispatch::internal::Signature;
use tilebake_dispatch::{Operand, Scaling, Tile};

use crate::ops::gemm::forms::limits::Misfit;
use crate::ops::gemm::operands::{Operands, weights};
use crate::ptx::{Number, Sum, U32};
use crate::tiles::{Accumulator, Point};

/// Checks that a step is as deep as a scale's block, if its sums are promoted.
pub(super) fn check_depth(signature: Signature, tile: Tile) -> Result<(), Misfit> {
    if !signature.promotes() || tile.k == Scaling::BLOCK {
        return Ok(());
    }
    Err(Misfit::Tile(format!(
        "sums of {} move to f32 after each step of {}, and tile {tile} has another depth; use {}",
        signature.dtype,
        Scaling::BLOCK,
        Tile { k: Scaling::BLOCK, ..tile },
    )))
}

/// The most columns of a warp's tile that always lie under one block scale, wherever the tile is.
fn scale_width(columns: u32) -> u32 {
    Scaling::BLOCK.min(1 << columns.trailing_zeros())
}

/// The registers that a warp's tile of these sides needs for its scales.
pub(super) fn registers(signature: Signature, [rows, columns]: [u32; 2]) -> u32 {
    let count = rows / 4 + 3 * signature.products() * (columns / scale_width(columns));
    if signature.scaling == Scaling::Block { count } else { 0 }
}

/// One step's scales for one lane. Without block scales there are none.
pub(super) struct Promotion<'k> {
    rows: Vec<Number<'k>>,
    /// For each product, one for each run of `width` columns.
    columns: Vec<Vec<Number<'k>>>,
    width: u32,
}

impl<'k> Promotion<'k> {
    /// For `sums`, whose corner in D is `corner`, and of which the first `columns` are stored.
    pub(super) fn new(
        gemm: Operands<'k>,
        corner: Point<'k>,
        (sums, columns): (&Accumulator<'k>, u32),
        step: U32<'k>,
    ) -> Self {
        let (signature, width) = (gemm.config.signature, scale_width(columns));
        if signature.scaling != Scaling::Block {
            return Self { rows: Vec::new(), columns: Vec::new(), width };
        }
        let top = corner.row + sums.arrangement.first().row;
        let across = |&weights: &Operand| {
            (0..columns)
                .step_by(width as usize)
                .map(|left| gemm.scale(weights, corner.column + left, step))
                .collect()
        };
        Self {
            rows: sums.lane_rows().map(|below| gemm.scale(Operand::A, top + below, step)).collect(),
            columns: weights(signature).iter().map(across).collect(),
            width,
        }
    }

    /// Adds band `from` of `scratch` to a band of one product's `sums`.
    pub(super) fn apply(
        &self,
        (scratch, from): (&Accumulator<'k>, u32),
        (sums, band): (&Accumulator<'k>, u32),
        product: usize,
    ) {
        let Some(columns) = self.columns.get(product) else {
            let add = |(sum, part): (&Sum<'k>, &Sum<'k>)| sum.add(part.peek());
            return sums.band(band).iter().zip(scratch.band(from)).for_each(add);
        };
        let (from, band, per_scale) = (from as usize, band as usize, self.width as usize / 4);
        for (run, &column_scale) in columns.iter().enumerate() {
            let scales = [0, 1].map(|half| self.rows[2 * band + half] * column_scale);
            for column in run * per_scale..(run + 1) * per_scale {
                for (half, scale) in scales.into_iter().enumerate() {
                    sums.at(2 * band + half, column)
                        .add_product(scratch.at(2 * from + half, column).peek(), scale);
                }
            }
        }
    }
}
