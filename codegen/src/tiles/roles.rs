//! Warp specialisation: consumer warpgroups, and after them one producer that gives them its registers.

use super::occupancy::register_limit;
use crate::ptx::{Builder, U32, WARP_SIZE, WARPGROUP_SIZE};

pub(crate) const WARPS_PER_GROUP: u32 = WARPGROUP_SIZE / WARP_SIZE;

#[derive(Clone, Copy)]
pub(crate) struct Roles {
    pub(crate) consumers: u32,
    /// What each of the producer's threads keeps.
    pub(crate) producer_registers: u32,
}

impl Roles {
    /// What each of a consumer's threads has once the producer has given up the rest.
    pub(crate) fn consumer_registers(self) -> u32 {
        let groups = self.consumers + 1;
        let launched = register_limit(groups * WARPS_PER_GROUP);
        // The pool is what the block was launched with. A request beyond it would wait for ever, and
        // ptxas does not check.
        let share = (groups * launched - self.producer_registers) / self.consumers / 8 * 8;
        if self.trade_registers() { share } else { launched }
    }

    /// A lone consumer starts with all that a thread can have.
    fn trade_registers(self) -> bool {
        self.consumers > 1
    }

    /// Sends each warp to its role, with its number among the warps of that role.
    pub(crate) fn split<'k>(
        self,
        k: &'k Builder,
        warp: U32<'k>,
        consume: impl FnOnce(U32<'k>),
        produce: impl FnOnce(U32<'k>),
    ) {
        let consumer_warps = self.consumers * WARPS_PER_GROUP;
        let trades = k.constant(self.trade_registers());
        k.if_else(
            warp.lt(consumer_warps),
            || {
                k.when(trades, || k.grow_registers(self.consumer_registers()));
                consume(warp);
            },
            || {
                k.when(trades, || k.shrink_registers(self.producer_registers));
                produce(warp - consumer_warps);
            },
        );
    }
}
