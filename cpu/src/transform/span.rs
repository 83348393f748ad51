//! What a generated loop sees: some columns of one row, in whole groups.
//!
//! Only a job makes a span, for a call that has been checked, and only generated code is given one.
//! That code names each buffer's own type, so these methods do not check it again.

use std::cell::Cell;
use std::ops::Range;

use tilebake_dispatch::Transform;
use tilebake_dispatch::internal::{MAX_CPU_REDUCTIONS, ROW_SHARES};

use super::gather::Table;
use super::kept::Kept;
use super::reduce::{Partial, Reducer};
use crate::memory::CACHE_LINE_BYTES;
use crate::vector::{Answers, Item, Unit};

/// The items that a loop takes at a time: a cache line of a 16-bit type, and two of the longest vectors.
pub const GROUP: usize = 32;

/// One parameter, in one row.
#[derive(Clone, Copy)]
pub(super) struct Source {
    /// The row's first element, or a table's.
    pub(super) start: *const u8,
    /// A table's elements, or a scalar's bits.
    pub(super) word: u64,
    /// What is prefetched while that element is read.
    pub(super) fetched: *const u8,
    /// Whether that is a later row, of which each pass fetches its [`Share`].
    pub(super) shares_fetching: bool,
}

/// Some of a row's [`ROW_SHARES`].
type Share = Range<usize>;

/// One output, in one row.
#[derive(Clone, Copy)]
pub(super) struct Target {
    /// Null, if the row is skipped.
    pub(super) start: *mut u8,
    /// Whether whole lines should go past the caches.
    pub(super) streams: bool,
}

/// Those of earlier passes are for the whole row, and a pass adds each span to its own.
pub(super) type Reductions = [Cell<Partial>; MAX_CPU_REDUCTIONS];

/// It holds no cell itself, so the compiler knows that a loop's stores leave it as it is.
pub struct Span<'a> {
    pub(super) sources: [Source; Transform::MAX_PARAMETERS],
    pub(super) targets: [Target; Transform::MAX_OUTPUTS],
    pub(super) row: usize,
    pub(super) row_len: usize,
    /// A multiple of [`GROUP`] of them.
    pub(super) columns: Range<usize>,
    /// If some lanes are only padding, 0 for each of them. The compiler would turn a count into a tree
    /// of branches.
    pub(super) live: Option<&'a [i32; GROUP]>,
    /// Whether this pass has reduced earlier columns of the row.
    pub(super) resumes: bool,
    pub(super) reductions: &'a Reductions,
    pub(super) kept: Option<Kept<'a>>,
    /// Those of a call that is tabulated, and the parameter to look up.
    pub(super) answers: Option<(&'a Answers, usize)>,
}

/// The type of a scalar.
pub trait Scalar {
    fn from_word(bits: u64) -> Self;
}

macro_rules! scalars {
    ($($type:ty: |$bits:ident| $value:expr;)*) => {$(
        impl Scalar for $type {
            #[inline(always)]
            fn from_word($bits: u64) -> Self {
                $value
            }
        }
    )*};
}

scalars! {
    f32: |bits| Self::from_bits(bits as u32);
    f64: |bits| Self::from_bits(bits);
    i32: |bits| bits as Self;
    i64: |bits| bits as Self;
}

