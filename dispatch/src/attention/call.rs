//! The check of a call's operands against its attention, which the GPU and the CPU share.

use super::Attention;
use crate::gemm::call::{CallError, check_elements};
use crate::types::{DType, Format, Operand, Parameter};

/// One of the buffers of an attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttentionOperand {
    /// `[tokens, heads, head_dim]`.
    Q,
    /// `[pages, keys of a page, kv_heads, head_dim]`, or as its strides say.
    K,
    /// As K.
    V,
    /// The first token of each sequence, and the end of the last. Without it, all have equal shares.
    QueryStarts,
    /// The keys of each sequence. Without it, all have the most.
    KeyLengths,
    /// `[sequences, pages of a sequence]`.
    PageTable,
    /// A logit for each head.
    Sinks,
    /// As Q.
    Out,
    /// `[tokens, heads]`: the natural logarithm of each softmax's denominator. It may be left out.
    Lse,
}

impl AttentionOperand {
    /// In the order of `as usize`.
    pub const ALL: [Self; 9] = [
        Self::Q,
        Self::K,
        Self::V,
        Self::QueryStarts,
        Self::KeyLengths,
        Self::PageTable,
        Self::Sinks,
        Self::Out,
        Self::Lse,
    ];

    /// What stands for it in an error.
    pub const fn parameter(self) -> &'static Parameter {
        static NAMED: [Parameter; 9] = [
            Parameter::built_in("q"),
            Parameter::built_in("k"),
            Parameter::built_in("v"),
            Parameter::built_in("query_starts"),
            Parameter::built_in("key_lengths"),
            Parameter::built_in("page_table"),
            Parameter::built_in("sinks"),
            Parameter::built_in("out"),
            Parameter::built_in("lse"),
        ];
        &NAMED[self as usize]
    }
}

/// From the first element to past the last, for `inner` adjacent ones under these counts and strides.
const fn span(inner: usize, mut outer: &[[usize; 2]]) -> u64 {
    let mut span = inner as u64;
    while let [[count, stride], rest @ ..] = outer {
        if *count == 0 || inner == 0 {
            return 0;
        }
        span = span.saturating_add((*count as u64 - 1).saturating_mul(*stride as u64));
        outer = rest;
    }
    span
}

#[doc(hidden)]
impl Attention {
    /// The type of an operand's elements.
    pub const fn operand_dtype(&self, operand: AttentionOperand) -> DType {
        use AttentionOperand as O;
        match operand {
            O::Q | O::K | O::V | O::Out => self.dtype(),
            O::QueryStarts | O::KeyLengths | O::PageTable => DType::I32,
            O::Sinks | O::Lse => DType::F32,
        }
    }

    /// The elements that an operand's buffer must have.
    pub const fn span(&self, operand: AttentionOperand) -> u64 {
        use AttentionOperand as O;
        let token = self.heads() * self.head_dim();
        let strides = self.cache_strides();
        match operand {
            O::Q => span(token, &[[self.tokens(), self.q_pitch()]]),
            O::Out => span(token, &[[self.tokens(), self.out_pitch()]]),
            O::K | O::V => span(
                self.head_dim(),
                &[
                    [self.pages(), strides.page],
                    [self.page_size(), strides.key],
                    [self.kv_heads(), strides.head],
                ],
            ),
            O::QueryStarts => self.sequences() as u64 + 1,
            O::KeyLengths => self.sequences() as u64,
            O::PageTable => {
                span(self.pages_per_sequence(), &[[self.sequences(), self.table_pitch()]])
            }
            O::Sinks => self.heads() as u64,
            O::Lse => span(self.heads(), &[[self.tokens(), self.heads()]]),
        }
    }

    /// Checks that a call gives an operand if it must, and only if it may.
    pub fn check_presence(
        &self,
        operand: AttentionOperand,
        is_given: bool,
    ) -> Result<(), CallError> {
        use AttentionOperand as O;
        let is_wanted = match operand {
            O::Q | O::K | O::V | O::Out => true,
            O::QueryStarts => is_given || !self.tokens().is_multiple_of(self.sequences().max(1)),
            O::KeyLengths | O::Lse => is_given,
            O::PageTable => self.is_paged(),
            O::Sinks => self.variant().sinks,
        };
        let operand = Operand::Extra(operand.parameter());
        match (is_wanted, is_given) {
            (true, false) => Err(CallError::MissingOperand { operand }),
            (false, true) => Err(CallError::NeedlessOperand { operand }),
            _ => Ok(()),
        }
    }

    /// Checks all of a call's buffers. `given` has the type and length of each that there is.
    pub fn check_operands(
        &self,
        given: impl Fn(AttentionOperand) -> Option<(DType, usize)>,
    ) -> Result<(), CallError> {
        AttentionOperand::ALL.into_iter().try_for_each(|operand| {
            let buffer = given(operand);
            self.check_presence(operand, buffer.is_some())?;
            let Some((dtype, len)) = buffer else { return Ok(()) };
            let format = Format::Plain(self.operand_dtype(operand));
            check_elements(
                Operand::Extra(operand.parameter()),
                format,
                self.span(operand),
                dtype,
                len,
            )
        })
    }
}
