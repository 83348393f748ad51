//! How a launch shares out rows, and what memory they take on the way.
//!
//! ```text
//! shared memory   | each slot, for 32 warps | a ticket | each row's inputs that are read again |
//! workspace       | the ticket, a counter for each row | each row's slots, for each part |
//! ```

use super::{Loads, Policy, Transform, TransformKernel};
use crate::compare::{max, min};
use crate::estimate::COUNTER_BYTES;
use crate::hardware::{Arch, Device};
use crate::table::KernelTable;

/// One number of a reduction, of any type.
pub const PARTIAL_BYTES: u32 = 8;
/// A held row has room for a multiple of so many items, which aligns each input to any vector.
const HELD_ALIGNMENT: u64 = 16;
/// So many blocks of 256 threads fill an SM.
const BLOCKS_PER_SM: u64 = 8;
/// A warp merges so many parts with one round of loads.
const PARTS_AT_ONCE: u64 = 128;

/// One launch of a kernel that has rows.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct RowLaunch {
    pub blocks: u64,
    /// The blocks that share a row, in each stage.
    pub parts: u32,
    /// The items of each part but the last.
    pub part_columns: u32,
    /// The room for each row in shared memory, or 0 if rows are not held there.
    pub held_columns: u32,
    pub shared_bytes: u32,
    pub workspace_bytes: u64,
}

#[doc(hidden)]
impl Transform {
    /// The bytes of one item in the inputs that several passes read.
    pub const fn reread_bytes(&self) -> u32 {
        let (mut bytes, mut rest) = (0, self.parameters());
        while let [parameter, others @ ..] = rest {
            if self.expression.rereads & 1 << parameter.index != 0 {
                bytes += self.parameter_dtype(parameter).bytes() as u32;
            }
            rest = others;
        }
        bytes
    }
}

impl Policy {
    /// The shared memory in which a block's warps exchange their reductions.
    pub const fn exchange_bytes(&self, transform: &Transform) -> u32 {
        let slots = transform.expression.slots * 32 * PARTIAL_BYTES;
        match self.algorithm.loads() {
            Loads::Rows { across_blocks: true, .. } if slots > 0 => slots + HELD_ALIGNMENT as u32,
            Loads::Rows { across_warps: true, .. } => slots,
            Loads::Rows { .. } | Loads::Items | Loads::Vectors | Loads::Staged { .. } => 0,
        }
    }

    /// The most shared memory that a launch with rows asks for. Every GPU that runs the arch has it.
    pub const fn most_row_bytes(&self, arch: Arch, transform: &Transform) -> u32 {
        match transform.expression.rereads {
            0 => self.exchange_bytes(transform),
            _ if arch.is_at_least(Arch::Sm80) => 99 << 10,
            _ => 64 << 10,
        }
    }
}

#[doc(hidden)]
impl TransformKernel {
    /// For a kernel that has rows, and a transform with fewer than 2^31 rows and columns.
    pub const fn row_launch(
        &self,
        device: &Device,
        transform: &Transform,
        has_workspace: bool,
    ) -> RowLaunch {
        let policy = self.policy();
        let expression = transform.expression;
        let (rows, columns) = (transform.rows as u64, transform.columns as u64);
        let rows_per_block = if let Some(rows) = policy.rows_per_block() { rows as u64 } else { 1 };

        let may_split = self.splits_rows() && (has_workspace || !expression.reduces());
        let turns = max(columns.div_ceil(policy.tile() as u64), 1);
        let filling = if may_split { most_blocks(device) / max(rows, 1) } else { 1 };
        // Each further round of merging is paid for by four turns of every block.
        let mergeable = if expression.reduces() { max(PARTS_AT_ONCE, turns / 4) } else { turns };
        let part_turns = turns.div_ceil(max(min(filling, mergeable), 1));
        let parts = turns.div_ceil(part_turns);
        let is_exchanged = parts > 1 && expression.reduces();

        let exchange_bytes = policy.exchange_bytes(transform) as u64;
        let room = columns.next_multiple_of(HELD_ALIGNMENT);
        let held_bytes = rows_per_block * room * transform.reread_bytes() as u64;
        let is_held = parts == 1
            && held_bytes > 0
            && exchange_bytes + held_bytes <= self.code().shared_bytes as u64;
        RowLaunch {
            blocks: rows.div_ceil(rows_per_block)
                * parts
                * if is_exchanged { expression.passes as u64 } else { 1 },
            parts: parts as u32,
            part_columns: min(part_turns * policy.tile() as u64, columns) as u32,
            held_columns: if is_held { room as u32 } else { 0 },
            shared_bytes: (exchange_bytes + if is_held { held_bytes } else { 0 }) as u32,
            workspace_bytes: if is_exchanged {
                workspace_bytes(transform, rows * parts)
            } else {
                0
            },
        }
    }

    const fn splits_rows(&self) -> bool {
        matches!(self.algorithm().loads(), Loads::Rows { across_blocks: true, .. })
    }
}

impl KernelTable<TransformKernel> {
    /// The most that any launch of its kernels needs on this device.
    pub const fn workspace_bytes(&self, device: &Device) -> u64 {
        let (mut most, mut rest) = (0, self.kernels);
        while let [kernel, others @ ..] = rest {
            let transform = kernel.transform();
            if kernel.splits_rows() && transform.expression.reduces() {
                most = max(most, workspace_bytes(&transform, most_blocks(device)));
            }
            rest = others;
        }
        most
    }
}

/// Of one stage of split rows. A row has at least two, so the counters suffice for the rows.
const fn most_blocks(device: &Device) -> u64 {
    min(BLOCKS_PER_SM * device.sms() as u64, COUNTER_BYTES as u64 / 4)
}

const fn workspace_bytes(transform: &Transform, stage_blocks: u64) -> u64 {
    COUNTER_BYTES as u64 + stage_blocks * (transform.expression.slots * PARTIAL_BYTES) as u64
}
