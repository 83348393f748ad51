//! The part of a product that names it in a message.

use super::epilogue::Epilogue;
use crate::message::Message;
use crate::types::{DType, Layout, Math, Scaling};

/// One of a product's sizes.
#[derive(Clone, Copy)]
pub(crate) enum Size {
    M,
    N,
    K,
    Batch,
}

impl Size {
    pub(crate) const ALL: [Self; 4] = [Self::M, Self::N, Self::K, Self::Batch];

    /// As a manifest and the `with_` methods spell it.
    pub(crate) const fn name(self) -> &'static str {
        ["m", "n", "k", "batch"][self as usize]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outline {
    pub(crate) m: usize,
    pub(crate) n: usize,
    pub(crate) k: usize,
    pub(crate) batches: [usize; 2],
    /// The sizes that nobody has given. Each of them holds 0.
    pub(crate) unset: Sizes,
    pub(crate) dtype: DType,
    pub(crate) output: DType,
    pub(crate) layout: Layout,
    pub(crate) column_major: bool,
    pub(crate) math: Math,
    pub(crate) scaling: Scaling,
    pub(crate) epilogue: Epilogue,
    pub(crate) indexed_rows: bool,
}

impl Outline {
    pub(crate) const fn count(&self) -> u64 {
        (self.batches[0] as u64).saturating_mul(self.batches[1] as u64)
    }

    pub(crate) const fn size(&self, size: Size) -> u64 {
        [self.m as u64, self.n as u64, self.k as u64, self.count()][size as usize]
    }

    const fn write_size(&self, out: &mut Message, size: Size, after: &str) {
        if self.unset.has(size) { out.text("?") } else { out.number(self.size(size)) }.text(after);
    }

    pub(crate) const fn describe(&self, out: &mut Message) {
        if self.count() != 1 {
            self.write_size(out, Size::Batch, " of ");
        }
        self.write_size(out, Size::M, "x");
        self.write_size(out, Size::N, "x");
        self.write_size(out, Size::K, " ");
        out.text(self.dtype.name_under(self.math));
        if self.output as u8 != self.dtype as u8 {
            out.text("->").text(self.output.name());
        }
        out.text(" ").text(self.layout.name());
        if self.column_major {
            out.text(", column-major");
        }
        if !matches!(self.scaling, Scaling::None) {
            out.text(", ").text(self.scaling.name()).text(" scales");
        }
        if matches!(self.math, Math::FastAccumulation) {
            out.text(", fast sums");
        }
        if !self.epilogue.is_none() {
            out.text(", epilogue ").text(self.epilogue.name());
        }
        if self.indexed_rows {
            out.text(", indexed rows");
        }
    }
}
