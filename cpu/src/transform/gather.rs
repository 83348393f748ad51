//! Reads of a closure's `Table`.

use std::mem::MaybeUninit;

use super::GROUP;
use crate::math::Integer;
use crate::vector::{Item, Unit, lanes};

#[derive(Clone, Copy)]
pub struct Table<'a, T>(pub(super) &'a [T]);

impl<T: Item> Table<'_, T> {
    /// Past either end it gives 0.
    #[inline(always)]
    pub fn read(self, index: impl Integer) -> T::Wide {
        self.element(index).widen()
    }

    /// The same for a group, whose lanes read at these places among `LEN` neighbours.
    ///
    /// The places are constants, so this becomes one check, whole loads and a few shuffles.
    #[inline(always)]
    pub fn gather<const LEN: usize>(
        self,
        unit: impl Unit,
        start: impl Integer,
        places: &[u8; GROUP],
    ) -> [T::Wide; GROUP] {
        let [first, last]: [i64; 2] = [start.into(), start.offset(LEN as i32 - 1).into()];
        let rest = usize::try_from(first).ok().and_then(|first| self.0.get(first..));
        let mut copy = MaybeUninit::uninit();
        let window: &[T; LEN] = match rest.and_then(<[T]>::first_chunk) {
            // The last is less if the indices have wrapped.
            Some(window) if first <= last => window,
            _ => copy.write(self.window_at_an_end(start)),
        };
        T::widen_all(unit, lanes(|lane| window[usize::from(places[lane])]))
    }

    #[inline(always)]
    fn element(self, index: impl Integer) -> T {
        let found = usize::try_from(index.into()).ok().and_then(|index| self.0.get(index));
        found.copied().unwrap_or_default()
    }

    #[cold]
    #[inline(never)]
    fn window_at_an_end<const LEN: usize>(self, start: impl Integer) -> [T; LEN] {
        lanes(|place| self.element(start.offset(place as i32)))
    }
}
