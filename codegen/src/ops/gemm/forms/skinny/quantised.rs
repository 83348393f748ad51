//! The loop for quantised weights. A warp takes a few neighbouring records of each band in a step.
//!
//! Widening takes about as long as loading, so the two must overlap: as soon as a record has been
//! multiplied, its registers start to load the one that lies a step further on. A's values travel with
//! it, since a load that hits in L1 still waits behind one that has missed.

use tilebake_dispatch::Operand;
use tilebake_dispatch::internal::{BAND_ROWS, Record};

use super::factor::cache;
use super::resources::WARPS;
use crate::ops::gemm::operands::weights;
use crate::ops::gemm::scheduler::Job;
use crate::ptx::{Builder, Cache, Global, Number, Pred, U32, Var};
use crate::tiles::quantised::{Load, PackedMatrix, Words};
use crate::tiles::{Accumulator, MMA_N, Matrix, Point, WORD_BYTES};

/// Every k is a multiple of this, so a record's blocks lie wholly inside or outside.
const BLOCK_DEPTH: u32 = 32;
/// Along k, from one of a lane's pairs of A's values to the next.
const PAIR_PITCH: u32 = 8;

pub(super) fn run<'k>(job: &Job<'k>, sums: &[Accumulator<'k>]) {
    let (k, gemm) = (job.gemm.k, job.gemm);
    let weights: Vec<_> = weights(gemm.config.signature)
        .iter()
        .filter_map(|&operand| Some((gemm.packed(operand)?, cache(gemm, operand, true))))
        .collect();
    let record = weights[0].0.record;
    let warp = Warp {
        k,
        job,
        sums,
        a: gemm.matrix(Operand::A),
        weights,
        record,
        records: gemm.config.schedule.tile.k / record.depth / WARPS,
    };
    sums.iter().for_each(Accumulator::clear);
    k.if_else(
        warp.a.is_aligned(WORD_BYTES) & gemm.multiplies(),
        || warp.pipelined(),
        || warp.gathering(),
    );
}

struct Warp<'a, 'k> {
    k: &'k Builder,
    job: &'a Job<'k>,
    sums: &'a [Accumulator<'k>],
    a: Matrix<'k>,
    weights: Vec<(PackedMatrix<'k>, Cache<'k>)>,
    record: Record,
    /// In each step.
    records: u32,
}

/// The registers that one record of each band, and A's values for it, are loaded into.
struct Buffer<'k> {
    /// For each band of each B, and each of its loads.
    bands: Vec<Vec<Vec<Var<'k, u32>>>>,
    /// For each 8 rows, and each 8 of k.
    a: Vec<Vec<Var<'k, u32>>>,
}

