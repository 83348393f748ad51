//! The same number of entries to each warp, as a sum that is segmented by rows.
//!
//! A lane adds up its eight entries, starting again after each row's end. A scan over the lanes then
//! hands each one the part of its first row that came before it. Finished rows pass through shared
//! memory, so that y is read and written in whole lines.

use std::mem::offset_of;

use tilebake_dispatch::internal::steps::{STEP_ENTRIES, Task};
use tilebake_dispatch::internal::{DType, Method, SpmvArgs};

use super::Operands;
use super::cut::Pieces;
use super::step::Step;
use crate::ptx::{Builder, Cache, Global, Number, Shared, Sum, U32, U64, WARP_SIZE, doublings};

const WARPS: u32 = Method::THREADS / WARP_SIZE;
const LAST_LANE: u32 = WARP_SIZE - 1;

/// Every entry of a step may end a row.
pub(super) fn shared_bytes(compute: DType) -> u32 {
    WARPS * STEP_ENTRIES * compute.bytes() as u32
}

pub(super) fn kernel<'k>(k: &'k Builder, a: &Operands<'k>) {
    let (task, sum_bytes) = (k.block_id() * WARPS + k.uniform_warp_id(), a.compute.bytes() as u32);
    k.when(task.lt(a.count), || {
        let [first_row, head_start, tail_start, tail_end] =
            a.index.item(task, size_of::<Task>()).load_words(Cache::Once, k.constant(true));
        let (has_head, has_tail) = (head_start.ne(task), tail_end.ne(task));
        let finished = k.shared_memory().plus(k.warp_id() * (STEP_ENTRIES * sum_bytes));
        let [open, head] = [(); 2].map(|()| Sum::new(k.number(a.compute, 0.0)));
        let row = k.var(first_row);

        let steps: U32 = k.argument(offset_of!(SpmvArgs, steps_per_task));
        k.for_range(k.constant(0)..steps, 1, |nth| {
            let step = Step::load(k, a, task * steps + nth, (nth + 1).lt(steps));
            let (rows, next_row) = (add_up(k, &step, open, finished), row.get());
            k.sync_warp();
            k.for_range(k.lane_id()..rows, WARP_SIZE, |nth| {
                let sum = finished.plus(nth * sum_bytes).load_run(a.compute, 1)[0];
                let is_head = has_head & (next_row + nth).eq(first_row);
                head.set(head.get().unless(is_head, sum));
                a.update_y(next_row + nth, unless_absent(k, a, next_row + nth, sum), !is_head);
            });
            k.sync_warp();
            row.set(next_row + rows);
        });

        // The head is the first row to finish in its step, so lane 0 has it.
        let pieces = Pieces::new(k, a);
        k.when(has_head, || pieces.hand_in(first_row, [head_start, task], task, head.get()));
        k.when(has_tail, || pieces.hand_in(row.get(), [tail_start, tail_end], task, open.get()));
    });
}

/// A row's sum, or 0 if alpha is 0 or the row's one entry only stands in for none.
fn unless_absent<'k>(
    k: &'k Builder,
    a: &Operands<'k>,
    row: U32<'k>,
    sum: Number<'k>,
) -> Number<'k> {
    let bits: U64 = k.argument(offset_of!(SpmvArgs, empty_rows));
    let [word] = Global::new(bits).item(row / 32, 4).load_words(Cache::ReadOnly, !bits.is_zero());
    sum.unless((word >> (row % 32)).has_bit(0) | a.is_scaled_away, 0.0)
}

/// Writes the sums of the rows that end in a step to `finished`, and gives their number. `open` is
/// the sum so far of the row in progress, before the step and after it.
fn add_up<'k>(k: &'k Builder, step: &Step<'k>, open: Sum<'k>, finished: Shared<'k>) -> U32<'k> {
    let (lane, before, own_rows) = (k.lane_id(), open.get(), step.row_ends.count_ones());
    let dtype = before.dtype;
    let (rows_so_far, sum_bytes) = (own_rows.running_total(), dtype.bytes() as u32);
    let first_slot = finished.plus((rows_so_far - own_rows) * sum_bytes);

    let (mut sum, mut slot) = (k.number(dtype, 0.0), first_slot);
    for (entry, &(value, x)) in (0..).zip(&step.terms) {
        let (total, ends_row) = (value.mul_add(x, sum), step.row_ends.has_bit(entry));
        slot.store_if(ends_row, total);
        (sum, slot) = (total.unless(ends_row, 0.0), slot.plus_if(ends_row, sum_bytes));
    }

    // The earlier steps' part comes last, so that it meets only one rounding in each step.
    let carried = carry(k, sum, own_rows);
    let carried = carried.unless(rows_so_far.eq(0), carried + before);
    let earlier = carried.of_lane_below(1).unless(lane.eq(0), before);
    k.when(own_rows.ne(0), || first_slot.store_run(&[first_slot.load_run(dtype, 1)[0] + earlier]));
    open.set(carried.of_lane(LAST_LANE));
    rows_so_far.of_lane(LAST_LANE)
}

/// For each lane, the sum of the row that is open after it: its own `rest`, and that of the lanes
/// below as far as the nearest in which a row ends.
fn carry<'k>(k: &'k Builder, rest: Number<'k>, own_rows: U32<'k>) -> Number<'k> {
    let (lane, ending) = (k.lane_id(), own_rows.ne(0).ballot() | 1);
    let not_above = (k.constant(2) << lane) - 1;
    let reach = lane - (ending & not_above).ilog2();
    doublings(WARP_SIZE).fold(rest, |sum, distance| {
        (sum + sum.of_lane_below(distance)).unless(reach.lt(distance), sum)
    })
}
