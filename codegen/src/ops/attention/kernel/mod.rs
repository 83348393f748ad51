//! The kernels of attention. Each block takes one tile of rows through the keys that they see:
//!
//! ```text
//! for each step of keys:   S = Q Kᵀ      P = exp(S - maximum so far)      O = O * correction + P V
//! at the end:              out = O / denominator
//! ```
//!
//! `warps` does that on `mma.sync`, and `hopper` on `wgmma`. The other files serve both.

mod batch;
mod cache;
mod hopper;
mod job;
mod merge;
mod producer;
mod rows;
mod softmax;
mod warps;

use tilebake_dispatch::AttentionAlgorithm;
use tilebake_dispatch::internal::{AttentionArgs, AttentionOperand};

use super::AttentionConfig;
use crate::ptx::{Builder, Entry, Global, Module, U64, WARP_SIZE, WARPGROUP_SIZE};
use crate::tiles::TileLayout;

/// A field of [`AttentionArgs`].
macro_rules! argument {
    ($k:expr, $field:ident) => {
        $k.argument(std::mem::offset_of!(tilebake_dispatch::internal::AttentionArgs, $field))
    };
}

use argument;

pub(super) fn generate(name: &str, config: &AttentionConfig) -> Module {
    let k = Builder::new(config.arch);
    if config.arch.can_start_early() {
        k.wait_for_previous_kernel();
        k.release_next_kernel();
    }
    if config.has_producer() {
        hopper::kernel(&k, config);
    } else {
        warps::kernel(&k, config);
    }
    batch::check_lengths(&k);
    k.finish(&Entry {
        name,
        argument_bytes: size_of::<AttentionArgs>(),
        tensor_maps: if config.has_producer() { producer::TENSOR_MAPS } else { 0 },
        cluster_size: 1,
        threads: config.threads(),
        blocks_per_sm: 1,
    })
}

/// It is 0 for an operand that the call leaves out.
fn address(k: &Builder, operand: AttentionOperand) -> U64<'_> {
    k.argument(std::mem::offset_of!(AttentionArgs, addresses) + operand as usize * size_of::<u64>())
}

fn operand(k: &Builder, operand: AttentionOperand) -> Global<'_> {
    Global::new(address(k, operand))
}

impl AttentionConfig {
    fn has_producer(&self) -> bool {
        self.blocking.algorithm == AttentionAlgorithm::Wgmma
    }

    pub(super) fn threads(&self) -> u32 {
        self.blocking.warps * WARP_SIZE + if self.has_producer() { WARPGROUP_SIZE } else { 0 }
    }

    pub(super) fn shared_bytes(&self) -> u32 {
        let merging = if self.blocking.splits() { merge::shared_bytes(self) } else { 0 };
        let barriers = if self.has_producer() { hopper::barrier_bytes(self) } else { 0 };
        merging.max(self.tiles_bytes() + barriers)
    }

    /// So many rows of Q, K or V in shared memory.
    fn layout(&self, rows: u32) -> TileLayout {
        TileLayout::new(rows, self.variant.head_dim, self.variant.dtype)
    }

    fn stage_bytes(&self) -> u32 {
        self.layout(self.blocking.keys).bytes()
    }

    /// Shared memory starts with the stages, and Q follows them.
    fn ring_bytes(&self) -> u32 {
        self.blocking.stages * self.stage_bytes()
    }

    fn tiles_bytes(&self) -> u32 {
        self.ring_bytes() + self.layout(self.blocking.rows).bytes()
    }

    /// The rows that each warp holds.
    pub(super) fn warp_rows(&self) -> u32 {
        self.blocking.rows / self.blocking.row_warps()
    }

    /// The warps that have the same rows, and share the keys of a step.
    pub(super) fn key_warps(&self) -> u32 {
        self.blocking.warps / self.blocking.row_warps()
    }

    pub(super) fn warp_keys(&self) -> u32 {
        self.blocking.keys / self.key_warps()
    }
}
