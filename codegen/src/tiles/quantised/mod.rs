//! Quantised weights, from their records in memory to the operands of the tensor cores.
//!
//! [`Record`] gives the layout. A lane loads its [`Words`] of a record, and widens them in registers.

mod codes;
mod scales;

use std::ops::Range;

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::{BAND_ROWS, Plane, Record, Run};

use self::scales::Scales;
use super::matrix::{Extent, Matrix, WORD_BYTES};
use crate::ptx::{Builder, Cache, Global, Number, Pred, Shared, U32, WARP_SIZE};

/// A matrix of records in global memory.
#[derive(Clone, Copy)]
pub(crate) struct PackedMatrix<'k> {
    pub(crate) base: Global<'k>,
    pub(crate) record: Record,
    pub(crate) rows: Extent<'k>,
    /// The weights in a row.
    pub(crate) depth: Extent<'k>,
}

impl<'k> PackedMatrix<'k> {
    fn bands(self) -> U32<'k> {
        (self.rows.len + (BAND_ROWS - 1)) / BAND_ROWS
    }

    /// In each band.
    pub(crate) fn records(self) -> U32<'k> {
        (self.depth.len + (self.record.depth - 1)) / self.record.depth
    }

    fn band_bytes(self) -> U32<'k> {
        self.records() * self.record.bytes() + self.record.header_bytes()
    }

    /// The band that has `row`. Past the edge it is the last one, which saves a mask: the sums of
    /// such rows are never stored.
    fn band(self, row: U32<'k>) -> Global<'k> {
        self.base.strided(self.band_bytes(), self.rows.clamp(row) / BAND_ROWS)
    }

    /// Record number `nth` of the band that has `row`.
    pub(crate) fn at(self, row: U32<'k>, nth: U32<'k>) -> Global<'k> {
        self.band(row).plus(self.record.header_bytes()).item(nth, self.record.bytes() as usize)
    }

    /// What a row's sums are multiplied by, if the format has such a scale.
    pub(crate) fn row_scale(self, row: U32<'k>, mask: Pred<'k>) -> Option<Number<'k>> {
        self.record.encoding.has_row_scale.then(|| {
            let scale = self.band(row).item(row % BAND_ROWS, size_of::<f32>());
            scale.load_run(DType::F32, 1, Cache::Default, mask).widen()[0]
        })
    }

    /// Where the order of the columns lies, if they were sorted.
    pub(crate) fn end(self) -> Global<'k> {
        self.base.strided(self.band_bytes(), self.bands())
    }

    /// The records as a plain matrix of words, with a row for each band, for whatever only copies them.
    pub(crate) fn as_words(self, k: &'k Builder) -> Matrix<'k> {
        let words = self.records() * (self.record.bytes() / WORD_BYTES);
        Matrix {
            base: self.base.plus(self.record.header_bytes()),
            pitch: self.band_bytes() / WORD_BYTES,
            rows: Extent { len: self.bands(), ..self.rows },
            columns: Extent { len: words, whole: k.constant(false) },
            dtype: DType::I32,
            order: None,
            row_map: None,
        }
    }
}

/// One of a lane's loads from a record.
#[derive(Clone, Copy)]
pub(crate) struct Load<'k> {
    /// Where this lane's words lie among those of the run.
    pub(crate) lane_offset: U32<'k>,
    pub(crate) run: Run,
}

impl<'k> Load<'k> {
    fn new(k: &'k Builder, plane: Plane, run: Run) -> Self {
        Self::of_lane(k.lane_id(), plane, run)
    }

    fn of_lane(lane: U32<'k>, plane: Plane, run: Run) -> Self {
        let owner = lane / (WARP_SIZE / plane.owners);
        Self { lane_offset: owner * (run.words * WORD_BYTES), run }
    }
}

/// What a lane has loaded of one record: the first words of each plane.
#[derive(Clone)]
pub(crate) struct Words<'k> {
    k: &'k Builder,
    record: Record,
    /// The low bits, the high bits and the scales.
    planes: [Vec<U32<'k>>; 3],
}

