//! A warp's part of a product, while it is being summed.

use tilebake_dispatch::DType;

use super::matrix::Point;
use crate::ptx::{Builder, Sum, U32};

/// The rows of one tensor-core result.
pub(crate) const MMA_M: u32 = 16;
/// The columns of one tensor-core result.
pub(crate) const MMA_N: u32 = 8;

/// Where in a warp's tile each lane's sums belong.
///
/// As tensor cores have it, the lanes lie 8 down and 4 across, each on a row and two columns of an
/// 8x8 block. A loader that gives a lane several neighbours at once weaves that many blocks together:
///
/// ```text
/// row           0  1  2  3 ..  8  9 .. 15
/// weave of 1    a0 a1 a2 a3    b0 b1   b7      blocks a and b, lanes 0 to 7
/// weave of 2    a0 b0 a1 b1    a4 b4   b7
/// ```
#[derive(Clone, Copy)]
pub(crate) struct Arrangement<'k> {
    /// This lane's place among the 8x4.
    pub(crate) lane: Point<'k>,
    /// Along m and along n.
    pub(crate) weave: [u32; 2],
    /// The rows from one band to the next. Under `wgmma`, the other warps' bands lie between.
    pub(crate) band_pitch: u32,
}

impl<'k> Arrangement<'k> {
    pub(crate) fn of_mma(k: &'k Builder) -> Self {
        let lane = Point { row: k.lane_id() / 4, column: k.lane_id() % 4 };
        Self { lane, weave: [1, 1], band_pitch: MMA_M }
    }

    /// This lane's first element.
    pub(crate) fn first(self) -> Point<'k> {
        Point { row: self.lane.row * self.weave[0], column: self.lane.column * self.run() }
    }

    /// The adjacent columns that a lane holds.
    pub(crate) fn run(self) -> u32 {
        2 * self.weave[1]
    }

    /// The place in the tile of one of a band's 16 rows.
    pub(crate) fn row(self, band: U32<'k>, row: U32<'k>) -> U32<'k> {
        match self.weave[0] {
            1 => band * self.band_pitch + row,
            weave => {
                let block = band * 2 + row / 8;
                (block / weave * 8 + row % 8) * weave + block % weave
            }
        }
    }
}

/// Sums in registers: bands of 16 rows, each a row of 16x8 blocks.
#[derive(Clone)]
pub(crate) struct Accumulator<'k> {
    k: &'k Builder,
    pub(crate) columns: u32,
    pub(crate) arrangement: Arrangement<'k>,
    bands: Vec<Vec<Sum<'k>>>,
}

impl<'k> Accumulator<'k> {
    /// Registers that hold nothing yet, for the sums of inputs of this type.
    pub(crate) fn new(
        k: &'k Builder,
        dtype: DType,
        [rows, columns]: [u32; 2],
        arrangement: Arrangement<'k>,
    ) -> Self {
        let band = |_| (0..columns / 2).map(|_| k.unset_sum(dtype.sum_type())).collect();
        Self { k, columns, arrangement, bands: (0..rows / MMA_M).map(band).collect() }
    }

    pub(crate) fn clear(&self) {
        self.bands.iter().flatten().for_each(|sum| sum.set(0.0));
    }

    /// The same registers without those past the first `columns`.
    pub(crate) fn narrowed(&self, columns: u32) -> Self {
        let bands = self.bands.iter().map(|band| band[..columns as usize / 2].to_vec()).collect();
        Self { columns, bands, ..*self }
    }

    /// The same registers, to hold another type of their size.
    pub(crate) fn reused_for(&self, dtype: DType) -> Self {
        let band = |band: &Vec<Sum<'k>>| band.iter().map(|sum| sum.reused_for(dtype)).collect();
        Self { bands: self.bands.iter().map(band).collect(), ..*self }
    }

    pub(crate) fn bands(&self) -> u32 {
        self.bands.len() as u32
    }

    pub(crate) fn band(&self, band: u32) -> &[Sum<'k>] {
        &self.bands[band as usize]
    }

    /// This lane's share of a band's block number `block`: two sums of one row, and then the two
    /// that lie 8 rows below them.
    pub(crate) fn block(&self, band: u32, block: u32) -> [Sum<'k>; 4] {
        self.band(band).as_chunks().0[block as usize]
    }

    /// How far below its first element each of this lane's rows lies. A band has two.
    pub(crate) fn lane_rows(&self) -> impl Iterator<Item = u32> {
        let k = self.k;
        (0..2 * self.bands())
            .map(move |nth| self.arrangement.row(k.constant(nth / 2), k.constant(nth % 2 * 8)))
            .map(|row| row.known().expect("constants fold"))
    }

    /// How far to the right of its first element each of this lane's columns lies.
    pub(crate) fn lane_columns(&self) -> impl Iterator<Item = u32> + use<> {
        let run = self.arrangement.run();
        (0..self.columns / 4).map(move |nth| nth / run * 4 * run + nth % run)
    }

    /// The sum in one of [`Self::lane_rows`] and one of [`Self::lane_columns`], by their numbers.
    pub(crate) fn at(&self, row: usize, column: usize) -> Sum<'k> {
        let weave = self.arrangement.weave[1] as usize;
        let (block, next) = (column / (2 * weave) * weave + column % weave, column / weave % 2);
        self.bands[row / 2][4 * block + 2 * (row % 2) + next]
    }

    /// The registers of each product in turn.
    pub(crate) fn registers(products: &[Self]) -> Vec<Sum<'k>> {
        products.iter().flat_map(|sums| sums.bands.concat()).collect()
    }
}
