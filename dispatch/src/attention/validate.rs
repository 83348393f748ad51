//! Attentions that no kernel could run, whatever was baked.

use super::{Attention, AttentionOperand};
use crate::estimate::Split;
use crate::message::{Message, display_as_described};
use crate::types::MAX_EXTENT;

/// Why no kernel could run an [`Attention`], whatever was baked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InvalidAttention {
    /// Its sequences and tokens were never given.
    NoBatch,
    /// The most keys of a sequence were never given.
    NoKeys,
    /// Its cache is paged, and the number of pages was never given, or is 0.
    NoPages,
    /// It was given a number of pages, and its cache is contiguous.
    NotPaged,
    /// A size is above [`Attention::MAX_EXTENT`].
    TooLarge,
    /// The tokens of the output overlap.
    OutPitch,
    /// A pitch or the stride of a key is 2³¹ or more, or an operand spans 2⁶⁰ elements.
    Span,
    /// The scale is not a finite, positive number.
    Scale,
    /// The keys are to be split in 0 parts, or as a stream.
    Split,
}

impl InvalidAttention {
    pub(crate) const fn describe(self, out: &mut Message) -> &mut Message {
        out.text(match self {
            Self::NoBatch => "nothing has set the sequences and tokens; call `with_batch`",
            Self::NoKeys => "nothing has set the most keys of a sequence; call `with_max_keys`",
            Self::NoPages => "a paged cache needs 1 page or more; call `with_pages`",
            Self::NotPaged => "`with_pages` is for an entry that has a `page_size`",
            Self::TooLarge => {
                "the sequences, the keys, the pages and tokens times heads can each be at most 2^29"
            }
            Self::OutPitch => "the pitch of the output must be at least heads times head_dim",
            Self::Span => {
                "pitches and the stride of a key must be below 2^31, and each operand below 2^60 elements"
            }
            Self::Scale => "the scale must be finite and positive",
            Self::Split => "the keys can be split in 1 part or more, and not as a stream",
        })
    }
}

display_as_described!(InvalidAttention);

impl Attention {
    /// What every target asks of it. After this, no offset into an operand overflows.
    #[doc(hidden)]
    pub const fn validate(&self) -> Result<(), InvalidAttention> {
        let most = Self::MAX_EXTENT;
        Err(if self.batch.is_none() {
            InvalidAttention::NoBatch
        } else if self.max_keys.is_none() {
            InvalidAttention::NoKeys
        } else if self.is_paged() && self.pages() == 0 {
            InvalidAttention::NoPages
        } else if !self.is_paged() && self.pages.is_some() {
            InvalidAttention::NotPaged
        } else if self.sequences() > most
            || self.max_keys() > most
            || self.pages() > most
            || self.tokens().saturating_mul(self.heads()) > most
        {
            InvalidAttention::TooLarge
        } else if self.out_pitch() < self.heads() * self.head_dim() {
            InvalidAttention::OutPitch
        } else if self.q_pitch() > MAX_EXTENT
            || self.out_pitch() > MAX_EXTENT
            || self.table_pitch() > MAX_EXTENT
            || self.cache_strides().key > MAX_EXTENT
            || self.span(AttentionOperand::K) >= 1 << 60
        {
            InvalidAttention::Span
        } else if !(self.scale().is_normal() && self.scale() > 0.0) {
            InvalidAttention::Scale
        } else if matches!(self.split(), Split::Parts(0) | Split::Stream) {
            InvalidAttention::Split
        } else {
            return Ok(());
        })
    }
}
