//! From the ring to the tensor cores, for quantised weights. They stay packed until they are in a
//! lane's registers.

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::{BAND_ROWS, GemmConfig, Record};

use super::unit::{Fragments, Unit, slice_depth};
use crate::ptx::{Builder, Shared};
use crate::tiles::quantised::Words;
use crate::tiles::ring::cp_async::Filled;
use crate::tiles::{Accumulator, Arrangement, Reader, Side, WarpPart};

pub(super) struct Widening<'k> {
    k: &'k Builder,
    dtype: DType,
    record: Record,
    slice_depth: u32,
    a: Reader<'k>,
    /// The record of each of the warp's bands of each B, in the ring's first stage.
    bands: Vec<Shared<'k>>,
}

impl<'k> Widening<'k> {
    pub(super) fn new(
        k: &'k Builder,
        config: &GemmConfig,
        record: Record,
        parts: &[WarpPart<'k>],
    ) -> Self {
        let dtype = config.signature.dtype;
        let bands = parts[1..].iter().flat_map(|part| {
            let first = part.tile.base.plus(part.first / BAND_ROWS * record.bytes());
            (0..part.lines / BAND_ROWS).map(move |band| first.plus(band * record.bytes()))
        });
        Self {
            k,
            dtype,
            record,
            slice_depth: slice_depth(config.arch, config.signature),
            a: Reader::new(k, parts[0], dtype, Side::Rows),
            bands: bands.collect(),
        }
    }
}

impl<'k> Unit<'k> for Widening<'k> {
    fn arrangement(&self) -> Arrangement<'k> {
        Arrangement::of_mma(self.k)
    }

    fn load(&self, stage: &Filled<'k>, earlier: Option<&Fragments<'k>>) -> Fragments<'k> {
        let slice = Fragments::slice_after(earlier);
        let band = |(nth, &record)| {
            let so_far = earlier.map_or(Words::none(self.k, self.record), |earlier| {
                Words::clone(&earlier.bands[nth])
            });
            so_far.read_up_to((slice + 1) * self.slice_depth, stage.locate(record))
        };
        let bands = self.bands.iter().enumerate().map(band).collect();
        Fragments { slice, factors: vec![self.a.load(stage, slice)], bands }
    }

    /// A band's upper and lower rows, which are one operand of `mma` on its side of 16, are also two on
    /// its side of 8.
    fn multiply(
        &self,
        Fragments { slice, factors, bands }: &Fragments<'k>,
        sums: &[Accumulator<'k>],
    ) {
        let depths = slice * self.slice_depth..(slice + 1) * self.slice_depth;
        let rows = factors[0].chunks(self.slice_depth as usize / 4);
        for (bands, sums) in bands.chunks(bands.len() / sums.len()).zip(sums) {
            for (band, words) in (0..).zip(bands) {
                let weights = words.widen(self.dtype, depths.clone());
                for half in 0..2 {
                    let b: Vec<_> =
                        weights.iter().copied().skip(half as usize).step_by(2).collect();
                    for (row, a) in (0..).zip(rows.clone()) {
                        self.k.mma(self.dtype, sums.block(row, 2 * band + half), a, &b);
                    }
                }
            }
        }
    }
}