impl Span<'_> {
    /// The first column of each.
    #[inline(always)]
    pub fn groups(&self) -> impl Iterator<Item = usize> {
        let first = self.columns.start;
        (0..self.columns.len() / GROUP).map(move |nth| first + nth * GROUP)
    }

    #[inline(always)]
    pub fn row(&self) -> i64 {
        self.row as i64
    }

    /// A group's first column, for an entry whose groups are fixed. The compiler learns that its low
    /// bits are clear, and can then work out such things as `c % 2` for each lane.
    #[inline(always)]
    pub fn fixed_column(&self, group: usize) -> i64 {
        group as i64 & i64::MAX & -(GROUP as i64)
    }

    /// The number of a group's first item among all.
    #[inline(always)]
    pub fn index(&self, group: usize) -> i64 {
        (self.row * self.row_len + group) as i64
    }

    #[inline(always)]
    pub fn scalar<T: Scalar>(&self, parameter: usize) -> T {
        T::from_word(self.sources[parameter].word)
    }

    #[inline(always)]
    pub fn of_row<T: Item>(&self, parameter: usize) -> T::Wide {
        // SAFETY: the parameter has a value for this row.
        unsafe { self.sources[parameter].start.cast::<T>().read() }.widen()
    }

    #[inline(always)]
    pub fn table<T: Item>(&self, parameter: usize) -> Table<'_, T> {
        let Source { start, word: len, .. } = self.sources[parameter];
        // SAFETY: it is one of the call's slices, which is no output.
        Table(unsafe { std::slice::from_raw_parts(start.cast(), len as usize) })
    }

    #[inline(always)]
    pub fn kept(&self) -> Option<Kept<'_>> {
        self.kept
    }

    /// A group's items.
    #[inline(always)]
    pub fn load<T: Item>(
        &self,
        unit: impl Unit,
        parameter: usize,
        group: usize,
        share: Share,
    ) -> [T::Wide; GROUP] {
        T::widen_all(unit, self.read(unit, parameter, group, share))
    }

    /// The same for a loop in which the order of the lanes does not matter, since it has only such
    /// loads and stores.
    #[inline(always)]
    pub fn load_unordered(
        &self,
        unit: impl Unit,
        parameter: usize,
        group: usize,
        share: Share,
    ) -> [f32; GROUP] {
        unit.widen_bf16_unordered(self.read(unit, parameter, group, share))
    }

    /// A group's items as they are stored. `T` is a number of their size.
    #[inline(always)]
    pub(super) fn read<T>(
        &self,
        unit: impl Unit,
        parameter: usize,
        group: usize,
        share: Share,
    ) -> [T; GROUP] {
        let Source { start, fetched, shares_fetching, .. } = self.sources[parameter];
        let share = if shares_fetching { share } else { 0..ROW_SHARES };
        let fetched =
            fetched.wrapping_add(self.row_len * size_of::<T>() / ROW_SHARES * share.start);
        for line in 0..size_of::<[T; GROUP]>().div_ceil(CACHE_LINE_BYTES) {
            let bytes = group * size_of::<T>() + line * CACHE_LINE_BYTES;
            unit.prefetch(fetched.wrapping_add(bytes / ROW_SHARES * (share.end - share.start)));
        }
        let first = start.cast::<T>().wrapping_add(group);
        // SAFETY: the span has the group's items, and no other thread writes them.
        unsafe { first.cast::<[T; GROUP]>().read() }
    }

    #[inline(always)]
    pub fn store<T: Item>(
        &self,
        unit: impl Unit,
        output: usize,
        group: usize,
        values: [T::Written; GROUP],
    ) {
        self.write(unit, output, group, T::round_all(unit, values));
    }

    #[inline(always)]
    pub fn store_unordered(
        &self,
        unit: impl Unit,
        output: usize,
        group: usize,
        values: [f32; GROUP],
    ) {
        self.write(unit, output, group, unit.narrow_bf16_unordered(values));
    }

    /// Writes a group's items as they are stored. `T` is a number of their size.
    #[inline(always)]
    pub(super) fn write<T: Copy>(
        &self,
        unit: impl Unit,
        output: usize,
        group: usize,
        items: [T; GROUP],
    ) {
        let Target { start, streams } = self.targets[output];
        let first = start.cast::<T>().wrapping_add(group);
        // SAFETY: only this thread has the group's items of the row, and the job ends its streams.
        unsafe {
            if streams && size_of_val(&items) >= CACHE_LINE_BYTES {
                unit.stream(first.cast(), items);
            } else if !start.is_null() {
                first.cast::<[T; GROUP]>().write(items);
            }
        }
    }

    /// Writes an output that has one value for each row.
    #[inline(always)]
    pub fn set<T: Item>(&self, output: usize, value: T::Written) {
        // SAFETY: only this thread has the row.
        unsafe { self.targets[output].start.cast::<T>().write(T::round(value)) }
    }

    /// What an earlier pass made of the whole row.
    #[inline(always)]
    pub fn reduced<R: Reducer>(&self, number: usize) -> R::Result {
        R::result(self.reductions[number].get(), self.row_len)
    }

    #[inline(always)]
    pub fn give<R: Reducer>(&self, number: usize, reducer: R) {
        let (place, own) = (&self.reductions[number], reducer.finish());
        place.set(if self.resumes { R::join(place.get(), own) } else { own });
    }
}
