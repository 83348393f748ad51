//! A row that several warps have a piece of.
//!
//! Each leaves its sum in the workspace and counts itself. The last to do so adds them up, in an order
//! that does not depend on which one it is. No warp ever waits for another.

use std::mem::offset_of;

use tilebake_dispatch::internal::{COUNTER_BYTES, SpmvArgs};

use super::Operands;
use crate::ptx::{Builder, Cache, Global, LongSum, Number, U32, WARP_SIZE};

/// Each lane's, as it gathers the pieces.
const LOADS_IN_FLIGHT: u32 = 8;

pub(super) struct Pieces<'a, 'k> {
    k: &'k Builder,
    a: &'a Operands<'k>,
    workspace: Global<'k>,
}

impl<'a, 'k> Pieces<'a, 'k> {
    pub(super) fn new(k: &'k Builder, a: &'a Operands<'k>) -> Self {
        Self { k, a, workspace: Global::new(k.argument(offset_of!(SpmvArgs, workspace))) }
    }

    /// Lane 0's `sum` is the piece that `task` has of a row which goes from task `first` to `last`.
    pub(super) fn hand_in(
        &self,
        row: U32<'k>,
        [first, last]: [U32<'k>; 2],
        task: U32<'k>,
        sum: Number<'k>,
    ) {
        let (k, dtype, is_leader) = (self.k, self.a.compute, self.k.lane_id().eq(0));
        // The last task may also start another cut row, so its piece of this one has a second slot.
        let slot = |task: U32<'k>| {
            self.workspace
                .item(task * 2 + task.eq(last).select(1, 0), dtype.bytes())
                .plus(COUNTER_BYTES)
        };
        slot(task).store_run(dtype, is_leader, &[sum]);
        let earlier =
            self.workspace.item(first, size_of::<u32>()).count_if(is_leader, last - first);
        // The leader's acquire serves the warp.
        k.sync_warp();

        k.when(earlier.broadcast().eq(last - first), || {
            let total = LongSum::new(k, dtype);
            k.for_range(first + k.lane_id()..last + 1, WARP_SIZE * LOADS_IN_FLIGHT, |task| {
                let load = |ahead: u32| {
                    let task = task + ahead * WARP_SIZE;
                    slot(task).load_run(dtype, 1, Cache::L2Only, task.le(last)).widen()[0]
                };
                for piece in (0..LOADS_IN_FLIGHT).map(load).collect::<Vec<_>>() {
                    total.add(piece);
                }
            });
            let total = total.get().total_over(WARP_SIZE).unless(self.a.is_scaled_away, 0.0);
            self.a.update_y(row, total, is_leader);
        });
    }
}
