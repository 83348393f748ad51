//! What a product or an attention reads.

use std::fmt;

use tilebake_dispatch::internal::{AttentionOperand, Binding, Bindings};

use super::memory::Handle;
use super::{Buffer, Element, Groups, Packed};
use crate::Operand;

/// What B can be: a [`Buffer`], or [`Packed`] weights.
pub trait Factor {
    #[doc(hidden)]
    fn handle(&self) -> &Handle;
}

impl<E: Element> Factor for Buffer<E> {
    fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Factor for Packed {
    fn handle(&self) -> &Handle {
        &self.handle
    }
}

/// All that a product reads. It is checked at the call.
#[derive(Clone, Copy)]
#[must_use]
pub struct Inputs<'a>(pub(super) Bindings<&'a Handle>);

impl<'a> Inputs<'a> {
    /// For D = alpha A B + beta D. On the CPU, A may be f32 where the product's type has 16 bits.
    pub fn new<E: Element>(a: &'a Buffer<E>, b: &'a dyn Factor) -> Self {
        Self(Bindings::EMPTY.with(Operand::A, &a.handle).with(Operand::B, b.handle()))
    }

    /// Reads C from a buffer of its own, with C's pitch and strides.
    pub fn with_c<E: Element>(self, c: &'a Buffer<E>) -> Self {
        Self(self.0.with(Operand::C, &c.handle))
    }

    /// Gives the B of an epilogue's second product.
    pub fn with_second(self, b: &'a dyn Factor) -> Self {
        Self(self.0.with(Operand::SecondB, b.handle()))
    }

    /// Gives the epilogue's `PerRow`, `PerColumn` or `Matrix` of this name.
    pub fn with<E: Element>(self, name: &'static str, values: &'a Buffer<E>) -> Self {
        Self(self.0.with_named(name, Binding::Buffer(&values.handle)))
    }

    /// Gives the epilogue's `Scalar` of this name. It is rounded to the scalar's type.
    pub fn with_scalar(self, name: &'static str, value: impl Into<f64>) -> Self {
        Self(self.0.with_named(name, Binding::Scalar(value.into())))
    }

    /// Gives the table for a product with indexed rows. An index that is negative or past the rows of D
    /// skips its row. No other may stand twice: the CPU refuses that, and a GPU writes either row.
    pub fn with_rows(self, table: &'a Buffer<i32>) -> Self {
        Self(self.0.with(Operand::RowIndices, &table.handle))
    }

    /// Gives the routing of a grouped product.
    pub fn with_groups(self, groups: &'a Groups) -> Self {
        Self(self.0.with_groups(&groups.handle, groups.table))
    }
}

impl fmt::Debug for Inputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inputs").finish_non_exhaustive()
    }
}

/// All that an attention reads. It is checked at the call.
#[derive(Clone, Copy)]
#[must_use]
pub struct AttentionInputs<'a>(pub(super) [Option<&'a Handle>; AttentionOperand::ALL.len()]);

impl<'a> AttentionInputs<'a> {
    /// The queries, and the two halves of the cache.
    pub fn new<E: Element>(q: &'a Buffer<E>, k: &'a Buffer<E>, v: &'a Buffer<E>) -> Self {
        use AttentionOperand::{K, Q, V};
        Self([None; _]).with(Q, q).with(K, k).with(V, v)
    }

    /// Gives the first token of each sequence, and the end of the last. Without them, the sequences
    /// have equal shares of the tokens.
    pub fn with_query_starts(self, starts: &'a Buffer<i32>) -> Self {
        self.with(AttentionOperand::QueryStarts, starts)
    }

    /// Gives the keys of each sequence, those of its queries included. Without them, each has the most.
    pub fn with_key_lengths(self, lengths: &'a Buffer<i32>) -> Self {
        self.with(AttentionOperand::KeyLengths, lengths)
    }

    /// Gives each sequence's pages, for an entry that has a `page_size`.
    pub fn with_page_table(self, table: &'a Buffer<i32>) -> Self {
        self.with(AttentionOperand::PageTable, table)
    }

    /// Gives a logit for each head, for an entry that has `sinks`.
    pub fn with_sinks(self, sinks: &'a Buffer<f32>) -> Self {
        self.with(AttentionOperand::Sinks, sinks)
    }

    fn with<E>(mut self, operand: AttentionOperand, buffer: &'a Buffer<E>) -> Self {
        self.0[operand as usize] = Some(&buffer.handle);
        self
    }
}

impl fmt::Debug for AttentionInputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AttentionInputs").finish_non_exhaustive()
    }
}
