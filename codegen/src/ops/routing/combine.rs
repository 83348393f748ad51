//! The weighted sum of each token's results: in f32, in the order of its slots, and rounded once.

use tilebake_dispatch::internal::{DType, Router, RoutingStep};

use super::argument;
use crate::ptx::{Builder, Cache, Global, Number, Pred, Sum, U32};
use crate::tiles::WORD_BYTES;

/// The rows that a thread asks for before it waits for the first.
const ROWS_IN_FLIGHT: u32 = 8;

/// One of a token's choices.
struct Slot<'k> {
    number: U32<'k>,
    /// No product has written the row of any other, so it may hold anything.
    is_local: Pred<'k>,
    is_bad: Pred<'k>,
    weight: Number<'k>,
}

pub(super) fn kernel<'k>(k: &'k Builder, router: Router) {
    let Router { dtype, experts, .. } = router;
    let top_k = u32::from(router.top_k);
    let in_flight = top_k.min(ROWS_IN_FLIGHT);
    let [width, first_expert, groups, adds, is_aligned]: [U32; _] = [
        argument!(k, width),
        argument!(k, first_expert),
        argument!(k, groups),
        argument!(k, adds),
        argument!(k, is_aligned),
    ];
    let threads = RoutingStep::Combine.threads();
    let columns = threads * RoutingStep::RUN;
    let (token, part) = k.block_id().div_rem((width + (columns - 1)) / columns);

    let slot = |nth: U32<'k>| {
        let (number, exists) = (token * top_k + nth, nth.lt(top_k));
        let at = |table| Global::new(table).item(number, WORD_BYTES as usize);
        let id = at(argument!(k, ids)).load_element_if(WORD_BYTES, exists);
        let weight =
            at(argument!(k, weights)).load_run(DType::F32, 1, Cache::Default, exists).widen()[0];
        let is_local = exists & (id - first_expert).lt(groups);
        let is_bad = exists & !id.lt(u32::from(experts));
        Slot { number, is_local, is_bad, weight: weight.unless(!is_local, 0.0) }
    };

    let add_up = |column: U32<'k>, count: usize| {
        let inside = column.lt(width);
        let at = |base, row| Global::new(base).indexed(row, width, column, dtype.bytes() as u32);
        let output = at(argument!(k, output), token);
        let earlier = output.load_run(dtype, count, Cache::Default, inside & adds.ne(0));
        let sums: Vec<_> = earlier.widen().into_iter().map(Sum::new).collect();
        // Unrolled, ptxas would load every slot's row at once, and spill.
        k.for_range(0..top_k, in_flight, |first| {
            let slots: Vec<_> = (0..in_flight).map(|next| slot(first + next)).collect();
            let load = |slot: &Slot<'k>| {
                at(argument!(k, input), slot.number).load_run(
                    dtype,
                    count,
                    Cache::Once,
                    inside & slot.is_local,
                )
            };
            for (slot, row) in slots.iter().zip(slots.iter().map(load).collect::<Vec<_>>()) {
                sums.iter()
                    .zip(row.widen())
                    .for_each(|(sum, value)| sum.add_product(value, slot.weight));
            }
            let is_bad = slots.iter().fold(k.constant(false), |any, slot| any | slot.is_bad);
            Global::new(argument!(k, status)).set_bits_if(is_bad & k.thread_id().eq(0), 1);
        });
        output.store_run(dtype, inside, &sums.iter().map(|sum| sum.peek()).collect::<Vec<_>>());
    };
    let left = part * columns;
    k.if_else(
        is_aligned.ne(0),
        || add_up(left + k.thread_id() * RoutingStep::RUN, RoutingStep::RUN as usize),
        || k.for_range(0..columns, threads, |first| add_up(left + first + k.thread_id(), 1)),
    );
}
