//! From sums to D.
//!
//! A lane holds pairs of elements from many rows, which would make poor stores. So each warp passes
//! its sums through shared memory of its own, a slab of 16 rows at a time, and reads them back in
//! row order. They travel as f32, so that D is rounded once, after C is added.

use std::array;

use tilebake_dispatch::Operand;

use super::accumulator::{Accumulator, MMA_M, MMA_N, SUM_BYTES, SumType};
use super::layout::{BANK_ROW_BYTES, CHUNK_BYTES, Sweep, Swizzle, panel_width};
use super::matrix::{Matrix, Point};
use super::operands::Operands;
use crate::ptx::{Builder, F32, Pred, Shared, U32, Var, WARP_SIZE};

const SUMS_PER_CHUNK: u32 = CHUNK_BYTES / SUM_BYTES;
/// A whole 128-byte line of 16-bit output.
const WIDEST_SLAB: u32 = 64;

/// The shared memory that one warp needs for a tile of this many columns.
pub(super) fn staging_bytes(warp_columns: u32) -> u32 {
    MMA_M * panel_width(warp_columns, WIDEST_SLAB) * SUM_BYTES
}

/// A warp's staging area: 16 rows of f32.
#[derive(Clone, Copy)]
struct Slab<'k> {
    base: Shared<'k>,
    columns: u32,
}

impl<'k> Slab<'k> {
    #[track_caller]
    fn offset(self, point: Point<'k>) -> U32<'k> {
        let row_bytes = self.columns * SUM_BYTES;
        // Half a warp writes 32 bytes in each of four rows: rows that share banks take turns.
        let writes = Swizzle {
            bits: (row_bytes.min(BANK_ROW_BYTES) / 32).ilog2(),
            from: row_bytes.max(BANK_ROW_BYTES).ilog2(),
            to: 5,
        };
        // For 16-bit output, a quarter warp reads every other chunk of 256 bytes: in the second
        // 128 they swap with their neighbours.
        let reads = Swizzle { bits: 1, from: BANK_ROW_BYTES.ilog2(), to: CHUNK_BYTES.ilog2() };
        reads.apply(writes.apply(point.row * row_bytes + point.column * SUM_BYTES))
    }

    /// The address of `point.plus(rows, columns)`, where neither sum carries.
    ///
    /// Such a sum is an XOR, which passes through a swizzle. So the constant part is swizzled now,
    /// and what it has above the banks goes into the instruction's offset.
    #[track_caller]
    fn address(self, k: &'k Builder, point: Point<'k>, [rows, columns]: [u32; 2]) -> Shared<'k> {
        let apart = self.offset(Point { row: k.constant(rows), column: k.constant(columns) });
        let banks = apart % BANK_ROW_BYTES;
        self.base.plus(self.offset(point) ^ banks).plus(apart - banks)
    }
}

/// D = alpha * sums + beta * C, for one product.
#[derive(Clone, Copy)]
pub(super) struct Output<'k> {
    k: &'k Builder,
    c: Matrix<'k>,
    pub(super) d: Matrix<'k>,
    pub(super) alpha: F32<'k>,
    beta: F32<'k>,
    /// With beta = 0, C is never read: it may hold NaN, or not exist.
    reads_c: Pred<'k>,
    sum_type: SumType,
}

impl<'k> Output<'k> {
    pub(super) fn new(gemm: Operands<'k>) -> Self {
        let (c, d, beta) = (gemm.matrix(Operand::C), gemm.matrix(Operand::D), gemm.beta());
        // An i32 that looks like a float's zero is 0, or else i32::MIN, which selection refuses.
        let reads_c = !beta.is_zero();
        Self { k: gemm.k, c, d, alpha: gemm.alpha(), beta, reads_c, sum_type: SumType::of(d.dtype) }
    }

    /// Writes one element, at any alignment, if it lies inside D.
    pub(super) fn store_element(self, point: Point<'k>, sum: F32<'k>) {
        let Self { k, c, d, alpha, beta, reads_c, sum_type } = self;
        let (mask, value) = (d.contains(point), k.var(sum_type.product(sum, alpha)));
        k.when(reads_c, || {
            let addend = match c.element_bytes() {
                SUM_BYTES => c.at(point).load_if::<f32, 1>(mask)[0],
                _ => c.at(point).load_if::<u16, 1>(mask)[0].widen(c.dtype),
            };
            sum_type.add_product_to(value, addend, beta);
        });
        match d.element_bytes() {
            SUM_BYTES => d.at(point).store_if(mask, [value.peek()]),
            _ => d.at(point).store_if(mask, [value.peek().narrow(d.dtype)]),
        }
    }
}

pub(super) struct Epilogue<'a, 'k> {
    k: &'k Builder,
    output: Output<'k>,
    sums: &'a Accumulator<'k>,
    slab: Slab<'k>,
}

