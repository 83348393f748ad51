//! Adding up a tile whose K steps several blocks have shared.
//!
//! Each warp leaves its sums in the workspace and counts itself in. The warp that finds itself last
//! reads back all pieces in the order of K, its own too, and goes on to the epilogue. So the result
//! does not depend on who is last, and no block waits for another, resident or not.

use tilebake_dispatch::internal::COUNTER_BYTES;

use super::accumulator::{SUM_BYTES, SumType};
use super::matrix::Point;
use super::operands::argument;
use super::scheduler::{Job, Scheduler};
use crate::ptx::{Cache, F32, Global, Pred, U32, Var, WARP_SIZE};

/// The sums that a lane asks for before it waits for the first. Small tiles take several pieces.
const SUMS_IN_FLIGHT: usize = 16;
const MOST_PIECES_IN_FLIGHT: usize = 8;

/// Runs `finish` once for each tile and warp, with the whole of its sums in `sums`.
///
/// `warp` is this one's number among the `warps` that hold the tile, and `corner` the first element
/// of D that it holds. If that lies outside D, the warp has nothing to do.
pub(super) fn combine<'k>(
    job: &Job<'k>,
    (warp, warps): (U32<'k>, u32),
    corner: Point<'k>,
    sums: &[Var<'k, f32>],
    finish: impl FnOnce(),
) {
    let (k, design) = (job.gemm.k, job.gemm.design);
    if !design.schedule.splits {
        return finish();
    }
    let inside = job.gemm.m().covers(corner.row) & job.gemm.n().covers(corner.column);
    let is_complete = k.var(inside);
    k.when(job.is_piece & inside, || {
        let (scheduler, tile) = (Scheduler::new(k, design), job.shared_tile);
        let span: U32 = argument!(k, partition.span);
        let [first, last] =
            [tile * span, tile * span + (span - 1)].map(|step| scheduler.sharer_of(step));

        // A lane's sums lie between those of the other lanes, so that each access coalesces.
        let workspace = Global::new(argument!(k, workspace));
        let (place, places) =
            (scheduler.rank() * warps + warp, design.schedule.cluster_size() * warps);
        let run = if sums.len().is_multiple_of(4) { 4 } else { 1 };
        let warp_bytes = sums.len() as u32 * WARP_SIZE * SUM_BYTES;
        let lane = workspace
            .plus(COUNTER_BYTES)
            .strided(place * warp_bytes + k.lane_id() * (run * SUM_BYTES), 1);
        let slot =
            |sharer: U32<'k>| Slot { lane: lane.strided(tile + sharer, places * warp_bytes), run };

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
                        SumType::of(design.signature.output).add_to(sum, addend);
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
    /// The sums in one access.
    run: u32,
}

impl<'k> Slot<'k> {
    fn accesses(&self, sums: usize) -> impl Iterator<Item = (usize, Global<'k>)> {
        let firsts = (0..sums).step_by(self.run as usize);
        firsts.map(|first| (first, self.lane.plus(first as u32 * WARP_SIZE * SUM_BYTES)))
    }

    fn store(&self, mask: Pred<'k>, sums: &[Var<'k, f32>]) {
        for (first, address) in self.accesses(sums.len()) {
            match self.run {
                4 => address.store_if(mask, [0, 1, 2, 3].map(|next| sums[first + next].peek())),
                _ => address.store_if(mask, [sums[first].peek()]),
            }
        }
    }

    fn load(&self, mask: Pred<'k>, sums: usize) -> Vec<F32<'k>> {
        let load = |(_, address): (usize, Global<'k>)| match self.run {
            4 => address.load_through::<f32, 4>(Cache::L2Only, mask).to_vec(),
            _ => address.load_through::<f32, 1>(Cache::L2Only, mask).to_vec(),
        };
        self.accesses(sums).flat_map(load).collect()
    }
}
