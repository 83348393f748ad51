//! Products whose rows are in groups, each with weights of its own.

use super::Gemm;
use crate::estimate::Split;
use crate::mismatch::InvalidGemm;

/// So that a row's number times the bytes of an element fits 32 bits.
const MAX_ROWS: usize = 1 << 28;

impl Gemm {
    /// The most groups that a product can have.
    pub const MAX_GROUPS: usize = 1024;

    /// Divides the m rows among `groups` products, by offsets or a routing that each call brings.
    ///
    /// B, its scales and an epilogue's `PerColumn` have one matrix for each group. These lie one after
    /// another, unless [`Self::with_stride`] says otherwise.
    pub const fn with_groups(mut self, groups: usize) -> Self {
        self.outline.signature.groups =
            Some(if groups > u16::MAX as usize { u16::MAX } else { groups as u16 });
        self
    }

    /// Takes the rows of A through a routing: A has one row for each token, and m is `top_k` times that.
    pub const fn with_gather(self, top_k: usize) -> Self {
        Self { top_k: Some(top_k), ..self }
    }

    /// Writes D through a routing: a token's result for its `j`-th choice goes to row `token * top_k + j`.
    pub const fn with_scatter(self, scatters: bool) -> Self {
        Self { scatters, ..self }
    }

    /// How many groups it has, if it is grouped.
    pub const fn groups(&self) -> Option<usize> {
        if let Some(groups) = self.outline.signature.groups { Some(groups as usize) } else { None }
    }

    /// The `top_k` with which it gathers the rows of A, if it does.
    pub const fn gather(&self) -> Option<usize> {
        self.top_k
    }

    /// Whether it scatters the rows of D.
    pub const fn scatters(&self) -> bool {
        self.scatters
    }

    /// The rows that A has in memory.
    pub(crate) const fn stored_rows(&self) -> usize {
        if let Some(top_k @ 1..) = self.top_k { self.m() / top_k } else { self.m() }
    }

    pub(super) const fn check_groups(&self) -> Result<(), InvalidGemm> {
        let is_routed = self.top_k.is_some() || self.scatters;
        if self.groups().is_none() {
            return if is_routed { Err(InvalidGemm::Routing) } else { Ok(()) };
        }
        let splits = matches!(self.split, Split::Parts(2..) | Split::Stream);
        if self.outline.signature.check_groups(self.is_column_major()).is_err()
            || !matches!(self.batches, [1, 1])
            || self.m() > MAX_ROWS
            || splits
        {
            Err(InvalidGemm::Groups)
        } else if matches!(self.top_k, Some(top_k) if top_k == 0 || top_k > MAX_ROWS || !self.m().is_multiple_of(top_k))
        {
            Err(InvalidGemm::Routing)
        } else {
            Ok(())
        }
    }
}
