//! A consumer warpgroup: from the ring through the tensor cores to D.

use super::sums::WarpSums;
use super::{Block, pipelined, promoting, store};
use crate::ops::gemm::scheduler::{Job, Scheduler};
use crate::ptx::U32;
use crate::tiles::WARPS_PER_GROUP;
use crate::tiles::ring::turns::Turns;
use crate::tiles::ring::wgmma::Consumer;

pub(super) fn consume<'k>(block: Block<'k>, warp: U32<'k>) {
    let Block { k, config, memory, .. } = block;
    let warpgroup = warp / WARPS_PER_GROUP;
    let sums = WarpSums::new(block, warp);
    let ring = Consumer::new(block.ring, config.signature.dtype, |slot| sums.first_line(slot));
    let takes_turns = config.schedule.form.facts().takes_turns;
    let turns = takes_turns.then(|| Turns::new(k, memory.turn_barriers(k), warpgroup));
    let main_loop = if config.signature.promotes() { promoting::run } else { pipelined::run };

    let compute = |job: &Job<'k>| {
        let corner = sums.corner(job);
        let multiply = || {
            turns.iter().for_each(Turns::take);
            main_loop(job, &ring, &sums, &|| turns.iter().for_each(Turns::hand_over));
        };
        k.if_else(job.gemm.multiplies(), multiply, || sums.clear());
        sums.store(job, corner);
    };
    Scheduler::new(k, config).for_each_job(|job| match &turns {
        Some(turns) => turns.alternate(|| compute(job), || ring.skip(job.step_count())),
        None => compute(job),
    });
    store::drain(k, config);
}
