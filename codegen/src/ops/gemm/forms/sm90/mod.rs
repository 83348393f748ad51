//! Hopper's forms: persistent blocks, in which a producer warpgroup fills a ring of stages by TMA
//! and consumer warpgroups multiply them with `wgmma`.
//!
//! Every kernel takes any shape, pitch and alignment. An operand that TMA cannot take is loaded by
//! the producer's 128 threads into the same layout, and the consumers never know.

mod consumer;
mod gathered;
mod maps;
mod memory;
mod pipelined;
mod producer;
mod promoting;
mod resources;
mod store;
mod sums;
mod widening;

use tilebake_dispatch::internal::{GemmConfig, Schedule, Signature};

pub(in crate::ops::gemm) use self::resources::has_wgmma;

use self::memory::Memory;
use super::{Boxes, MainLoop, Misfit, Request};
use crate::ops::gemm::scheduler::dependent;
use crate::ptx::Builder;
use crate::tiles::ring::tma::Ring;
use crate::tiles::ring::turns::Turns;

/// What both roles know of their block.
#[derive(Clone, Copy)]
struct Block<'k> {
    k: &'k Builder,
    config: &'k GemmConfig,
    memory: &'k Memory,
    ring: Ring<'k>,
}

pub(super) struct Sm90;

impl MainLoop for Sm90 {
    fn fit(&self, request: Request) -> Result<Schedule, Misfit> {
        resources::fit(request)
    }

    fn write(&self, k: &Builder, config: &GemmConfig) {
        let GemmConfig { signature, schedule, .. } = config;
        let memory = &Memory::new(*signature, schedule);
        let block = Block { k, config, memory, ring: memory.ring(k, config) };
        let warp = k.uniform_warp_id();

        k.when(warp.eq(0) & k.elect_one(), || {
            maps::prefetch(block);
            block.ring.init(schedule.tile_warps());
            if schedule.form.facts().takes_turns {
                Turns::init(k, memory.turn_barriers(k));
            }
            // TMA updates the barriers from the async proxy.
            k.fence_async_proxy();
        });
        memory.clear_missing_rows(k, config);
        k.sync_warp();
        if schedule.cluster_size() > 1 {
            k.publish_barriers_to_cluster();
        } else {
            k.sync_block();
        }
        dependent::overlap_with_neighbours(k, config);

        resources::roles(*signature, schedule).split(
            k,
            warp,
            |warp| consumer::consume(block, warp),
            |warp| producer::produce(block, warp),
        );
    }

    fn tensor_maps(&self, signature: Signature) -> usize {
        maps::operands(signature).len()
    }

    fn boxes(&self, config: &GemmConfig) -> Boxes {
        maps::boxes(config)
    }
}
