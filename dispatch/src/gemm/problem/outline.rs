//! The part of a product that names it in a message.

use super::signature::Signature;
use crate::message::Message;
use crate::types::{Math, Scaling, Size, Sizes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outline {
    pub(crate) m: usize,
    pub(crate) n: usize,
    pub(crate) k: usize,
    /// The products of the batch.
    pub(crate) count: u64,
    /// The sizes that nobody has given. Each of them holds 0.
    pub(crate) unset: Sizes,
    /// In the caller's terms, if it is column-major.
    pub(crate) signature: Signature,
    pub(crate) column_major: bool,
}

impl Outline {
    pub(crate) const fn size(&self, size: Size) -> u64 {
        [self.m as u64, self.n as u64, self.k as u64, self.count][size as usize]
    }

    #[inline(never)]
    const fn write_size(&self, out: &mut Message, size: Size, after: &str) {
        if self.unset.has(size) { out.text("?") } else { out.number(self.size(size)) }.text(after);
    }

    pub(crate) const fn describe(&self, out: &mut Message) {
        let Signature {
            dtype,
            weights,
            groups,
            output,
            layout,
            math,
            scaling,
            epilogue,
            indexed_rows,
        } = self.signature;
        if self.count != 1 {
            self.write_size(out, Size::Batch, " of ");
        }
        self.write_size(out, Size::M, "x");
        self.write_size(out, Size::N, "x");
        self.write_size(out, Size::K, " ");
        out.text(dtype.name_under(math));
        if let Some(weights) = weights {
            weights.describe(out.text("*"));
        }
        if output as u8 != dtype as u8 {
            out.text("->").text(output.name());
        }
        out.text(" ").text(layout.name());
        if self.column_major {
            out.text(", column-major");
        }
        if !matches!(scaling, Scaling::None) {
            out.text(", ").text(scaling.name()).text(" scales");
        }
        if matches!(math, Math::FastAccumulation) {
            out.text(", fast sums");
        } else if matches!(math, Math::Int8) {
            out.text(", int8 math");
        }
        if !epilogue.is_none() {
            out.text(", epilogue ").text(epilogue.name());
        }
        if let Some(groups) = groups {
            out.text(", ").number(groups as u64).text(" groups");
        }
        if indexed_rows {
            out.text(", indexed rows");
        }
    }
}
