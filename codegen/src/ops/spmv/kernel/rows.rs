//! A fixed number of lanes to each row of plain CSR.

use tilebake_dispatch::internal::Method;

use super::Operands;
use crate::ptx::{Builder, Cache, Loaded, LongSum, Pred, U32};

/// Each lane makes `loads` loads at a time, of `pack` adjacent entries each.
pub(super) fn kernel<'k>(k: &'k Builder, a: &Operands<'k>, lanes: u32, [pack, loads]: [u32; 2]) {
    // Not from a thread's number in the grid, which can pass 32 bits.
    let row = k.block_id() * (Method::THREADS / lanes) + k.thread_id() / lanes;
    let (lane, is_row) = (k.thread_id() % lanes, row.lt(a.count));
    let is_summed = is_row & !a.is_scaled_away;
    let [start, end] =
        [0, 4].map(|next| a.index.item(row, 4).plus(next).load_element_if(4, is_summed));

    // A wide load must be aligned, so the first may begin in an earlier row.
    let (first, stride) = (start - start % pack + lane * pack, lanes * pack);
    let sum = LongSum::new(k, a.compute);
    k.for_range(first..end, stride * loads, |entry| {
        let packs: Vec<_> =
            (0..loads).map(|load| Pack::load(k, a, entry, load * stride, pack, end)).collect();
        let mut terms = Vec::new();
        for Pack { first, exists, columns, values } in packs {
            for ((within, column), value) in (0..).zip(columns).zip(a.widen(values)) {
                if pack == 1 {
                    terms.push((value, a.x(column, exists)));
                } else {
                    // Another row's value may be infinite, so an x of 0 would not be rid of it.
                    let is_own = (first - start + within).lt(end - start);
                    terms.push((value.unless(!is_own, 0.0), a.x(column, is_own)));
                }
            }
        }
        let zero = k.number(a.compute, 0.0);
        sum.add(terms.into_iter().fold(zero, |part, (value, x)| value.mul_add(x, part)));
    });
    a.update_y(row, sum.get().total_over(lanes), is_row & lane.eq(0));
}

/// Adjacent entries. They are zeros if the row ends before them.
struct Pack<'k> {
    first: U32<'k>,
    exists: Pred<'k>,
    columns: Vec<U32<'k>>,
    values: Loaded<'k>,
}

impl<'k> Pack<'k> {
    fn load(
        k: &'k Builder,
        a: &Operands<'k>,
        entry: U32<'k>,
        ahead: u32,
        count: u32,
        end: U32<'k>,
    ) -> Self {
        let first = entry + ahead;
        let exists = if ahead == 0 { k.constant(true) } else { first.lt(end) };
        let columns = a.columns.item(entry, 4).plus(ahead * 4);
        let values = a.values.item(entry, a.storage.bytes()).plus(ahead * a.storage.bytes() as u32);
        Self {
            first,
            exists,
            columns: match count {
                1 => columns.load_words::<1>(Cache::Once, exists).to_vec(),
                _ => columns.load_words::<{ Method::PACK as usize }>(Cache::Once, exists).to_vec(),
            },
            values: values.load_run(a.storage, count as usize, Cache::Once, exists),
        }
    }
}
