//! A warp's part of D, while it is being summed.

use tilebake_dispatch::DType;
pub(super) use tilebake_dispatch::internal::SUM_BYTES;

use super::matrix::Point;
use crate::ptx::{Builder, F32, Var};

/// The rows of one tensor-core result.
pub(super) const MMA_M: u32 = 16;
/// The columns of one tensor-core result.
pub(super) const MMA_N: u32 = 8;

/// The type that sums are kept in. An i32 travels as the bits of an [`F32`], and wraps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SumType {
    Float,
    Integer,
}

impl SumType {
    pub(super) fn of(output: DType) -> Self {
        if output == DType::I32 { Self::Integer } else { Self::Float }
    }

    #[track_caller]
    pub(super) fn add_to<'k>(self, sum: Var<'k, f32>, addend: F32<'k>) {
        match self {
            Self::Float => sum.add(addend),
            Self::Integer => sum.set((sum.peek().to_bits() + addend.to_bits()).as_f32()),
        }
    }

    #[track_caller]
    pub(super) fn add_product_to<'k>(self, sum: Var<'k, f32>, a: F32<'k>, b: F32<'k>) {
        match self {
            Self::Float => sum.add_product(a, b),
            Self::Integer => self.add_to(sum, self.product(a, b)),
        }
    }

    #[track_caller]
    pub(super) fn product<'k>(self, a: F32<'k>, b: F32<'k>) -> F32<'k> {
        match self {
            Self::Float => a * b,
            Self::Integer => (a.to_bits() * b.to_bits()).as_f32(),
        }
    }
}

/// Sums in registers: bands of 16 rows, each a row of 16x8 blocks.
#[derive(Clone)]
pub(super) struct Accumulator<'k> {
    pub(super) columns: u32,
    /// The rows of D from one band to the next. Under `wgmma`, the other warps' bands lie between.
    pub(super) band_pitch: u32,
    bands: Vec<Vec<Var<'k, f32>>>,
}

impl<'k> Accumulator<'k> {
    /// Registers that hold nothing yet.
    pub(super) fn new(k: &'k Builder, [rows, columns]: [u32; 2], band_pitch: u32) -> Self {
        let band = |_| (0..columns / 2).map(|_| k.unset_var()).collect();
        Self { columns, band_pitch, bands: (0..rows / MMA_M).map(band).collect() }
    }

    pub(super) fn zeroed(k: &'k Builder, sides: [u32; 2]) -> Self {
        let sums = Self::new(k, sides, MMA_M);
        sums.clear();
        sums
    }

    pub(super) fn clear(&self) {
        self.registers().into_iter().for_each(|sum| sum.set(0.0));
    }

    /// The same registers without those past the first `columns`.
    pub(super) fn narrowed(&self, columns: u32) -> Self {
        let bands = self.bands.iter().map(|band| band[..columns as usize / 2].to_vec()).collect();
        Self { columns, bands, ..*self }
    }

    pub(super) fn bands(&self) -> u32 {
        self.bands.len() as u32
    }

    pub(super) fn band(&self, band: u32) -> &[Var<'k, f32>] {
        &self.bands[band as usize]
    }

    pub(super) fn registers(&self) -> Vec<Var<'k, f32>> {
        self.bands.concat()
    }

    /// This lane's share of the block that starts at `column`: the element at
    /// [`Self::lane_position`] and the one to its right, then the two that lie 8 rows below them.
    pub(super) fn block(&self, band: u32, column: u32) -> [Var<'k, f32>; 4] {
        self.band(band).as_chunks().0[(column / MMA_N) as usize]
    }

    /// The first column of each block.
    pub(super) fn block_columns(&self) -> impl Iterator<Item = u32> + use<> {
        (0..self.columns).step_by(MMA_N as usize)
    }

    /// Where this lane's first element lies in each block.
    pub(super) fn lane_position(k: &'k Builder) -> Point<'k> {
        Point { row: k.lane_id() / 4, column: k.lane_id() % 4 * 2 }
    }
}