impl<'k> Words<'k> {
    pub(crate) fn none(k: &'k Builder, record: Record) -> Self {
        Self { k, record, planes: Default::default() }
    }

    /// All that a lane loads of a record, in order.
    pub(crate) fn loads(
        k: &'k Builder,
        record: &Record,
    ) -> impl Iterator<Item = Load<'k>> + use<'k> {
        planes(record)
            .into_iter()
            .flat_map(move |plane| plane.runs().map(move |run| Load::new(k, plane, run)))
    }

    /// From what those [loads](Self::loads) have brought.
    pub(crate) fn whole(
        k: &'k Builder,
        record: Record,
        mut words: impl Iterator<Item = U32<'k>>,
    ) -> Self {
        let planes =
            planes(&record).map(|plane| words.by_ref().take(plane.words as usize).collect());
        Self { k, record, planes }
    }

    /// What lane number `lane` holds of a record in global memory, or zeros where `mask` does not hold.
    pub(crate) fn of_lane(
        k: &'k Builder,
        record: Record,
        address: Global<'k>,
        lane: U32<'k>,
        mask: Pred<'k>,
    ) -> Self {
        let load = |plane, run: Run| {
            let own = address.item(Load::of_lane(lane, plane, run).lane_offset, 1).plus(run.offset);
            own.load_run(DType::I32, run.words as usize, Cache::Default, mask).widen()
        };
        let planes = planes(&record).map(|plane| {
            plane.runs().flat_map(|run| load(plane, run)).flat_map(Number::words).collect()
        });
        Self { k, record, planes }
    }

    /// With whatever more the first `depth` weights of each row need, from a record in shared memory.
    pub(crate) fn read_up_to(mut self, depth: u32, record: Shared<'k>) -> Self {
        let whole = self.record.depth;
        for ((plane, depth), words) in
            planes(&self.record).into_iter().zip([depth, depth, whole]).zip(&mut self.planes)
        {
            let needed = (plane.words * depth).div_ceil(whole);
            let mut first = 0;
            for run in plane.runs() {
                if (words.len() as u32..needed).contains(&first) {
                    let Load { lane_offset, .. } = Load::new(self.k, plane, run);
                    words.extend(record.plus(lane_offset).plus(run.offset).load_words(run.words));
                }
                first += run.words;
            }
        }
        self
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = U32<'k>> {
        self.planes.iter().flatten().copied()
    }

    /// As many other words, in the order of [`Self::iter`].
    pub(crate) fn replaced(&self, words: &mut impl Iterator<Item = U32<'k>>) -> Self {
        Self {
            planes: self.planes.each_ref().map(|plane| words.take(plane.len()).collect()),
            ..*self
        }
    }

    /// The weights at `depths` along k, rounded to `dtype`, as the A operands of `mma`: for each 8 of k,
    /// a register for the band's upper rows and one for its lower.
    pub(crate) fn widen(&self, dtype: DType, depths: Range<u32>) -> Vec<Number<'k>> {
        let [low, high, scales] = &self.planes;
        let span = scales::span(&self.record);
        let depths: Vec<_> = depths.step_by(8).collect();
        let mut registers = Vec::new();
        for run in depths.chunk_by(|a, b| a / span == b / span) {
            let scales = Scales::of_rows(self.k, &self.record, dtype, scales, run[0]);
            for depth in run {
                for (pair, scales) in (depth / 4..).zip(&scales) {
                    let value = codes::widen(
                        self.k,
                        self.record.encoding.code,
                        [low, high],
                        pair,
                        scales.wanted,
                    );
                    registers.push(scales.apply(value).bits.into());
                }
            }
        }
        registers
    }
}

fn planes(record: &Record) -> [Plane; 3] {
    [record.low, record.high, record.scales]
}

/// The registers that widening this many bands at once takes, from shared memory: each band's words and
/// scales, and the weights in work. The allowances come from what ptxas uses, and a test sweeps them.
pub(crate) fn registers(record: &Record, bands: u32) -> u32 {
    let words = record.low.words.min(4) + record.high.words + record.scales.words;
    bands * (words + 6) + 8
}
