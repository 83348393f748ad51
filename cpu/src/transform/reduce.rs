//! Reductions over a row. Each lane of a group has its own, until the span ends.
//!
//! Lanes leave a loop through `black_box`. Without that, the compiler orders them to suit what follows,
//! and fills the loop with shuffles.

use std::hint::{black_box, select_unpredictable as select};

use super::span::{GROUP, Span};
use crate::vector::{Compensated, fold, lanes};

/// The groups that a sum adds plainly, before it adds them to its total without loss.
const BATCH_GROUPS: usize = 8;

/// What a reduction has made of some neighbouring columns.
#[derive(Clone, Copy, Default)]
pub struct Partial {
    /// Which of these two holds it depends on the type of its terms.
    float: Compensated,
    integer: i64,
    column: i32,
}

/// A type that is reduced.
pub trait Term: Copy + Default + PartialOrd {
    /// What any term replaces as the least, and as the greatest.
    const WORST: [Self; 2];

    fn plus(self, other: Self) -> Self;
    fn is_nan(self) -> bool;
    fn into_partial(self) -> Partial;
    fn from_partial(partial: Partial) -> Self;
    /// Nothing for an integer, whose sums lose nothing.
    fn float(self) -> Option<f64>;
    fn mean(self, count: usize) -> Self;
}

macro_rules! terms {
    ($($float:ty, $integer:ty;)*) => {$(
        impl Term for $float {
            const WORST: [Self; 2] = [Self::NAN; 2];

            #[inline(always)]
            fn plus(self, other: Self) -> Self { self + other }
            #[inline(always)]
            fn is_nan(self) -> bool { self.is_nan() }
            #[inline(always)]
            fn into_partial(self) -> Partial {
                Partial { float: Compensated { sum: self.into(), lost: -0.0 }, ..Partial::default() }
            }
            #[inline(always)]
            fn from_partial(partial: Partial) -> Self { partial.float.value() as Self }
            #[inline(always)]
            fn float(self) -> Option<f64> { Some(self.into()) }
            #[inline(always)]
            fn mean(self, count: usize) -> Self { self / count as Self }
        }

        impl Term for $integer {
            const WORST: [Self; 2] = [Self::MAX, Self::MIN];

            #[inline(always)]
            fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
            #[inline(always)]
            fn is_nan(self) -> bool { false }
            #[inline(always)]
            fn into_partial(self) -> Partial { Partial { integer: self.into(), ..Partial::default() } }
            #[inline(always)]
            fn from_partial(partial: Partial) -> Self { partial.integer as Self }
            #[inline(always)]
            fn float(self) -> Option<f64> { None }
            fn mean(self, _count: usize) -> Self { unreachable!("a mean takes floats") }
        }
    )*};
}

terms! {
    f32, i32;
    f64, i64;
}

pub trait Reducer {
    type Term;
    type Result;

    fn new() -> Self;
    fn add(&mut self, span: &Span, group: usize, terms: [Self::Term; GROUP]);
    fn finish(self) -> Partial;
    fn join(earlier: Partial, later: Partial) -> Partial;
    /// For a whole row of so many items.
    fn result(partial: Partial, count: usize) -> Self::Result;
}

/// With `neutral` in the lanes that are padding.
#[inline(always)]
fn padded<T: Term>(span: &Span, terms: [T; GROUP], neutral: T) -> [T; GROUP] {
    lanes(|lane| select(span.live[lane] != 0, terms[lane], neutral))
}

/// A term meets 7 roundings in its batch and 5 across the lanes, and the totals add 3 more.
pub struct Sum<T, const IS_MEAN: bool> {
    batch: [T; GROUP],
    groups: usize,
    totals: [f64; GROUP],
    lost: [f64; GROUP],
}

impl<T: Term, const IS_MEAN: bool> Sum<T, IS_MEAN> {
    #[inline(always)]
    fn end_batch(&mut self) {
        if T::default().float().is_none() {
            return;
        }
        let batch = black_box(self.batch);
        for (lane, term) in batch.into_iter().enumerate() {
            let term = term.float().unwrap_or_default();
            if size_of::<T>() < size_of::<f64>() {
                self.totals[lane] += term;
            } else {
                let total =
                    Compensated { sum: self.totals[lane], lost: self.lost[lane] }.plus(term);
                [self.totals[lane], self.lost[lane]] = [total.sum, total.lost];
            }
        }
        self.batch = [T::default(); GROUP];
    }
}

impl<T: Term, const IS_MEAN: bool> Reducer for Sum<T, IS_MEAN> {
    type Term = T;
    type Result = T;

    #[inline(always)]
    fn new() -> Self {
        Self { batch: [T::default(); GROUP], groups: 0, totals: [0.0; GROUP], lost: [0.0; GROUP] }
    }

