//! The weighted sum of a token's results: in f32, in the order of its slots, and rounded once.
//!
//! Each term is fused even where that takes a call, so the sums have a GPU's bits on any processor.

use std::cell::Cell;

use crate::vector::{Item, Kernel, Unit, lanes};

/// The columns whose sums are in registers at once.
const RUN: usize = 64;

/// One token's sum.
pub(super) struct Token<'a, T> {
    /// The weight and the results of each slot whose expert is here.
    pub(super) terms: &'a [(f32, &'a [T])],
    pub(super) sums: &'a [Cell<T>],
    /// Whether the sums start from what they hold.
    pub(super) adds: bool,
}

pub(super) struct Combine;

impl<T: Item<Wide = f32, Written = f32>> Kernel<Token<'_, T>> for Combine {
    #[inline(always)]
    fn run(unit: impl Unit, &Token { terms, sums, adds }: &Token<'_, T>) {
        let (runs, rest) = sums.as_chunks::<RUN>();
        for (nth, run) in runs.iter().enumerate() {
            let mut totals: [f32; RUN] =
                if adds { T::widen_all(unit, lanes(|lane| run[lane].get())) } else { [0.0; RUN] };
            for &(weight, row) in terms {
                let values = T::widen_all(unit, row.as_chunks::<RUN>().0[nth]);
                for lane in 0..RUN {
                    totals[lane] = values[lane].mul_add(weight, totals[lane]);
                }
            }
            let rounded = T::round_all(unit, totals);
            for lane in 0..RUN {
                run[lane].set(rounded[lane]);
            }
        }
        for (column, sum) in (runs.len() * RUN..).zip(rest) {
            let mut total = if adds { sum.get().widen() } else { 0.0 };
            for &(weight, row) in terms {
                total = row[column].widen().mul_add(weight, total);
            }
            sum.set(T::round(total));
        }
    }
}
