//! The way from an accumulator to D that every tile and alignment can take.
//!
//! A lane holds pairs of elements from many rows, which would make poor stores. So each warp passes
//! its sums through shared memory of its own, a slab of 16 rows at a time, and reads them back in
//! row order. They travel unrounded, so that D is rounded once, after C and the epilogue.

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::Signature;

use super::{Output, widest_run};
use crate::ptx::{Builder, Number, Shared, U32, WARP_SIZE};
use crate::tiles::{
    Accumulator, BANK_ROW_BYTES, CHUNK_BYTES, MMA_M, Point, Swizzle, ThreadMap, panel_width,
};

/// Of a row's sums. For one product in f32, they make a whole 128-byte line of 16-bit output.
const WIDEST_SLAB_BYTES: u32 = 256;

fn slab_columns(signature: Signature, warp_columns: u32) -> u32 {
    panel_width(warp_columns, WIDEST_SLAB_BYTES / signature.sum_bytes())
}

/// The shared memory that one warp needs for a tile of this many columns.
pub(in crate::ops::gemm) fn bytes(signature: Signature, warp_columns: u32) -> u32 {
    MMA_M * slab_columns(signature, warp_columns) * signature.sum_bytes()
}

/// Writes a warp's tile, whose corner in D is `corner`.
///
/// `memory` is the warp's own [`bytes`], which nothing else may be using.
pub(in crate::ops::gemm) fn store<'k>(
    output: &Output<'k>,
    corner: Point<'k>,
    products: &[Accumulator<'k>],
    memory: Shared<'k>,
) {
    let sums = &products[0];
    let slab = Slab::new(output, memory, sums.columns, sums.arrangement.run());
    let across = sums.columns / slab.columns;
    let locate = |index: U32<'k>| {
        let (band, nth) = index.div_rem(across);
        (
            move |row| corner.row + sums.arrangement.row(band, row),
            corner.column + nth * slab.columns,
        )
    };
    let fill = |index| slab.fill(products, index / across, index % across);
    pass_through(output, slab, (sums.bands() * across, corner.column + sums.columns), locate, fill);
}

/// The same for sums whose bands are 16 columns of D each, and whose columns are its rows.
pub(in crate::ops::gemm) fn store_transposed<'k>(
    output: &Output<'k>,
    corner: Point<'k>,
    products: &[Accumulator<'k>],
    memory: Shared<'k>,
) {
    let sums = &products[0];
    let slab = Slab { is_transposed: true, ..Slab::new(output, memory, MMA_M, 2) };
    let (bands, band_pitch) = (sums.bands(), sums.arrangement.band_pitch);
    let locate = |index: U32<'k>| {
        let (nth, band) = index.div_rem(bands);
        (move |row| corner.row + nth * MMA_M + row, corner.column + band * band_pitch)
    };
    let fill = |index| slab.fill_transposed(products, index % bands, index / bands);
    let end = corner.column + ((bands - 1) * band_pitch + MMA_M);
    pass_through(output, slab, (bands * sums.columns / MMA_M, end), locate, fill);
}

/// Fills and writes out each of `slabs` slabs, whose columns in D all lie before `end`.
///
/// `locate` gives the row in D of each of a slab's rows, and its first column.
fn pass_through<'k, Rows: Fn(U32<'k>) -> U32<'k>>(
    output: &Output<'k>,
    slab: Slab<'k>,
    (slabs, end): (u32, U32<'k>),
    locate: impl Fn(U32<'k>) -> (Rows, U32<'k>),
    fill: impl Fn(u32),
) {
    let (gemm, k) = (output.gemm, slab.k);
    let run = widest_run(gemm.config.signature.output);
    let takes_runs = output.takes_runs(run, end);
    k.for_range(0..slabs, 1, |index| {
        let (row_of, left) = locate(index);
        // One store for each lane and pass.
        let by_runs = || {
            let map = ThreadMap::new(k, (k.lane_id(), WARP_SIZE), [MMA_M, slab.columns], run);
            k.when(map.takes_part(k.constant(0)), || {
                let passes: Vec<_> = map.passes().collect();
                let rows: Vec<_> =
                    passes.iter().map(|&below| row_of(map.start.row + below)).collect();
                output.store(&rows, (left + map.start.column, run as usize), |pass| {
                    slab.read(map.start, passes[pass], run)
                });
            });
        };
        // For any alignment. Lanes still take neighbours.
        let by_elements = || {
            k.for_range(0..MMA_M * slab.columns, WARP_SIZE, |first| {
                let (row, column) = (first + k.lane_id()).div_rem(slab.columns);
                output.store(&[row_of(row)], (left + column, 1), |_| {
                    slab.read(Point { row, column }, 0, 1)
                });
            });
        };
        k.when(gemm.m().covers(row_of(k.constant(0))) & gemm.n().covers(left), || {
            // Registers cannot be indexed, so each slab has its own stores; the rest is shared.
            for n in 0..slabs {
                k.when(index.eq(n), || fill(n));
            }
            k.sync_warp();
            k.if_else(takes_runs, by_runs, by_elements);
            k.sync_warp();
        });
    });
}

