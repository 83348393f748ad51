//! From the ring to the tensor cores.

use tilebake_dispatch::DType;

use super::unit::{Fragments, Unit, serpentine};
use crate::ptx::Builder;
use crate::tiles::ring::cp_async::Filled;
use crate::tiles::{Accumulator, Arrangement, Reader, Side, WarpPart};

pub(super) struct Mma<'k> {
    k: &'k Builder,
    dtype: DType,
    /// A's, and then each B's.
    readers: Vec<Reader<'k>>,
}

impl<'k> Mma<'k> {
    pub(super) fn new(k: &'k Builder, dtype: DType, parts: &[WarpPart<'k>]) -> Self {
        let reader = |(index, &part)| {
            Reader::new(k, part, dtype, if index == 0 { Side::Rows } else { Side::Columns })
        };
        Self { k, dtype, readers: parts.iter().enumerate().map(reader).collect() }
    }
}

impl<'k> Unit<'k> for Mma<'k> {
    fn arrangement(&self) -> Arrangement<'k> {
        let weave = [0, 1].map(|index| if self.readers[index].transposes_bytes() { 2 } else { 1 });
        Arrangement { weave, ..Arrangement::of_mma(self.k) }
    }

    fn load(&self, stage: &Filled<'k>, earlier: Option<&Fragments<'k>>) -> Fragments<'k> {
        let slice = Fragments::slice_after(earlier);
        let factors = self.readers.iter().map(|reader| reader.load(stage, slice)).collect();
        Fragments { slice, factors, bands: Vec::new() }
    }

    fn multiply(&self, Fragments { factors, .. }: &Fragments<'k>, sums: &[Accumulator<'k>]) {
        let per_group = factors[0].len() / (self.readers[0].part.lines as usize / 8);
        let a: Vec<_> = factors[0].chunks(2 * per_group).collect();
        for (b, sums) in factors[1..].iter().zip(sums) {
            let b: Vec<_> = b.chunks(per_group).collect();
            for (band, block) in serpentine(a.len(), b.len()) {
                self.k.mma(self.dtype, sums.block(band as u32, block as u32), a[band], b[block]);
            }
        }
    }
}
