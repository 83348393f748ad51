//! The map of a block's shared memory: the ring's stages, each warp's staging area, the barriers.

use tilebake_dispatch::Operand;
use tilebake_dispatch::internal::{BAND_ROWS, GemmConfig, MatrixArgs, Schedule, Signature};

use super::resources::{LONGEST_SIDE, consumers};
use super::store;
use crate::ops::gemm::operands::{Operands, major, record, weights};
use crate::ops::gemm::output::staging;
use crate::ptx::{Barrier, Builder, Shared, U32};
use crate::tiles::ring::stage::{Slot, StageLayout};
use crate::tiles::ring::tma::{Cluster, Ring};
use crate::tiles::ring::turns::Turns;
use crate::tiles::{CHUNK_BYTES, MMA_M, Major, TileLayout, WARPS_PER_GROUP};

/// One factor's part of a stage.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) operand: Operand,
    pub(super) slot: Slot,
    /// The blocks of the cluster that multiply the same tile of it.
    pub(super) sharers: u32,
}

impl Part {
    /// Whether it is a record of each band of quantised weights, which need no tensor map.
    pub(super) fn is_packed(self) -> bool {
        !self.slot.layout.is_swizzled()
    }

    /// Each sharer loads some rows of every panel, for all of them.
    pub(super) fn copy_box(self) -> [u32; 2] {
        [self.slot.layout.rows / self.sharers, self.slot.layout.panel_columns]
    }
}

pub(super) struct Memory {
    /// A, and then each B.
    pub(super) parts: Vec<Part>,
    /// The columns that `wgmma` computes: the tile's, or 8 more that are thrown away.
    pub(super) columns: u32,
    stage: StageLayout,
    stages: u32,
    warp_staging_bytes: u32,
    consumer_warps: u32,
}

impl Memory {
    pub(super) fn new(signature: Signature, schedule: &Schedule) -> Self {
        let Schedule { form, tile, cluster: [cluster_m, cluster_n], .. } = *schedule;
        // The narrowest swizzle has rows of 16 such elements, and a copy has to start with the
        // pattern, which is 8 rows long.
        let even = major(signature.layout, Operand::B) == Major::Mn || cluster_m > 1;
        let columns = if even { tile.n.next_multiple_of(16) } else { tile.n };
        let mut stage = StageLayout::default();
        let mut part = |operand, lines, sharers| {
            let major = major(signature.layout, operand);
            let layout = match record(signature, operand) {
                Some(record) => TileLayout::dense(lines / BAND_ROWS, record.bytes()),
                None => major.layout(lines, tile.k, signature.format(operand).dtype()),
            };
            Part { operand, slot: stage.push(major, layout), sharers }
        };
        let mut parts = vec![part(Operand::A, tile.m, cluster_n)];
        parts.extend(weights(signature).iter().map(|&operand| part(operand, columns, cluster_m)));
        let warp_columns = if form.facts().swaps_factors { MMA_M } else { tile.n };
        let staging =
            staging::bytes(signature, warp_columns).max(store::staging_bytes(signature, schedule));
        Self {
            stage,
            parts,
            columns,
            stages: schedule.stages,
            warp_staging_bytes: staging,
            consumer_warps: consumers(schedule) * WARPS_PER_GROUP,
        }
    }

    /// Whether two Bs lie in a stage as one of twice the width would, which one `wgmma` can take.
    pub(super) fn weights_are_joined(&self) -> bool {
        let [_, first, second] = self.stage.slots[..] else { return false };
        let runs_on = first.major == Major::Mn || first.layout.panels().count() == 1;
        runs_on
            && second.offset == first.offset + first.layout.bytes()
            && 2 * self.columns <= LONGEST_SIDE
    }

    /// Clears the rows of A that TMA may never write, and that `wgmma` reads all the same. For the
    /// whole block.
    pub(super) fn clear_missing_rows<'k>(&self, k: &'k Builder, config: &'k GemmConfig) {
        if !config.trims_a() {
            return;
        }
        let a = self.parts[0].slot;
        let Schedule { threads, cluster: [down, _], .. } = config.schedule;
        // No tile of this block has fewer rows than it would have in the last row of clusters.
        let height = a.layout.rows;
        let last_rows = (Operands::first(k, config).m().len - 1).div_rem(height * down).1 + 1;
        let copied_rows = last_rows.saturating_sub(k.block_id() % down * height);
        k.when(copied_rows.lt(a.layout.rows), || {
            let first = copied_rows * a.layout.row_bytes() + k.thread_id() * CHUNK_BYTES;
            let panel = first..k.constant(a.layout.panel_bytes());
            k.for_range(panel, threads * CHUNK_BYTES, |offset| {
                k.for_range(0..self.stages * self.stage.bytes, self.stage.bytes, |stage| {
                    for left in a.layout.panels() {
                        let chunk = a.tile(k, stage).base.plus(offset);
                        chunk
                            .plus(a.layout.plain_offset([0, left]))
                            .store_words(&[k.constant(0); 4]);
                    }
                });
            });
            k.fence_async_proxy();
            k.sync_warp();
            k.sync_block();
        });
    }

    fn barrier_offset(&self) -> u32 {
        self.stages * self.stage.bytes + self.consumer_warps * self.warp_staging_bytes
    }

    pub(super) fn staging<'k>(&self, k: &'k Builder, warp: U32<'k>) -> Shared<'k> {
        k.shared_memory().plus(warp * self.warp_staging_bytes).plus(self.stages * self.stage.bytes)
    }

    pub(super) fn ring<'k>(&'k self, k: &'k Builder, config: &'k GemmConfig) -> Ring<'k> {
        let multicast = self.parts.iter().filter(|part| part.sharers > 1);
        let is_coupled = multicast.fold(k.constant(false), |any, part| {
            any | Operands::first(k, config).has(part.operand, MatrixArgs::MAPPED)
        });
        let cluster = Cluster { blocks: config.schedule.cluster_size(), is_coupled };
        let barriers = Barrier::at(k.shared_memory().plus(self.barrier_offset()));
        Ring::new(k, &self.stage, self.stages, barriers, cluster)
    }

    fn turns_offset(&self) -> u32 {
        self.barrier_offset() + self.stages * Ring::BARRIERS_PER_STAGE * Barrier::BYTES
    }

    pub(super) fn turn_barriers<'k>(&self, k: &'k Builder) -> Barrier<'k> {
        Barrier::at(k.shared_memory().plus(self.turns_offset()))
    }

    pub(super) fn bytes(&self) -> u32 {
        self.turns_offset() + Turns::BARRIERS * Barrier::BYTES
    }
}