impl<'k> Warp<'_, 'k> {
    /// The number of this warp's first record in a step.
    fn first_record(&self, step: U32<'k>) -> U32<'k> {
        (step * WARPS + self.k.uniform_warp_id()) * self.records
    }

    /// Whether the block at `depth` in a record exists.
    fn exists(&self, record: U32<'k>, depth: u32) -> Pred<'k> {
        self.a.columns.covers(record * self.record.depth + depth)
    }

    /// The first record in each band of each B.
    fn bands(&self) -> Vec<(Global<'k>, Cache<'k>)> {
        let tops = (0..self.job.gemm.config.schedule.tile.n).step_by(BAND_ROWS as usize);
        let band = |&(packed, cache): &(PackedMatrix<'k>, _), top| {
            (packed.at(self.job.corner.column + top, self.k.constant(0)), cache)
        };
        self.weights
            .iter()
            .flat_map(|weights| tops.clone().map(move |top| band(weights, top)))
            .collect()
    }

    /// This lane's first values in a record, in each 8 rows of A. A row past the edge repeats the last.
    fn rows(&self, record: U32<'k>) -> Vec<Point<'k>> {
        let lane = self.sums[0].arrangement.first();
        let column = record * self.record.depth + lane.column;
        let tops = (0..self.sums[0].columns).step_by(MMA_N as usize);
        tops.map(|top| Point {
            row: self.a.rows.clamp(self.job.corner.row + lane.row + top),
            column,
        })
        .collect()
    }

    fn buffer(&self) -> Buffer<'k> {
        let variables = |count| (0..count).map(|_| self.k.unset_var()).collect::<Vec<_>>();
        let band =
            |_| Words::loads(self.k, &self.record).map(|load| variables(load.run.words)).collect();
        let bands = self.sums.len() as u32 * self.sums[0].bands();
        let rows = |_| variables(self.record.depth / PAIR_PITCH);
        Buffer {
            bands: (0..bands).map(band).collect(),
            a: (0..self.sums[0].columns / MMA_N).map(rows).collect(),
        }
    }

    /// Starts to load the weights of record `first + nth`.
    fn load_weights(&self, buffer: &Buffer<'k>, (first, nth): (U32<'k>, u32), mask: Pred<'k>) {
        for ((address, cache), runs) in self.bands().into_iter().zip(&buffer.bands) {
            for (Load { lane_offset, run }, words) in Words::loads(self.k, &self.record).zip(runs) {
                let address = address
                    .item(lane_offset, 1)
                    .item(first, self.record.bytes() as usize)
                    .plus(nth * self.record.bytes() + run.offset);
                address.reload(words, cache, mask);
            }
        }
    }

    /// The same with A's values from `rows`, where the record exists and `mask` holds.
    fn load(
        &self,
        buffer: &Buffer<'k>,
        rows: &[Global<'k>],
        (first, nth): (U32<'k>, u32),
        mask: Pred<'k>,
    ) {
        let start = nth * self.record.depth;
        self.load_weights(buffer, (first, nth), mask & self.exists(first, start));
        let cache = cache(self.job.gemm, Operand::A, false);
        for (row, pairs) in rows.iter().zip(&buffer.a) {
            for (depth, &pair) in (start..).step_by(PAIR_PITCH as usize).zip(pairs) {
                let exists = self.exists(first, depth / BLOCK_DEPTH * BLOCK_DEPTH);
                row.item(first, (self.record.depth * self.a.element_bytes()) as usize)
                    .plus(depth * self.a.element_bytes())
                    .reload(&[pair], cache, mask & exists);
            }
        }
    }

    fn multiply(&self, buffer: &Buffer<'k>, (first, nth): (U32<'k>, u32)) {
        let Self { k, record, .. } = *self;
        let dtype = self.a.dtype;
        let bands: Vec<_> =
            buffer.bands.iter().map(|runs| runs.iter().flatten().copied()).collect();
        // Only a record whose scales are for 32 weights, or for a whole row, can be cut short.
        let whole =
            self.job.gemm.config.signature.weights.map_or(BLOCK_DEPTH, |weights| weights.block());
        let is_whole =
            self.a.columns.len.known().map_or(whole, |len| len).is_multiple_of(record.depth);
        let part = if is_whole { record.depth } else { BLOCK_DEPTH };
        for start in (0..record.depth).step_by(part as usize) {
            k.when(self.exists(first, nth * record.depth + start), || {
                let places = self
                    .sums
                    .iter()
                    .flat_map(|sums| (0..sums.bands()).map(move |band| (sums, band)));
                let pairs = (start / PAIR_PITCH) as usize..((start + part) / PAIR_PITCH) as usize;
                let a: Vec<Vec<Number<'k>>> = buffer
                    .a
                    .iter()
                    .map(|row| row[pairs.clone()].iter().map(|pair| pair.get().into()).collect())
                    .collect();
                for ((sums, band), words) in places.zip(&bands) {
                    let words = Words::whole(k, record, words.clone().map(Var::get));
                    let weights = words.widen(dtype, start..start + part);
                    for (slice, weights) in weights.chunks(4).enumerate() {
                        for (block, a) in (0..).zip(&a) {
                            k.mma(dtype, sums.block(band, block), weights, &a[2 * slice..][..2]);
                        }
                    }
                }
            });
        }
    }

    fn pipelined(&self) {
        let Self { k, job, .. } = *self;
        let rows: Vec<_> =
            self.rows(k.constant(0)).into_iter().map(|point| self.a.at(point)).collect();
        let buffers: Vec<_> = (0..self.records).map(|nth| (nth, self.buffer())).collect();
        for (nth, buffer) in &buffers {
            self.load(buffer, &rows, (self.first_record(job.steps.start), *nth), k.constant(true));
        }
        k.for_range(job.steps.clone(), 1, |step| {
            let first = self.first_record(step);
            let next = first + WARPS * self.records;
            let goes_on = (step + 1).lt(job.steps.end);
            for (nth, buffer) in &buffers {
                self.multiply(buffer, (first, *nth));
                self.load(buffer, &rows, (next, *nth), goes_on);
            }
        });
    }

    /// The same sums in the same order, with an A of any alignment or order of columns.
    fn gathering(&self) {
        let Self { k, job, records, .. } = *self;
        let buffer = self.buffer();
        k.for_range(job.steps.start * records..job.steps.end * records, 1, |index| {
            let (step, nth) = index.div_rem(records);
            let record = self.first_record(step) + nth;
            self.load_weights(&buffer, (record, 0), self.exists(record, 0));
            for (point, pairs) in self.rows(record).into_iter().zip(&buffer.a) {
                for (depth, pair) in (0..).step_by(PAIR_PITCH as usize).zip(pairs) {
                    pair.set(self.a.gather(point.plus(0, depth), 0, 1).remove(0).join());
                }
            }
            self.multiply(&buffer, (record, 0));
        });
    }
}
