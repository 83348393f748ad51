//! The skinny form, for products with few rows or few columns. Its job is to read one factor at
//! the speed of DRAM, from the first cycle.
//!
//! A block takes a few lines of that factor, and its warps share their K. There is no ring and no
//! barrier in the loop: every lane loads 16 bytes at a time straight into the operands of an `mma`.
//! At the end the warps add their sums through shared memory.
//!
//! The factor with many lines goes on the instruction's side of 16 and the other on its side of 8,
//! so for few rows of D the operands are swapped. With one row this is a GEMV, and cheaper than one
//! made of FMAs, which would have to unpack every element.

mod factor;
mod resources;

use tilebake_dispatch::internal::{GemmConfig, Schedule};
use tilebake_dispatch::{DType, Operand};

pub(in crate::ops::gemm) use self::resources::STEP_BYTES;

use self::factor::{Chunk, Factor};
use self::resources::{WARPS, is_swapped, step_depth};
use super::{MainLoop, Misfit, Request};
use crate::ops::gemm::operands::weights;
use crate::ops::gemm::output::Output;
use crate::ops::gemm::scheduler::dependent;
use crate::ops::gemm::scheduler::pieces;
use crate::ops::gemm::scheduler::{Job, Scheduler};
use crate::ptx::{Builder, Number, Sum, U32, WARP_SIZE, mma_band};
use crate::tiles::{Accumulator, Arrangement, MMA_M, MMA_N, Point};

/// The most loads that a declared K is unrolled into.
const MOST_UNROLLED_LOADS: u32 = 192;
/// One for each of a lane's four sums in a 16x8 block.
const FINISHING_WARPS: u32 = 4;

pub(super) struct Skinny;

impl MainLoop for Skinny {
    fn fit(&self, request: Request) -> Result<Schedule, Misfit> {
        resources::fit(request)
    }

    fn write(&self, k: &Builder, config: &GemmConfig) {
        dependent::overlap_with_neighbours(k, config);
        Scheduler::new(k, config).for_each_job(|job| {
            let product = Product::new(job);
            let aligned = product
                .factors
                .iter()
                .fold(k.constant(true), |all, factor| all & factor.is_aligned());
            k.if_else(aligned & job.gemm.multiplies(), || product.aligned(), || product.gather());
            Product { job: &job.recall(), ..product }.finish();
            if config.schedule.splits {
                // The next job's sums must not land on those that are still being read.
                k.sync_block();
            }
        });
    }
}

/// One warp's part of a job. Its sums have a row for each line of the wide factor.
struct Product<'a, 'k> {
    k: &'k Builder,
    job: &'a Job<'k>,
    /// A, and then each B.
    factors: Vec<Factor<'k>>,
    is_swapped: bool,
    /// One for each product.
    sums: Vec<Accumulator<'k>>,
    /// The chunks that a lane loads from each of its lines in a step.
    chunks: u32,
    /// Along K, from one of those to the next: the four lanes that share a line take neighbours.
    chunk_pitch: u32,
    /// Where this lane's first chunk lies in each step.
    lane_depth: U32<'k>,
}

impl<'a, 'k> Product<'a, 'k> {
    fn new(job: &'a Job<'k>) -> Self {
        let (k, config) = (job.gemm.k, job.gemm.config);
        let (tile, dtype) = (config.schedule.tile, config.signature.dtype);
        let is_swapped = is_swapped(tile);
        let a = Factor::new(job.gemm, Operand::A, (job.corner.row, tile.m), !is_swapped);
        let b = |&operand| Factor::new(job.gemm, operand, (job.corner.column, tile.n), is_swapped);
        let sides = if is_swapped { [tile.n, tile.m] } else { [tile.m, tile.n] };
        let sums: Vec<_> = (0..config.signature.products())
            .map(|_| Accumulator::new(k, dtype, sides, Arrangement::of_mma(k)))
            .collect();
        sums.iter().for_each(Accumulator::clear);
        let chunk_pitch = step_depth(dtype) / WARPS;
        Self {
            k,
            job,
            factors: [a].into_iter().chain(weights(config.signature).iter().map(b)).collect(),
            is_swapped,
            sums,
            chunks: tile.k / step_depth(dtype),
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
        for (b, sums) in factors[1..].iter().zip(&self.sums) {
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

    /// Adds up the warps' sums in the order of the warps, and writes D.
    ///
    /// Each register of each warp has a row of its own in shared memory. Warp w, of the first four,
    /// then takes register w of every block.
    fn finish(&self) {
        let Self { k, job, .. } = *self;
        let (registers, dtype) =
            (Accumulator::registers(&self.sums), job.gemm.config.signature.dtype.sum_type());
        let row_bytes = WARP_SIZE * dtype.bytes() as u32;
        let warp_bytes = registers.len() as u32 * row_bytes;
        let lane = k.shared_memory().plus(k.lane_id() * dtype.bytes() as u32);
        for (row, sum) in (0..).zip(&registers) {
            lane.plus(k.warp_id() * warp_bytes).plus(row * row_bytes).store_run(&[sum.peek()]);
        }
        k.sync_block();

        k.when(k.warp_id().lt(FINISHING_WARPS), || {
            let own = lane.plus(k.warp_id() * row_bytes);
            let total = |block: u32| {
                let part = |warp: u32| {
                    own.plus(warp * warp_bytes + block * 4 * row_bytes).load_run(dtype, 1)[0]
                };
                Sum::new((1..WARPS).fold(part(0), |sum, warp| sum + part(warp)))
            };
            let totals: Vec<_> = (0..registers.len() as u32 / 4).map(total).collect();
            pieces::combine(job, (k.warp_id(), FINISHING_WARPS), job.corner, &totals, || {
                let output = Output::new(job.gemm);
                for (block, Point { row, column }) in self.places().enumerate() {
                    let products = totals.chunks(totals.len() / self.sums.len());
                    output.store(&[row], (column, 1), |_| {
                        products.clone().map(|totals| vec![totals[block].peek()]).collect()
                    });
                }
            });
        });
    }

    /// Where in D a finishing lane's totals belong.
    fn places(&self) -> impl Iterator<Item = Point<'k>> {
        let (k, job, sums) = (self.k, self.job, &self.sums[0]);
        let first = sums.arrangement.first().plus(k.warp_id() / 2 * 8, k.warp_id() % 2);
        let across = sums.columns / MMA_N;
        (0..sums.bands() * across).map(move |block| {
            let Point { row, column } = first.plus(block / across * MMA_M, block % across * MMA_N);
            if self.is_swapped {
                job.corner.plus(column, row)
            } else {
                job.corner.plus(row, column)
            }
        })
    }
}