/// A warp's staging area: 16 rows of sums for each product.
#[derive(Clone, Copy)]
struct Slab<'k> {
    k: &'k Builder,
    base: Shared<'k>,
    dtype: DType,
    products: u32,
    columns: u32,
    /// The adjacent sums that a lane writes.
    lane_run: u32,
    /// Whether they lie down a column instead.
    is_transposed: bool,
}

impl<'k> Slab<'k> {
    fn new(output: &Output<'k>, base: Shared<'k>, warp_columns: u32, lane_run: u32) -> Self {
        let (k, signature) = (output.gemm.k, output.gemm.config.signature);
        let (dtype, products) = (signature.dtype.sum_type(), signature.products());
        Self {
            k,
            base,
            dtype,
            products,
            columns: slab_columns(signature, warp_columns),
            lane_run,
            is_transposed: false,
        }
    }

    fn sum_bytes(self) -> u32 {
        self.dtype.bytes() as u32
    }

    #[track_caller]
    fn offset(self, point: Point<'k>) -> U32<'k> {
        let (row_bytes, span_bytes) =
            (self.columns * self.sum_bytes(), 4 * self.lane_run * self.sum_bytes());
        // Four lanes write a span of each row: rows that share banks take turns.
        // Transposed, eight lanes write a span of every other row, and all four rows share banks.
        let turns = if self.is_transposed { 4 } else { row_bytes.min(BANK_ROW_BYTES) / span_bytes };
        let writes = Swizzle {
            bits: turns.ilog2(),
            from: row_bytes.max(BANK_ROW_BYTES).ilog2(),
            to: span_bytes.ilog2(),
        };
        // For narrow output, a quarter warp reads every other chunk of 256 bytes: in the second
        // 128 they swap with their neighbours.
        let reads = Swizzle { bits: 1, from: BANK_ROW_BYTES.ilog2(), to: CHUNK_BYTES.ilog2() };
        reads.apply(writes.apply(point.row * row_bytes + point.column * self.sum_bytes()))
    }

    /// The address of `point.plus(rows, columns)` in one product, where neither sum carries.
    ///
    /// Such a sum is an XOR, which passes through a swizzle. So the constant part is swizzled now,
    /// and what it has above the banks goes into the instruction's offset.
    #[track_caller]
    fn address(self, product: u32, point: Point<'k>, [rows, columns]: [u32; 2]) -> Shared<'k> {
        let [row, column] = [product * MMA_M + rows, columns].map(|apart| self.k.constant(apart));
        let apart = self.offset(Point { row, column });
        let banks = apart % BANK_ROW_BYTES;
        self.base.plus(self.offset(point) ^ banks).plus(apart - banks)
    }

    /// Takes a band's sums for its slab number `nth`.
    fn fill(self, products: &[Accumulator<'k>], band: u32, nth: u32) {
        for (product, sums) in (0..).zip(products) {
            let lane =
                Point { row: sums.arrangement.lane.row, column: sums.arrangement.first().column };
            for first in (0..self.columns / 4).step_by(self.lane_run as usize) {
                for half in 0..2 {
                    let sum = |next| {
                        sums.at(
                            (2 * band + half) as usize,
                            (nth * self.columns / 4 + first + next) as usize,
                        )
                    };
                    let run: Vec<_> = (0..self.lane_run).map(|next| sum(next).peek()).collect();
                    self.address(product, lane, [8 * half, 4 * first]).store_run(&run);
                }
            }
        }
    }

    /// Takes the sums of a band's 16 lines as its columns, from the band's column `16 * nth` on.
    fn fill_transposed(self, products: &[Accumulator<'k>], band: u32, nth: u32) {
        for (product, sums) in (0..).zip(products) {
            let first = sums.arrangement.first();
            let lane = Point { row: first.column, column: first.row };
            for (index, below) in sums.lane_columns().take(4).enumerate() {
                for half in 0..2 {
                    let sum = sums.at((2 * band + half) as usize, 4 * nth as usize + index);
                    self.address(product, lane, [below, 8 * half]).store_run(&[sum.peek()]);
                }
            }
        }
    }

    /// Each product's `count` sums from `point.plus(below, 0)` on.
    fn read(self, point: Point<'k>, below: u32, count: u32) -> Vec<Vec<Number<'k>>> {
        let at_once = count.min(CHUNK_BYTES / self.sum_bytes()) as usize;
        let run = |product| {
            let addresses = (0..count)
                .step_by(at_once)
                .map(|right| self.address(product, point, [below, right]));
            addresses.flat_map(|address| address.load_run(self.dtype, at_once)).collect()
        };
        (0..self.products).map(run).collect()
    }
}