impl<'a, 'k> Epilogue<'a, 'k> {
    /// `staging` is the warp's own [`staging_bytes`], which nothing else may be using.
    pub(super) fn new(output: Output<'k>, sums: &'a Accumulator<'k>, staging: Shared<'k>) -> Self {
        let slab = Slab { base: staging, columns: panel_width(sums.columns, WIDEST_SLAB) };
        Self { k: output.k, output, sums, slab }
    }

    /// Writes the warp's tile, whose corner in D is `corner`.
    pub(super) fn store(&self, corner: Point<'k>) {
        let Self { k, output: Output { c, d, reads_c, .. }, sums, slab } = *self;
        let across = sums.columns / slab.columns;
        let slabs = sums.bands() * across;
        let aligned = d.is_aligned(CHUNK_BYTES) & (c.is_aligned(CHUNK_BYTES) | !reads_c);
        let chunked = aligned & d.columns.has_whole_runs(self.run(), corner.column + sums.columns);

        k.for_range(0..slabs, 1, |index| {
            let (band, nth) = index.div_rem(across);
            let corner = corner.plus(band * sums.band_pitch, nth * slab.columns);
            k.when(d.contains(corner), || {
                // Registers cannot be indexed, so each slab has its own stores; the rest is shared.
                for n in 0..slabs {
                    k.when(index.eq(n), || self.stage(n / across, n % across * slab.columns));
                }
                k.sync_warp();
                k.if_else(chunked, || self.store_chunks(corner), || self.store_elements(corner));
                k.sync_warp();
            });
        });
    }

    /// The elements of D in one 16-byte store.
    fn run(&self) -> u32 {
        CHUNK_BYTES / self.output.d.element_bytes()
    }

    /// Fills the slab with a band's sums from column `left` on.
    fn stage(&self, band: u32, left: u32) {
        let lane = Accumulator::lane_position(self.k);
        for column in (0..self.slab.columns).step_by(MMA_N as usize) {
            let [s0, s1, s2, s3] = self.sums.block(band, left + column).map(Var::peek);
            self.slab.address(self.k, lane, [0, column]).store([s0, s1]);
            self.slab.address(self.k, lane, [8, column]).store([s2, s3]);
        }
    }

    /// Empties the slab with one 16-byte store for each lane and pass.
    fn store_chunks(&self, corner: Point<'k>) {
        let Self { k, output: Output { c, d, alpha, beta, reads_c, sum_type, .. }, slab, .. } =
            *self;
        let sweep = Sweep::new(k, (k.lane_id(), WARP_SIZE), [MMA_M, slab.columns], self.run());
        let first = corner.plus(sweep.start.row, sweep.start.column);
        let points: Vec<_> = sweep.passes().map(|row| first.plus(row, 0)).collect();
        let masks: Vec<_> = points.iter().map(|&point| d.contains(point)).collect();

        k.when(sweep.takes_part(k.constant(0)), || {
            let read = |row| -> Vec<_> {
                let columns = (0..self.run()).step_by(SUMS_PER_CHUNK as usize);
                let chunks = columns.map(|column| slab.address(k, sweep.start, [row, column]));
                chunks
                    .flat_map(Shared::load::<f32, 4>)
                    .map(|sum| k.var(sum_type.product(sum, alpha)))
                    .collect()
            };
            let runs: Vec<_> = sweep.passes().map(read).collect();

            k.when(reads_c, || {
                // All loads go out before the first is needed.
                let load = |(&point, &mask)| -> [U32; 4] { c.at(point).load_if(mask) };
                let addends: Vec<_> = points.iter().zip(&masks).map(load).collect();
                for (run, words) in runs.iter().zip(addends) {
                    let addends = words.into_iter().flat_map(|word| k.unpack(c.dtype, word));
                    for (&value, addend) in run.iter().zip(addends) {
                        sum_type.add_product_to(value, addend, beta);
                    }
                }
            });

            for ((run, point), mask) in runs.iter().zip(points).zip(masks) {
                let values: Vec<_> = run.iter().map(|value| value.peek()).collect();
                let per_word = values.len() / 4;
                let word = |index| k.pack(d.dtype, &values[index * per_word..][..per_word]);
                d.at(point).store_if(mask, array::from_fn::<_, 4, _>(word));
            }
        });
    }

    /// Empties the slab an element at a time, for any alignment. Lanes still take neighbours.
    fn store_elements(&self, corner: Point<'k>) {
        let Self { k, output, slab, .. } = *self;
        k.for_range(0..MMA_M * slab.columns, WARP_SIZE, |first| {
            let (row, column) = (first + k.lane_id()).div_rem(slab.columns);
            let [sum] = slab.address(k, Point { row, column }, [0, 0]).load();
            output.store_element(corner.plus(row, column), sum);
        });
    }
}
