//! What a call reads.

use std::fmt;

use tilebake_dispatch::internal::{Binding, Bindings, Operand};

use super::{Groups, Packed, RowIndices};
use crate::Element;
use crate::element::Slice;

/// What is given for one operand. No path outside this crate leads to it.
#[derive(Clone, Copy)]
pub enum Buffer<'a> {
    Slice(Slice<'a>),
    Packed(&'a Packed),
    Rows(&'a RowIndices),
    Groups(&'a Groups),
}

/// Nor does any lead to this.
pub trait AsBuffer {
    fn as_buffer(&self) -> Buffer<'_>;
}

/// What B can be: a slice, array or `Vec` of an [`Element`], or [`Packed`] weights.
pub trait Weights: AsBuffer {}

impl<W: AsBuffer + ?Sized> Weights for W {}

impl<T: Element> AsBuffer for [T] {
    fn as_buffer(&self) -> Buffer<'_> {
        Buffer::Slice(Slice::new(self))
    }
}

impl<T: Element, const N: usize> AsBuffer for [T; N] {
    fn as_buffer(&self) -> Buffer<'_> {
        self.as_slice().as_buffer()
    }
}

impl<T: Element> AsBuffer for Vec<T> {
    fn as_buffer(&self) -> Buffer<'_> {
        self.as_slice().as_buffer()
    }
}

impl AsBuffer for Packed {
    fn as_buffer(&self) -> Buffer<'_> {
        Buffer::Packed(self)
    }
}

impl<W: AsBuffer + ?Sized> AsBuffer for &W {
    fn as_buffer(&self) -> Buffer<'_> {
        (**self).as_buffer()
    }
}

/// All that a call reads, for [`Plan::run_with`](crate::Plan::run_with). It is checked at the call.
#[derive(Clone, Copy)]
#[must_use]
pub struct Inputs<'a>(pub(crate) Bindings<Buffer<'a>>);

impl<'a> Inputs<'a> {
    /// For D = alpha A B + beta D. B has the product's type. So has A, or with a 16-bit B it may be
    /// f32 or bf16.
    pub fn new<T: Element>(a: &'a [T], b: &'a (impl Weights + ?Sized)) -> Self {
        Self(Bindings::EMPTY.with(Operand::A, a.as_buffer()).with(Operand::B, b.as_buffer()))
    }

    /// Reads C from a slice of its own, with C's pitch and strides.
    pub fn with_c<T: Element>(self, c: &'a [T]) -> Self {
        Self(self.0.with(Operand::C, c.as_buffer()))
    }

    /// Gives the B of an epilogue's second product.
    pub fn with_second(self, b: &'a (impl Weights + ?Sized)) -> Self {
        Self(self.0.with(Operand::SecondB, b.as_buffer()))
    }

    /// Gives the epilogue's `PerRow`, `PerColumn` or `Matrix` of this name.
    pub fn with<T: Element>(self, name: &'static str, values: &'a [T]) -> Self {
        Self(self.0.with_named(name, Binding::Buffer(values.as_buffer())))
    }

    /// Gives the epilogue's `Scalar` of this name. It is rounded to the scalar's type.
    pub fn with_scalar(self, name: &'static str, value: impl Into<f64>) -> Self {
        Self(self.0.with_named(name, Binding::Scalar(value.into())))
    }

    /// Gives the table for a product with indexed rows.
    pub fn with_rows(self, rows: &'a RowIndices) -> Self {
        Self(self.0.with(Operand::RowIndices, Buffer::Rows(rows)))
    }

    /// Gives the table of a grouped product.
    pub fn with_groups(self, groups: &'a Groups) -> Self {
        Self(self.0.with_groups(Buffer::Groups(groups), groups.table))
    }
}

impl fmt::Debug for Inputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inputs").finish_non_exhaustive()
    }
}
