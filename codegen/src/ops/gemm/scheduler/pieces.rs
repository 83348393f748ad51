//! Adding up a tile whose K steps several blocks have shared.
//!
//! Each warp leaves its sums in the workspace and counts itself in. The warp that finds itself last
//! reads back all pieces in the order of K, its own too, and goes on to the epilogue. So the result
//! does not depend on who is last, and no block waits for another, resident or not.

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::{COUNTER_BYTES, MOST_PIECES_IN_FLIGHT, SUMS_IN_FLIGHT};

use super::{Job, Scheduler};
use crate::ops::gemm::operands::argument;
use crate::ptx::{Cache, Global, Number, Pred, Sum, U32, WARP_SIZE};
use crate::tiles::{CHUNK_BYTES, Point};

/// Runs `finish` once for each tile and warp, with the whole of its sums in `sums`.
///
/// `warp` is this one's number among the `warps` that hold the tile, and `corner` the first element
/// of D that it holds. If that lies outside D, the warp has nothing to do.
pub(in crate::ops::gemm) fn combine<'k>(
    job: &Job<'k>,
    (warp, warps): (U32<'k>, u32),
    corner: Point<'k>,
    sums: &[Sum<'k>],
    finish: impl FnOnce(),
) {
    let (k, config) = (job.gemm.k, job.gemm.config);
    if !config.schedule.splits {
        return finish();
    }
    let inside = job.gemm.m().covers(corner.row) & job.gemm.n().covers(corner.column);
    let is_complete = k.var(inside);
    k.when(job.is_piece & inside, || {
        let (scheduler, tile) = (Scheduler::new(k, config), job.shared_tile);
        let span: U32 = argument!(k, partition.span);
        let [first, last] =
            [tile * span, tile * span + (span - 1)].map(|step| scheduler.sharer_of(step));

        // A lane's sums lie between those of the other lanes, so that each access coalesces.
        let workspace = Global::new(argument!(k, workspace));
        let (place, places) =
            (scheduler.rank() * warps + warp, config.schedule.cluster_size() * warps);
        let dtype = config.signature.dtype.sum_type();
        let (sum_bytes, per_chunk) = (dtype.bytes() as u32, CHUNK_BYTES as usize / dtype.bytes());
        let run = if sums.len().is_multiple_of(per_chunk) { per_chunk } else { 1 };
        let warp_bytes = sums.len() as u32 * WARP_SIZE * sum_bytes;
        let lane = workspace
            .plus(COUNTER_BYTES)
            .strided(place * warp_bytes + k.lane_id() * (run as u32 * sum_bytes), 1);
        let slot = |sharer: U32<'k>| Slot {
            lane: lane.strided(tile + sharer, places * warp_bytes),
            dtype,
            run,
        };

        slot(scheduler.sharer()).store(k.constant(true), sums);
        // One lane's release and acquire serve the warp, with a barrier on each side.
        k.sync_warp();
        let counter = workspace.strided(tile * places + place, size_of::<u32>() as u32);
        let earlier = counter.count_if(k.lane_id().eq(0), last - first);
        k.sync_warp();
        is_complete.set(earlier.broadcast().eq(last - first));

        k.when(is_complete.get(), || {
            let batch = (SUMS_IN_FLIGHT / sums.len()).clamp(1, MOST_PIECES_IN_FLIGHT) as u32;
            sums.iter().for_each(|sum| sum.set(0.0));
            k.for_range(first..last + 1, batch, |sharer| {
                let load = |next: u32| {
                    let exists =
                        if next == 0 { k.constant(true) } else { (sharer + next).le(last) };
                    slot(sharer + next).load(exists, sums.len())
                };
                for piece in (0..batch).map(load).collect::<Vec<_>>() {
                    for (&sum, addend) in sums.iter().zip(piece) {
                        sum.add(addend);
                    }
                }
            });
        });
    });
    k.when(is_complete.get(), finish);
}

/// One lane's view of one piece in the workspace.
struct Slot<'k> {
    lane: Global<'k>,
    dtype: DType,
    /// The sums in one access.
    run: usize,
}

impl<'k> Slot<'k> {
    fn address(&self, access: usize) -> Global<'k> {
        self.lane.plus((access * self.run * self.dtype.bytes()) as u32 * WARP_SIZE)
    }

    fn store(&self, mask: Pred<'k>, sums: &[Sum<'k>]) {
        let sums: Vec<_> = sums.iter().map(|sum| sum.peek()).collect();
        for (access, run) in sums.chunks(self.run).enumerate() {
            self.address(access).store_run(self.dtype, mask, run);
        }
    }

    fn load(&self, mask: Pred<'k>, sums: usize) -> Vec<Number<'k>> {
        let load = |access| {
            self.address(access).load_run(self.dtype, self.run, Cache::L2Only, mask).widen()
        };
        (0..sums / self.run).flat_map(load).collect()
    }
}
