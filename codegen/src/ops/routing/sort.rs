//! A block to each group: where its rows start, and which slots they are.
//!
//! Every block reads all the ids, which L2 has, so no block needs a word from another. Each warp takes a
//! run of slots, which keeps a group's in their order.

use tilebake_dispatch::internal::{DType, Router, RoutingStep};

use super::argument;
use crate::ptx::{Builder, Global, Pred, U32, WARP_SIZE};
use crate::tiles::WORD_BYTES;

const WARPS: u32 = RoutingStep::Sort.threads() / WARP_SIZE;
/// Two counts for each warp.
pub(super) const SHARED_BYTES: u32 = WARPS * 2 * WORD_BYTES;
/// A lane's loads in flight.
const UNROLL: u32 = 4;

pub(super) fn kernel<'k>(k: &'k Builder, router: Router) {
    let (group, warp, lane) = (k.block_id(), k.warp_id(), k.lane_id());
    let tokens: U32 = argument!(k, tokens);
    let slots = tokens * u32::from(router.top_k);
    let turn = UNROLL * WARP_SIZE;
    let run = (slots + (WARPS * turn - 1)) / (WARPS * turn) * turn;
    let word = |table, index: U32<'k>| Global::new(table).item(index, WORD_BYTES as usize);

    // It is given a slot, its id, and whether it exists.
    let for_each_slot = |body: &dyn Fn(U32<'k>, U32<'k>, Pred<'k>)| {
        k.for_range(warp * run..((warp + 1) * run).min(slots), turn, |first| {
            let load = |nth| {
                let slot = first + nth * WARP_SIZE + lane;
                (slot, word(argument!(k, ids), slot).load_element_if(WORD_BYTES, slot.lt(slots)))
            };
            for (slot, id) in (0..UNROLL).map(load).collect::<Vec<_>>() {
                body(slot, id, slot.lt(slots));
            }
        });
    };
    // An id below the first wraps, and so comes after every group.
    let first_expert: U32 = argument!(k, first_expert);

    let [earlier, own] = [k.var(0), k.var(0)];
    for_each_slot(&|_, id, exists| {
        earlier.set(earlier.get() + (exists & (id - first_expert).lt(group)).select(1, 0));
        own.set(own.get() + (exists & (id - first_expert).eq(group)).select(1, 0));
        let is_bad = group.eq(0) & !id.lt(u32::from(router.experts));
        Global::new(argument!(k, status)).set_bits_if(is_bad, 1);
    });
    let counts = |warp: U32<'k>| k.shared_memory().plus(warp * (2 * WORD_BYTES));
    let totals = [earlier, own].map(|count| count.get().running_total());
    k.when(lane.eq(WARP_SIZE - 1), || counts(warp).store_words(&totals));
    k.sync_block();

    // Lane w takes the counts of warp w.
    let of_warp = counts(lane % WARPS).load_words(2);
    let [earlier, own] = [0, 1].map(|which| of_warp[which].running_total());
    let start = earlier.of_lane(WARPS - 1);
    let end = start + own.of_lane(WARPS - 1);
    let next = k.var(start + (own - of_warp[1]).of_lane(warp));
    let is_first = k.thread_id().eq(0);
    let offset = |group| word(argument!(k, offsets), group);
    offset(group + 1).store_run(DType::I32, is_first, &[end.into()]);
    offset(group).store_run(DType::I32, is_first & group.eq(0), &[start.into()]);

    for_each_slot(&|slot, id, exists| {
        let is_own = exists & (id - first_expert).eq(group);
        let lanes = is_own.ballot();
        let row = next.get() + (lanes & ((k.constant(1) << lane) - 1)).count_ones();
        word(argument!(k, order), row).store_run(DType::I32, is_own, &[slot.into()]);
        next.set(next.get() + lanes.count_ones());
    });
}
