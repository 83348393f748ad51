//! The sizes of a product, by name.

use crate::message::Message;

/// The largest size or pitch.
pub(crate) const MAX_EXTENT: usize = i32::MAX as usize;

named_enum! {
    /// One of a product's sizes. The `with_` methods have the same names.
    #[derive(Clone, Copy)]
    pub(crate) enum Size {
        M = "m",
        N = "n",
        K = "k",
        Batch = "batch",
    }
}

/// A set of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes(u8);

impl Sizes {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) const fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) const fn has(self, size: Size) -> bool {
        self.0 >> size as u8 & 1 != 0
    }

    pub(crate) const fn set(&mut self, size: Size, is_in: bool) {
        self.0 = self.0 & !(1 << size as u8) | (is_in as u8) << size as u8;
    }

    /// Their names, each between `before` and `after`, with "and" between them.
    pub(crate) const fn list(mut self, out: &mut Message, before: &str, after: &str) {
        while !self.is_empty() {
            let size = Size::ALL[self.0.trailing_zeros() as usize];
            self.set(size, false);
            out.text(before).text(size.name()).text(after).text(match self.0.count_ones() {
                0 => "",
                1 => " and ",
                _ => ", ",
            });
        }
    }
}
