//! A left factor of `wgmma` that does not pass through the ring, and so serves many stages.

use super::stage::Slot;
use super::wgmma::{Batch, Stage, Sums, WGMMA_M};
use crate::ptx::{Descriptor, Number, Sum, U32};
use crate::tiles::SharedTile;

pub(crate) enum Left<'k> {
    /// 64 rows of a K-major tile, from a multiple of 64 on.
    Tile { tile: SharedTile<'k>, first_row: U32<'k> },
    /// Each warp's 16 rows, as `mma` takes them, for one slice after another.
    Registers(Vec<Number<'k>>),
}

impl<'k> Left<'k> {
    /// Starts one batch that multiplies it by the tile `columns`, over the whole depth of that.
    pub(crate) fn multiply<'c>(
        &self,
        stage: Stage<'c, 'k>,
        columns: Slot,
        sums: &[Sum<'k>],
        earlier: Sums,
    ) -> Batch<'c, 'k> {
        stage.start(columns, |batch, dtype, (slice, depth), right| {
            let accumulate = earlier == Sums::Accumulate || slice > 0;
            match self {
                Self::Tile { tile: SharedTile { base, layout, .. }, first_row } => {
                    let left =
                        Descriptor::new(*base, layout.row_bytes(), layout.panel_bytes(), false)
                            .strided(layout.plain_offset([WGMMA_M, 0]), *first_row / WGMMA_M)
                            .plus(layout.plain_offset([0, depth]));
                    batch.multiply(dtype, sums, [left, right], accumulate);
                }
                Self::Registers(words) => {
                    batch.multiply_registers(
                        dtype,
                        sums,
                        (&words[4 * slice..][..4], right),
                        accumulate,
                    );
                }
            }
        })
    }
}
