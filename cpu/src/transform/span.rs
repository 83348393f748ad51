//! What a generated loop sees: some columns of one row, in whole groups.
//!
//! Only a job makes a span, for a call that has been checked, and only generated code is given one.
//! That code names each buffer's own type, so these methods do not check it again.

use std::cell::Cell;
use std::ops::Range;

use tilebake_dispatch::Transform;
use tilebake_dispatch::internal::MAX_CPU_REDUCTIONS;

use super::reduce::{Partial, Reducer};
use crate::memory::CACHE_LINE_BYTES;
use crate::vector::{Item, Unit, lanes};

/// The items that a loop takes at a time: a cache line of a 16-bit type, and two of the longest vectors.
pub const GROUP: usize = 32;

/// One parameter, in one row.
#[derive(Clone, Copy)]
pub(super) struct Source {
    /// The row's first element, or a table's.
    pub(super) start: *const u8,
    /// A table's elements, or a scalar's bits.
    pub(super) word: u64,
    /// How far past each load to prefetch: in a pass that reduces, and in one that writes.
    pub(super) ahead: [usize; 2],
}

/// One output, in one row.
#[derive(Clone, Copy)]
pub(super) struct Target {
    /// Null, if the row is skipped.
    pub(super) start: *mut u8,
    /// Whether whole lines should go past the caches.
    pub(super) streams: bool,
}

pub struct Span {
    pub(super) sources: [Source; Transform::MAX_PARAMETERS],
    pub(super) targets: [Target; Transform::MAX_OUTPUTS],
    pub(super) row: usize,
    pub(super) row_len: usize,
    /// A multiple of [`GROUP`] of them.
    pub(super) columns: Range<usize>,
    /// 0 for each lane that is only padding. The compiler would turn a count into a tree of branches.
    pub(super) live: [i32; GROUP],
    /// Whether this pass has reduced earlier columns of the row.
    pub(super) resumes: bool,
    /// Those of earlier passes are for the whole row, and this pass adds the span to its own.
    pub(super) reductions: [Cell<Partial>; MAX_CPU_REDUCTIONS],
}

#[derive(Clone, Copy)]
pub struct Table<'a, T>(&'a [T]);

impl<T: Item> Table<'_, T> {
    /// Past either end it gives 0.
    #[inline(always)]
    pub fn read(self, index: impl Into<i64>) -> T::Wide {
        let found = usize::try_from(index.into()).ok().and_then(|index| self.0.get(index));
        found.copied().unwrap_or_default().widen()
    }

    /// The same for a group's indices, given what each of them is, if they count up.
    #[inline(always)]
    pub fn gather<I: Into<i64>>(
        self,
        unit: impl Unit,
        index: impl Fn(usize) -> I,
    ) -> [T::Wide; GROUP] {
        let [first, last] = [index(0).into(), index(GROUP - 1).into()];
        let rest = usize::try_from(first).ok().and_then(|first| self.0.get(first..));
        match rest.and_then(<[T]>::first_chunk) {
            // The last is less if they have wrapped.
            Some(&run) if first < last => T::widen_all(unit, run),
            _ => lanes(|lane| self.read(index(lane))),
        }
    }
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

impl Span {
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

    /// A group's items.
    #[inline(always)]
    pub fn load<T: Item, const WRITES: bool>(
        &self,
        unit: impl Unit,
        parameter: usize,
        group: usize,
    ) -> [T::Wide; GROUP] {
        let Source { start, ahead, .. } = self.sources[parameter];
        let first = start.cast::<T>().wrapping_add(group);
        for line in 0..size_of::<[T; GROUP]>().div_ceil(CACHE_LINE_BYTES) {
            unit.prefetch(
                first
                    .cast::<u8>()
                    .wrapping_add(ahead[usize::from(WRITES)] + line * CACHE_LINE_BYTES),
            );
        }
        // SAFETY: the span has the group's items, and no other thread writes them.
        T::widen_all(unit, unsafe { first.cast::<[T; GROUP]>().read() })
    }

    #[inline(always)]
    pub fn store<T: Item>(
        &self,
        unit: impl Unit,
        output: usize,
        group: usize,
        values: [T::Written; GROUP],
    ) {
        let Target { start, streams } = self.targets[output];
        let first = start.cast::<T>().wrapping_add(group);
        let items = T::round_all(unit, values);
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
