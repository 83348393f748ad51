//! How a product lies outside the shape that a kernel was baked for.

use core::ptr;

use crate::gemm::Kernel;
use crate::gemm::problem::{Outline, Shape, within};
use crate::message::Message;
use crate::types::Size;

/// A kernel that would run a product, were it not for its shape.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShapeMiss(pub(crate) &'static Kernel);

impl PartialEq for ShapeMiss {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Eq for ShapeMiss {}

impl ShapeMiss {
    /// The declared range of a size, in the product's terms, if the product is not within it.
    const fn missed(self, gemm: &Outline, size: Size) -> Option<[u32; 2]> {
        let Some(shape) = self.0.config().shape else { return None };
        let Shape { m, n, k, batch } = if gemm.column_major { shape.mirrored() } else { shape };
        let range = [m, n, k, batch][size as usize];
        if within(range, gemm.size(size)) { None } else { Some(range) }
    }

    /// Least for the shape that the caller most likely meant: the one with the fewest wrong sizes,
    /// then the fewest wrong among those that it fixes, and then the nearest ranges.
    pub(crate) const fn distance(self, gemm: &Outline) -> u128 {
        let mut distance = 0;
        let mut sizes = Size::ALL.as_slice();
        while let &[size, ref others @ ..] = sizes {
            if let Some([least, most]) = self.missed(gemm, size) {
                let given = gemm.size(size);
                let gap = given.abs_diff(if given < least as u64 { least } else { most } as u64);
                distance += (1 << 80) + (((least == most) as u128) << 72) + gap as u128;
            }
            sizes = others;
        }
        distance
    }

    /// As in "`qkv` is declared for m = 1..=8, not 9".
    pub(crate) const fn describe(self, gemm: &Outline, out: &mut Message) {
        out.text("`").text(self.0.entry()).text("` is declared");
        let mut lead = " for ";
        let mut sizes = Size::ALL.as_slice();
        while let &[size, ref others @ ..] = sizes {
            if let Some([least, most]) = self.missed(gemm, size) {
                out.text(lead).text(size.name()).text(" = ").number(least as u64);
                if least != most {
                    out.text("..=").number(most as u64);
                }
                out.text(", not ").number(gemm.size(size));
                lead = ", and for ";
            }
            sizes = others;
        }
    }
}
