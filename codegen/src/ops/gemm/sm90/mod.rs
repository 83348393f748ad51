//! The sm90a family: persistent blocks, in which a producer warpgroup fills a ring of stages by TMA
//! and consumer warpgroups multiply them with `wgmma`.
//!
//! Every kernel takes any shape, pitch and alignment. An operand that TMA cannot take is loaded by
//! the producer's 128 threads into the same layout, and the consumers never know.

mod consumer;
mod memory;
mod producer;
mod resources;
mod ring;

mod store;

use tilebake_dispatch::Operand;
use tilebake_dispatch::internal::{
    GemmConfig, LAST_ROWS_MAP, MAPPED_OPERANDS, MatrixArgs, Signature,
};

pub(super) use self::resources::{WGMMA_M, fit};

use self::memory::Memory;
use self::resources::{Registers, consumers};
use self::ring::Barriers;
use super::dependent;
use super::operands::Operands;
use crate::ptx::{Builder, TensorMap, WARP_SIZE, WARPGROUP_SIZE};

const WARPS_PER_GROUP: u32 = WARPGROUP_SIZE / WARP_SIZE;

/// Those whose maps a kernel takes.
pub(super) fn mapped_operands(signature: Signature) -> &'static [Operand] {
    &MAPPED_OPERANDS[..3 + signature.products() as usize]
}

fn tensor_map(k: &Builder, operand: Operand) -> TensorMap<'_> {
    k.tensor_map(
        MAPPED_OPERANDS.iter().position(|&mapped| mapped == operand).expect("C has no tensor map"),
    )
}

/// The rows and columns that one TMA copy moves, for each of [`MAPPED_OPERANDS`] that has a map.
pub(super) fn boxes(config: &GemmConfig) -> [Option<[u32; 2]>; MAPPED_OPERANDS.len()] {
    let memory = Memory::new(config.signature, &config.schedule);
    std::array::from_fn(|place| match MAPPED_OPERANDS[place] {
        Operand::D => store::copy_box(config.signature, &config.schedule),
        _ if place == LAST_ROWS_MAP && !memory.parts[0].is_trimmed(config) => None,
        operand => {
            memory.parts.iter().find(|part| part.operand == operand).map(|part| part.copy_box())
        }
    })
}

pub(super) fn kernel(k: &Builder, config: &GemmConfig) {
    let schedule = &config.schedule;
    let memory = Memory::new(config.signature, schedule);
    let barriers = Barriers::new(k, config, &memory);
    let (warp, clustered) = (k.uniform_warp_id(), schedule.cluster_size() > 1);

    k.when(warp.eq(0) & k.elect_one(), || {
        let gemm = Operands::first(k, config);
        for (place, &operand) in mapped_operands(config.signature).iter().enumerate() {
            let exists = match place {
                LAST_ROWS_MAP if !memory.parts[0].is_trimmed(config) => continue,
                LAST_ROWS_MAP => !gemm.m().len.is_multiple_of(memory.parts[0].copy_box()[0]),
                _ => k.constant(true),
            };
            k.tensor_map(place).prefetch_if(exists & gemm.has(operand, MatrixArgs::MAPPED));
        }
        barriers.init();
    });
    memory.clear_missing_rows(k, config);
    k.sync_warp();
    if clustered {
        k.publish_barriers_to_cluster();
    } else {
        k.sync_block();
    }
    dependent::overlap_with_neighbours(k, config);

    let (registers, consumer_warps) =
        (Registers::of(config.signature, schedule), consumers(schedule) * WARPS_PER_GROUP);
    k.if_else(
        warp.lt(consumer_warps),
        || {
            registers.inspect(|share| k.grow_registers(share.consumer));
            consumer::consume(k, config, &memory, barriers, warp);
        },
        || {
            registers.inspect(|share| k.shrink_registers(share.producer));
            producer::produce(k, config, &memory, barriers, warp - consumer_warps);
        },
    );
}
