//! The map of a block's shared memory: the ring's stages, each warp's staging area, the barriers.

use tilebake_dispatch::internal::{GemmConfig, Schedule, Signature};
use tilebake_dispatch::{Form, Operand};

use super::resources::{LONGEST_SIDE, consumers};
use super::{WARPS_PER_GROUP, store};
use crate::ops::gemm::accumulator::MMA_M;
use crate::ops::gemm::layout::{CHUNK_BYTES, SharedTile};
use crate::ops::gemm::operands::{Operands, fixed, weights};
use crate::ops::gemm::staging;
use crate::ops::gemm::tile::{Major, OperandTile};
use crate::ptx::{Barrier, Builder, Shared, U32};

/// The widest swizzle repeats after this, and `wgmma` expects a tile to start with the pattern.
const SWIZZLE_PERIOD_BYTES: u32 = 1024;

/// One factor's part of a stage.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) operand: Operand,
    pub(super) major: Major,
    pub(super) layout: SharedTile,
    /// From the start of the stage.
    offset: u32,
    /// The blocks of the cluster that multiply the same tile of it.
    pub(super) sharers: u32,
}

impl Part {
    /// Where the next part can start.
    fn end(self) -> u32 {
        (self.offset + self.layout.bytes()).next_multiple_of(SWIZZLE_PERIOD_BYTES)
    }

    /// Each sharer loads some rows of every panel, for all of them.
    pub(super) fn copy_box(self) -> [u32; 2] {
        [self.layout.rows / self.sharers, self.layout.panel_columns]
    }

    /// Whether TMA leaves out the rows past the end of the matrix, where it would fill them with zeros.
    ///
    /// Not in a shared tile: only their copies for each other keep the blocks of a cluster in step.
    pub(super) fn is_trimmed(self, config: &GemmConfig) -> bool {
        let height = config.schedule.tile.m * config.schedule.cluster[0];
        let is_whole = fixed(config, |shape| shape.m).is_some_and(|m| m.is_multiple_of(height));
        self.operand == Operand::A && self.major == Major::K && self.sharers == 1 && !is_whole
    }

    /// In the stage that starts `stage_offset` bytes into the ring.
    pub(super) fn tile<'k>(self, k: &'k Builder, stage_offset: U32<'k>) -> OperandTile<'k> {
        let base = k.shared_memory().plus(stage_offset).plus(self.offset);
        OperandTile { base, layout: self.layout, major: self.major }
    }
}

pub(super) struct Memory {
    /// A, and then each B.
    pub(super) parts: Vec<Part>,
    /// The columns that `wgmma` computes: the tile's, or 8 more that are thrown away.
    pub(super) columns: u32,
    pub(super) stage_bytes: u32,
    stages: u32,
    warp_staging_bytes: u32,
    consumer_warps: u32,
}

impl Memory {
    pub(super) fn new(signature: Signature, schedule: &Schedule) -> Self {
        let (tile, [cluster_m, cluster_n]) = (schedule.tile, schedule.cluster);
        let part = |operand, side, offset, sharers| {
            let major = Major::of(signature.layout, operand);
            Part {
                operand,
                major,
                layout: major.layout(side, tile.k, signature.dtype),
                offset,
                sharers,
            }
        };
        // The narrowest swizzle has rows of 16 such elements, and a copy has to start with the
        // pattern, which is 8 rows long.
        let even = Major::of(signature.layout, Operand::B) == Major::Mn || cluster_m > 1;
        let columns = if even { tile.n.next_multiple_of(16) } else { tile.n };
        let mut parts = vec![part(Operand::A, tile.m, 0, cluster_n)];
        for (earlier, &operand) in weights(signature).iter().enumerate() {
            parts.push(part(operand, columns, parts[earlier].end(), cluster_m));
        }
        let warp_columns = if schedule.form == Form::Swapped { MMA_M } else { tile.n };
        let staging =
            staging::bytes(signature, warp_columns).max(store::staging_bytes(signature, schedule));
        Self {
            stage_bytes: parts[parts.len() - 1].end(),
            parts,
            columns,
            stages: schedule.stages,
            warp_staging_bytes: staging,
            consumer_warps: consumers(schedule) * WARPS_PER_GROUP,
        }
    }

    /// Whether two Bs lie in a stage as one of twice the width would, which one `wgmma` can take.
    pub(super) fn weights_are_joined(&self) -> bool {
        let [_, first, second] = self.parts[..] else { return false };
        let runs_on = first.major == Major::Mn || first.layout.panels().count() == 1;
        runs_on
            && second.offset == first.offset + first.layout.bytes()
            && 2 * self.columns <= LONGEST_SIDE
    }

    /// Clears the rows of A that TMA may never write, and that `wgmma` reads all the same. For the
    /// whole block.
    pub(super) fn clear_missing_rows<'k>(&self, k: &'k Builder, config: &'k GemmConfig) {
        let (a, threads) = (self.parts[0], config.schedule.threads);
        if !a.is_trimmed(config) {
            return;
        }
        // No tile of this block has fewer rows than it would have in the last row of clusters.
        let (height, down) = (a.layout.rows, config.schedule.cluster[0]);
        let last_rows = (Operands::first(k, config).m().len - 1).div_rem(height * down).1 + 1;
        let copied_rows = last_rows.saturating_sub(k.block_id() % down * height);
        k.when(copied_rows.lt(a.layout.rows), || {
            let first = copied_rows * a.layout.row_bytes() + k.thread_id() * CHUNK_BYTES;
            let panel = first..k.constant(a.layout.panel_bytes());
            k.for_range(panel, threads * CHUNK_BYTES, |offset| {
                k.for_range(0..self.stages * self.stage_bytes, self.stage_bytes, |stage| {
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
        self.stages * self.stage_bytes + self.consumer_warps * self.warp_staging_bytes
    }

    pub(super) fn staging<'k>(&self, k: &'k Builder, warp: U32<'k>) -> Shared<'k> {
        k.shared_memory().plus(warp * self.warp_staging_bytes).plus(self.stages * self.stage_bytes)
    }

    /// The first of two for each stage, and two more for the turns of ping-pong.
    pub(super) fn barriers<'k>(&self, k: &'k Builder) -> Barrier<'k> {
        Barrier::at(k.shared_memory().plus(self.barrier_offset()))
    }

    pub(super) fn bytes(&self) -> u32 {
        self.barrier_offset() + (2 * self.stages + 2) * Barrier::BYTES
    }
}
