//! Reductions over a row. Each lane of a group has its own, until the span ends.
//!
//! Lanes leave a loop through `black_box`. Without that, the compiler orders them to suit what follows,
//! and fills the loop with shuffles.

use std::hint::{black_box, select_unpredictable as select};

use super::span::{GROUP, Span};
use crate::vector::{Compensated, Unit, fold, fold_to_eight, lanes, seldom};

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
    /// No number is less than the first, or greater than the second.
    const LIMITS: [Self; 2];

    fn plus(self, other: Self) -> Self;
    fn is_nan(self) -> bool;
    fn into_partial(self) -> Partial;
    fn from_partial(partial: Partial) -> Self;
    /// Nothing for an integer, whose sums lose nothing.
    fn float(self) -> Option<f64>;
    fn mean(self, count: usize) -> Self;

    #[inline(always)]
    fn sum_to_eight(_unit: impl Unit, terms: [Self; GROUP]) -> [Self; 8] {
        fold_to_eight(terms, Self::plus)
    }
}

macro_rules! terms {
    ($($float:ty { $($own:item)* } $integer:ty;)*) => {$(
        impl Term for $float {
            const WORST: [Self; 2] = [Self::NAN; 2];
            const LIMITS: [Self; 2] = [Self::NEG_INFINITY, Self::INFINITY];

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
            $($own)*
        }

        impl Term for $integer {
            const WORST: [Self; 2] = [Self::MAX, Self::MIN];
            const LIMITS: [Self; 2] = [Self::MIN, Self::MAX];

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
    f32 {
        #[inline(always)]
        fn sum_to_eight(unit: impl Unit, terms: [f32; GROUP]) -> [f32; 8] { unit.sum_to_eight(terms) }
    } i32;
    f64 {} i64;
}

pub trait Reducer {
    type Term;
    type Result;

    fn new() -> Self;
    fn add(&mut self, unit: impl Unit, span: &Span, group: usize, terms: [Self::Term; GROUP]);
    fn finish(self) -> Partial;
    fn join(earlier: Partial, later: Partial) -> Partial;
    /// For a whole row of so many items.
    fn result(partial: Partial, count: usize) -> Self::Result;
}

/// With `neutral` in the lanes that are padding.
#[inline(always)]
fn padded<T: Term>(span: &Span, terms: [T; GROUP], neutral: T) -> [T; GROUP] {
    let Some(live) = span.live else { return terms };
    seldom();
    lanes(|lane| select(live[lane] != 0, terms[lane], neutral))
}

/// A term meets 7 roundings in its batch and 5 across the lanes, and the totals add 3 more.
pub struct Sum<T, const IS_MEAN: bool> {
    batch: [T; GROUP],
    groups: usize,
    totals: [f64; 8],
    lost: [f64; 8],
}

impl<T: Term, const IS_MEAN: bool> Sum<T, IS_MEAN> {
    #[inline(always)]
    fn end_batch(&mut self, batch: [T; 8]) {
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
        Self { batch: [T::default(); GROUP], groups: 0, totals: [0.0; _], lost: [0.0; _] }
    }

    #[inline(always)]
    fn add(&mut self, unit: impl Unit, span: &Span, _group: usize, terms: [T; GROUP]) {
        let terms = padded(span, terms, T::default());
        self.batch = lanes(|lane| self.batch[lane].plus(terms[lane]));
        self.groups += 1;
        if self.groups.is_multiple_of(BATCH_GROUPS) && T::default().float().is_some() {
            self.end_batch(T::sum_to_eight(unit, self.batch));
        }
    }

    #[inline(always)]
    fn finish(mut self) -> Partial {
        if self.groups < BATCH_GROUPS || T::default().float().is_none() {
            return fold(self.batch, T::plus).into_partial();
        }
        self.end_batch(fold_to_eight(self.batch, T::plus));
        let totals: [f64; 8] =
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

#[inline(always)]
fn better<T: Term, const IS_MAX: bool>(best: T, term: T) -> T {
    select(beats::<T, IS_MAX>(term, best), term, best)
}

/// The same in one instruction, for a best that is a number.
#[inline(always)]
fn further<T: Term, const IS_MAX: bool>(best: T, term: T) -> T {
    select(if IS_MAX { term > best } else { term < best }, term, best)
}

/// The least or the greatest term.
///
/// It follows both, each from the opposite limit. They cross only if there is nothing but NaN, and
/// that takes fewer instructions than looking for it in each term.
pub struct Extreme<T, const IS_MAX: bool> {
    least: [T; GROUP],
    greatest: [T; GROUP],
}

impl<T: Term, const IS_MAX: bool> Reducer for Extreme<T, IS_MAX> {
    type Term = T;
    type Result = T;

    #[inline(always)]
    fn new() -> Self {
        Self { least: [T::LIMITS[1]; GROUP], greatest: [T::LIMITS[0]; GROUP] }
    }

    #[inline(always)]
    fn add(&mut self, _unit: impl Unit, span: &Span, _group: usize, terms: [T; GROUP]) {
        let terms = padded(span, terms, T::WORST[IS_MAX as usize]);
        self.least = lanes(|lane| further::<T, false>(self.least[lane], terms[lane]));
        self.greatest = lanes(|lane| further::<T, true>(self.greatest[lane], terms[lane]));
    }

    #[inline(always)]
    fn finish(self) -> Partial {
        let ends = [fold(self.least, further::<T, false>), fold(self.greatest, further::<T, true>)];
        (if ends[0] <= ends[1] { ends } else { T::WORST })[IS_MAX as usize].into_partial()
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
    best: [T; GROUP],
    /// The first column of the group in which each lane found its best.
    groups: [i32; GROUP],
}

impl<T: Term, const IS_MAX: bool> Reducer for Position<T, IS_MAX> {
    type Term = T;
    type Result = i32;

    #[inline(always)]
    fn new() -> Self {
        Self { best: [T::WORST[IS_MAX as usize]; GROUP], groups: [0; GROUP] }
    }

    #[inline(always)]
    fn add(&mut self, _unit: impl Unit, span: &Span, group: usize, terms: [T; GROUP]) {
        let terms = padded(span, terms, T::WORST[IS_MAX as usize]);
        for (lane, &term) in terms.iter().enumerate() {
            let wins = beats::<T, IS_MAX>(term, self.best[lane]);
            // Groups come in order, so a maximum serves, and it is cheaper than a blend.
            self.groups[lane] = self.groups[lane].max(group as i32 & -i32::from(wins));
            self.best[lane] = select(wins, term, self.best[lane]);
        }
    }

    /// If nothing has beaten the worst it gives 0, and never wins a join with an earlier span.
    #[inline(always)]
    fn finish(self) -> Partial {
        let (bests, groups) = (black_box(self.best), black_box(self.groups));
        let best = fold(bests, better::<T, IS_MAX>);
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