    #[inline(always)]
    fn add(&mut self, span: &Span, _group: usize, terms: [T; GROUP]) {
        let terms = padded(span, terms, T::default());
        self.batch = lanes(|lane| self.batch[lane].plus(terms[lane]));
        self.groups += 1;
        if self.groups.is_multiple_of(BATCH_GROUPS) {
            self.end_batch();
        }
    }

    #[inline(always)]
    fn finish(mut self) -> Partial {
        if self.groups < BATCH_GROUPS || T::default().float().is_none() {
            return fold(self.batch, T::plus).into_partial();
        }
        self.end_batch();
        let totals: [f64; GROUP] =
            lanes(|lane| Compensated { sum: self.totals[lane], lost: self.lost[lane] }.value());
        fold(totals, f64::plus).into_partial()
    }

    fn join(earlier: Partial, later: Partial) -> Partial {
        let integer = earlier.integer.wrapping_add(later.integer);
        Partial { float: earlier.float.plus(later.float.value()), integer, column: 0 }
    }

    #[inline(always)]
    fn result(partial: Partial, count: usize) -> T {
        let sum = T::from_partial(partial);
        if IS_MEAN { sum.mean(count) } else { sum }
    }
}

/// Whether a term replaces the best so far. Any number replaces a NaN.
#[inline(always)]
fn beats<T: Term, const IS_MAX: bool>(term: T, best: T) -> bool {
    let is_no_better = if IS_MAX { term <= best } else { term >= best };
    !is_no_better & !term.is_nan()
}

/// The least or the greatest term.
pub struct Extreme<T, const IS_MAX: bool>([T; GROUP]);

impl<T: Term, const IS_MAX: bool> Extreme<T, IS_MAX> {
    const WORST: T = T::WORST[IS_MAX as usize];

    #[inline(always)]
    fn better(best: T, term: T) -> T {
        select(beats::<T, IS_MAX>(term, best), term, best)
    }
}

impl<T: Term, const IS_MAX: bool> Reducer for Extreme<T, IS_MAX> {
    type Term = T;
    type Result = T;

    #[inline(always)]
    fn new() -> Self {
        Self([Self::WORST; GROUP])
    }

    #[inline(always)]
    fn add(&mut self, span: &Span, _group: usize, terms: [T; GROUP]) {
        let terms = padded(span, terms, Self::WORST);
        self.0 = lanes(|lane| Self::better(self.0[lane], terms[lane]));
    }

    #[inline(always)]
    fn finish(self) -> Partial {
        fold(self.0, Self::better).into_partial()
    }

    fn join(earlier: Partial, later: Partial) -> Partial {
        if beats::<T, IS_MAX>(T::from_partial(later), T::from_partial(earlier)) {
            later
        } else {
            earlier
        }
    }

    #[inline(always)]
    fn result(partial: Partial, _count: usize) -> T {
        T::from_partial(partial)
    }
}

/// The first column that has it, or 0 if all are NaN.
pub struct Position<T, const IS_MAX: bool> {
    best: Extreme<T, IS_MAX>,
    /// The first column of the group in which each lane found its best.
    groups: [i32; GROUP],
}

impl<T: Term, const IS_MAX: bool> Reducer for Position<T, IS_MAX> {
    type Term = T;
    type Result = i32;

    #[inline(always)]
    fn new() -> Self {
        Self { best: Extreme::new(), groups: [0; GROUP] }
    }

    #[inline(always)]
    fn add(&mut self, span: &Span, group: usize, terms: [T; GROUP]) {
        let terms = padded(span, terms, Extreme::<T, IS_MAX>::WORST);
        let best = self.best.0;
        self.groups = lanes(|lane| {
            select(beats::<T, IS_MAX>(terms[lane], best[lane]), group as i32, self.groups[lane])
        });
        self.best.0 = lanes(|lane| Extreme::<T, IS_MAX>::better(best[lane], terms[lane]));
    }

    /// If nothing has beaten the worst it gives 0, and never wins a join with an earlier span.
    #[inline(always)]
    fn finish(self) -> Partial {
        let (bests, groups) = (black_box(self.best.0), black_box(self.groups));
        let best = fold(bests, Extreme::<T, IS_MAX>::better);
        let columns: [i32; GROUP] = lanes(|lane| {
            select(bests[lane] == best, groups[lane].wrapping_add(lane as i32), i32::MAX)
        });
        Partial {
            column: if best.is_nan() { 0 } else { fold(columns, i32::min) },
            ..best.into_partial()
        }
    }

    fn join(earlier: Partial, later: Partial) -> Partial {
        Extreme::<T, IS_MAX>::join(earlier, later)
    }

    #[inline(always)]
    fn result(partial: Partial, _count: usize) -> i32 {
        partial.column
    }
}
