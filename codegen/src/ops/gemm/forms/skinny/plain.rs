//! The loop for factors of one type: every lane loads 16 bytes at a time straight into the operands of
//! an `mma`.

use tilebake_dispatch::{DType, Operand};

use super::factor::{Chunk, Factor};
use super::resources::{WARPS, is_swapped, least_depth};
use crate::ops::gemm::operands::weights;
use crate::ops::gemm::scheduler::Job;
use crate::ptx::{Builder, Number, U32, mma_band};
use crate::tiles::{Accumulator, MMA_N};

/// The most loads that a declared K is unrolled into.
const MOST_UNROLLED_LOADS: u32 = 192;

pub(super) fn run<'k>(job: &Job<'k>, sums: &[Accumulator<'k>]) {
    let (k, product) = (job.gemm.k, Product::new(job, sums));
    let aligned =
        product.factors.iter().fold(k.constant(true), |all, factor| all & factor.is_aligned());
    k.if_else(aligned & job.gemm.multiplies(), || product.aligned(), || product.gather());
}

/// One warp's part of a job.
struct Product<'a, 'k> {
    k: &'k Builder,
    job: &'a Job<'k>,
    /// A, and then each B.
    factors: Vec<Factor<'k>>,
    is_swapped: bool,
    sums: &'a [Accumulator<'k>],
    /// The chunks that a lane loads from each of its lines in a step.
    chunks: u32,
    /// Along K, from one of those to the next: the four lanes that share a line take neighbours.
    chunk_pitch: u32,
    /// Where this lane's first chunk lies in each step.
    lane_depth: U32<'k>,
}

impl<'a, 'k> Product<'a, 'k> {
    fn new(job: &'a Job<'k>, sums: &'a [Accumulator<'k>]) -> Self {
        let (k, config) = (job.gemm.k, job.gemm.config);
        let tile = config.schedule.tile;
        let is_swapped = is_swapped(config.signature, tile);
        let a = Factor::new(job.gemm, Operand::A, (job.corner.row, tile.m), !is_swapped);
        let b = |&operand| Factor::new(job.gemm, operand, (job.corner.column, tile.n), is_swapped);
        sums.iter().for_each(Accumulator::clear);
        let chunk_pitch = least_depth(config.signature) / WARPS;
        Self {
            k,
            job,
            factors: [a].into_iter().chain(weights(config.signature).iter().map(b)).collect(),
            is_swapped,
            sums,
            chunks: tile.k / least_depth(config.signature),
            chunk_pitch,
            lane_depth: k.warp_id() * (tile.k / WARPS) + k.lane_id() % 4 * (chunk_pitch / 4),
        }
    }

    /// All steps, with aligned factors.
    fn aligned(&self) {
        let Self { k, job, chunks, lane_depth, .. } = *self;
        let (schedule, depth) = (&job.gemm.config.schedule, job.gemm.config.schedule.tile.k);
        let lines: u32 = self.factors.iter().map(|factor| factor.lines).sum();
        let most_steps = MOST_UNROLLED_LOADS / (chunks * lines / 8);
        match job.gemm.depth().len.known() {
            // Without a loop, ptxas starts as many later loads as it has registers for. If the narrow
            // factor has more lines than this, it spends them on that one too, and sometimes spills.
            Some(len)
                if !schedule.splits
                    && self.sums[0].columns == MMA_N
                    && len.div_ceil(depth) <= most_steps =>
            {
                for first in (0..len).step_by(depth as usize) {
                    self.step(lane_depth, first, first + depth <= len);
                }
            }
            _ => k.for_range(job.steps.clone(), 1, |step| {
                self.step(lane_depth + step * depth, 0, false)
            }),
        }
    }

    /// The step at `start + first` along K. Its loads all go out before its first multiply.
    fn step(&self, start: U32<'k>, first: u32, is_whole: bool) {
        let Self { k, job, chunks, chunk_pitch, .. } = *self;
        let load = |chunk| {
            let offset = first + chunk * chunk_pitch;
            let mask =
                if is_whole { k.constant(true) } else { job.gemm.depth().covers(start + offset) };
            self.factors.iter().map(|factor| factor.load(start, offset, mask)).collect::<Vec<_>>()
        };
        for factors in (0..chunks).map(load).collect::<Vec<_>>() {
            self.multiply(&factors);
        }
    }

    /// The same sums in the same order, with factors of any alignment.
    fn gather(&self) {
        let Self { k, job, chunks, chunk_pitch, lane_depth, .. } = *self;
        k.for_range(job.steps.start * chunks..job.steps.end * chunks, 1, |index| {
            let (step, chunk) = index.div_rem(chunks);
            let start = lane_depth + step * job.gemm.config.schedule.tile.k + chunk * chunk_pitch;
            self.multiply(
                &self.factors.iter().map(|factor| factor.gather(start)).collect::<Vec<_>>(),
            );
        });
    }

    /// Takes one chunk for every eight lines of each factor.
    ///
    /// `mma` expects a lane to hold other elements along K than it has loaded. That is of no account,
    /// since both factors are out of order in the same way.
    fn multiply(&self, factors: &[Vec<Chunk<'k>>]) {
        let dtype = self.job.gemm.config.signature.dtype;
        // fp8 is exact in f16, and then sums in true f32.
        let multiplied = if dtype.is_fp8() { DType::F16 } else { dtype };
        let per_mma = if dtype.bytes() == 8 { 1 } else { 2 };
        let registers = |chunk: &Chunk<'k>| -> Vec<Number<'k>> {
            if dtype.is_fp8() {
                chunk.iter().flat_map(|word| word.fp8_to_f16(dtype)).map(Number::from).collect()
            } else if dtype.bytes() == 8 {
                chunk.chunks(2).map(|words| self.k.join(dtype, words)).collect()
            } else {
                chunk.map(Number::from).to_vec()
            }
        };
        for (b, sums) in factors[1..].iter().zip(self.sums) {
            let (wide, narrow) = if self.is_swapped { (b, &factors[0]) } else { (&factors[0], b) };
            let narrow: Vec<_> = narrow.iter().map(registers).collect();
            for (band, [upper, lower]) in (0..).zip(wide.as_chunks().0) {
                let rows = mma_band(&registers(upper), &registers(lower));
                for (nth, a) in rows.chunks(2 * per_mma).enumerate() {
                    for (block, line) in (0..).zip(&narrow) {
                        self.k.mma(
                            multiplied,
                            sums.block(band, block),
                            a,
                            &line[nth * per_mma..][..per_mma],
                        );
                    }
                }
            }
        }
    }
}
