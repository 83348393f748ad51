//! What a call gives an attention: cudarc's buffers, or raw addresses.

use std::fmt;

use cudarc::driver::sys::CUdeviceptr;
use tilebake_dispatch::internal::AttentionOperand;

use crate::cuda::memory::buffer::sealed::Buffer;
use crate::{Element, Input};

/// Something for each operand that a call gives.
pub(crate) type Given<T> = [Option<T>; AttentionOperand::ALL.len()];

/// The buffers that an attention reads.
#[derive(Clone, Copy)]
#[must_use]
pub struct AttentionInputs<'a>(pub(super) Given<&'a dyn Buffer>);

impl<'a> AttentionInputs<'a> {
    /// The queries, and the two halves of the cache.
    pub fn new<T: Element>(
        q: &'a impl Input<T>,
        k: &'a impl Input<T>,
        v: &'a impl Input<T>,
    ) -> Self {
        Self([None; _])
            .with(AttentionOperand::Q, q)
            .with(AttentionOperand::K, k)
            .with(AttentionOperand::V, v)
    }

    /// With the first token of each sequence, and then the end of the last: `sequences + 1` numbers
    /// that never fall. Without them, the sequences have equal shares of the plan's tokens.
    pub fn with_query_starts(self, query_starts: &'a impl Input<i32>) -> Self {
        self.with(AttentionOperand::QueryStarts, query_starts)
    }

    /// With the keys of each sequence, those of its queries included. Without them, each has the
    /// plan's most.
    pub fn with_key_lengths(self, key_lengths: &'a impl Input<i32>) -> Self {
        self.with(AttentionOperand::KeyLengths, key_lengths)
    }

    /// With a row for each sequence that lists its pages in order. A paged cache needs it.
    pub fn with_page_table(self, page_table: &'a impl Input<i32>) -> Self {
        self.with(AttentionOperand::PageTable, page_table)
    }

    /// With a logit for each head. An entry with `sinks = true` needs them.
    pub fn with_sinks(self, sinks: &'a impl Input<f32>) -> Self {
        self.with(AttentionOperand::Sinks, sinks)
    }

    fn with(mut self, operand: AttentionOperand, buffer: &'a dyn Buffer) -> Self {
        self.0[operand as usize] = Some(buffer);
        self
    }
}

impl fmt::Debug for AttentionInputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let given = AttentionOperand::ALL.into_iter().filter(|&own| self.0[own as usize].is_some());
        f.debug_list().entries(given).finish()
    }
}

/// The addresses of an attention's operands, for [`AttentionPlan::run_raw`](crate::AttentionPlan::run_raw).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AttentionPointers(pub(crate) Given<CUdeviceptr>);

impl AttentionPointers {
    /// The queries, the two halves of the cache, and the output.
    pub const fn new(q: CUdeviceptr, k: CUdeviceptr, v: CUdeviceptr, out: CUdeviceptr) -> Self {
        Self([None; _])
            .with(AttentionOperand::Q, q)
            .with(AttentionOperand::K, k)
            .with(AttentionOperand::V, v)
            .with(AttentionOperand::Out, out)
    }

    /// As [`AttentionInputs::with_query_starts`].
    pub const fn with_query_starts(self, query_starts: CUdeviceptr) -> Self {
        self.with(AttentionOperand::QueryStarts, query_starts)
    }

    /// As [`AttentionInputs::with_key_lengths`].
    pub const fn with_key_lengths(self, key_lengths: CUdeviceptr) -> Self {
        self.with(AttentionOperand::KeyLengths, key_lengths)
    }

    /// As [`AttentionInputs::with_page_table`].
    pub const fn with_page_table(self, page_table: CUdeviceptr) -> Self {
        self.with(AttentionOperand::PageTable, page_table)
    }

    /// As [`AttentionInputs::with_sinks`].
    pub const fn with_sinks(self, sinks: CUdeviceptr) -> Self {
        self.with(AttentionOperand::Sinks, sinks)
    }

    /// With the second output of [`AttentionPlan::run_with_lse`](crate::AttentionPlan::run_with_lse).
    pub const fn with_lse(self, lse: CUdeviceptr) -> Self {
        self.with(AttentionOperand::Lse, lse)
    }

    #[doc(hidden)]
    pub const fn with(mut self, operand: AttentionOperand, address: CUdeviceptr) -> Self {
        self.0[operand as usize] = Some(address);
        self
    }
}
