//! What a call reads.

use std::fmt;
use std::marker::PhantomData;

use tilebake_dispatch::{DType, Epilogue};

use crate::{Element, Packed, RowIndices};

/// A slice without its type.
#[derive(Clone, Copy)]
pub struct Slice<'a> {
    pub(crate) start: *const u8,
    pub(crate) len: usize,
    pub(crate) dtype: DType,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: it stands for a shared slice of numbers.
unsafe impl Send for Slice<'_> {}
// SAFETY: as above.
unsafe impl Sync for Slice<'_> {}

impl<'a> Slice<'a> {
    pub(crate) fn new<T: Element>(slice: &'a [T]) -> Self {
        let (start, len) = (slice.as_ptr().cast(), slice.len());
        Self { start, len, dtype: T::DTYPE, borrow: PhantomData }
    }
}

/// How B is held. No other crate can make one.
#[derive(Clone, Copy)]
pub enum Held<'a> {
    Stored(Slice<'a>),
    Packed(&'a Packed),
}

/// What B can be: a slice, array or `Vec` of an [`Element`], or [`Packed`] weights.
pub trait Weights {
    #[doc(hidden)]
    fn held(&self) -> Held<'_>;
}

impl<T: Element> Weights for [T] {
    fn held(&self) -> Held<'_> {
        Held::Stored(Slice::new(self))
    }
}

impl<T: Element, const N: usize> Weights for [T; N] {
    fn held(&self) -> Held<'_> {
        self.as_slice().held()
    }
}

impl<T: Element> Weights for Vec<T> {
    fn held(&self) -> Held<'_> {
        self.as_slice().held()
    }
}

impl Weights for Packed {
    fn held(&self) -> Held<'_> {
        Held::Packed(self)
    }
}

impl<W: Weights + ?Sized> Weights for &W {
    fn held(&self) -> Held<'_> {
        (**self).held()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Given<'a> {
    Slice(Slice<'a>),
    Scalar(f64),
}

/// All that a call reads, for [`Plan::run_with`](crate::Plan::run_with). It is checked at the call.
#[derive(Clone, Copy)]
#[must_use]
pub struct Inputs<'a> {
    pub(crate) a: Slice<'a>,
    pub(crate) b: Held<'a>,
    pub(crate) second: Option<Held<'a>>,
    pub(crate) c: Option<Slice<'a>>,
    pub(crate) rows: Option<&'a RowIndices>,
    /// One more than an epilogue can take, so that if they run out, one of them is unknown.
    pub(crate) named: [Option<(&'static str, Given<'a>)>; Epilogue::MAX_PARAMETERS + 1],
}

impl<'a> Inputs<'a> {
    /// For D = alpha A B + beta D. B has the product's type. So has A, or with a 16-bit B it may be
    /// f32 or bf16.
    pub fn new<T: Element>(a: &'a [T], b: &'a (impl Weights + ?Sized)) -> Self {
        Self { a: Slice::new(a), b: b.held(), second: None, c: None, rows: None, named: [None; _] }
    }

    /// Reads C from a slice of its own, with C's pitch and strides.
    pub fn with_c<T: Element>(self, c: &'a [T]) -> Self {
        Self { c: Some(Slice::new(c)), ..self }
    }

    /// Gives the B of an epilogue's second product.
    pub fn with_second(self, b: &'a (impl Weights + ?Sized)) -> Self {
        Self { second: Some(b.held()), ..self }
    }

    /// Gives the epilogue's `PerRow`, `PerColumn` or `Matrix` of this name.
    pub fn with<T: Element>(self, name: &'static str, values: &'a [T]) -> Self {
        self.with_named(name, Given::Slice(Slice::new(values)))
    }

    /// Gives the epilogue's `Scalar` of this name. It is rounded to the scalar's type.
    pub fn with_scalar(self, name: &'static str, value: impl Into<f64>) -> Self {
        self.with_named(name, Given::Scalar(value.into()))
    }

    /// Gives the table for a product with indexed rows.
    pub fn with_rows(self, rows: &'a RowIndices) -> Self {
        Self { rows: Some(rows), ..self }
    }

    /// A name that is given again replaces its earlier value.
    fn with_named(mut self, name: &'static str, given: Given<'a>) -> Self {
        let is_free = |slot: &&mut Option<_>| slot.is_none_or(|(taken, _)| taken == name);
        if let Some(slot) = self.named.iter_mut().find(is_free) {
            *slot = Some((name, given));
        }
        self
    }
}

impl fmt::Debug for Inputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inputs").finish_non_exhaustive()
    }
}
