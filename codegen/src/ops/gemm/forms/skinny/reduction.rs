//! From the sums of the warps that have shared K to D.

use super::resources::{WARPS, is_swapped};
use crate::ops::gemm::output::Output;
use crate::ops::gemm::scheduler::{Job, pieces};
use crate::ptx::{Sum, WARP_SIZE};
use crate::tiles::{Accumulator, MMA_M, MMA_N, Point};

/// One for each of a lane's four sums in a 16x8 block.
const FINISHING_WARPS: u32 = 4;

/// Adds up the warps' sums in the order of the warps, and writes D.
///
/// Each register of each warp has a row of its own in shared memory. Warp w, of the first four,
/// then takes register w of every block.
pub(super) fn finish<'k>(job: &Job<'k>, sums: &[Accumulator<'k>]) {
    let k = job.gemm.k;
    let (registers, dtype) =
        (Accumulator::registers(sums), job.gemm.config.signature.dtype.sum_type());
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
            for (block, Point { row, column }) in places(job, &sums[0]).enumerate() {
                let products = totals.chunks(totals.len() / sums.len());
                output.store(&[row], (column, 1), |_| {
                    products.clone().map(|totals| vec![totals[block].peek()]).collect()
                });
            }
        });
    });
}

/// Where in D a finishing lane's totals belong.
fn places<'k>(job: &Job<'k>, sums: &Accumulator<'k>) -> impl Iterator<Item = Point<'k>> {
    let k = job.gemm.k;
    let first = sums.arrangement.first().plus(k.warp_id() / 2 * 8, k.warp_id() % 2);
    let across = sums.columns / MMA_N;
    (0..sums.bands() * across).map(move |block| {
        let Point { row, column } = first.plus(block / across * MMA_M, block % across * MMA_N);
        if is_swapped(job.gemm.config.signature, job.gemm.config.schedule.tile) {
            job.corner.plus(column, row)
        } else {
            job.corner.plus(row, column)
        }
    })
}
