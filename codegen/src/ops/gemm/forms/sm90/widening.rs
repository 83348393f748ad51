//! One step on quantised weights. Only `wgmma`'s side of 64 lines can come from registers, so they
//! take the swapped form.

use tilebake_dispatch::internal::{BAND_ROWS, Record};

use super::sums::WarpSums;
use crate::tiles::quantised::Words;
use crate::tiles::ring::wgmma::{Batch, Stage, Sums, WGMMA_M};

pub(super) fn multiply<'c, 'k>(
    stage: Stage<'c, 'k>,
    record: Record,
    sums: &WarpSums<'k>,
    earlier: Sums,
) -> Batch<'c, 'k> {
    let (k, dtype) = (sums.block.k, sums.block.config.signature.dtype);
    let parts = &sums.block.memory.parts;
    let mut bands: Vec<_> = sums.bands().map(|band| (band, Words::none(k, record))).collect();
    stage.wgmma_from_registers(parts[0].slot, earlier, |stage, depths| {
        let widen = |((product, band), words): &mut ((usize, u32), Words<'k>)| {
            let tile = stage.tile(parts[1 + *product].slot);
            let first = tile.base.plus(sums.warp_first / BAND_ROWS * record.bytes());
            let own = first.plus(*band * WGMMA_M / BAND_ROWS * record.bytes());
            *words = words.clone().read_up_to(depths.end, own);
            (sums.products[*product].band(*band), words.widen(dtype, depths.clone()))
        };
        bands.iter_mut().map(widen).collect()
    })
}
