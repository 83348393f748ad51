//! What a call knows of the table that divides a grouped product's rows.

use super::CallError;
use crate::Gemm;

/// Its entries themselves may be anywhere that the host cannot read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct GroupTable {
    pub groups: usize,
    /// The most slots that it has room for.
    pub capacity: usize,
    /// Nothing if it has only offsets.
    pub routing: Option<RoutedRows>,
}

/// The tokens that a table has last been given a routing for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct RoutedRows {
    pub tokens: usize,
    pub top_k: usize,
    /// The id of group 0.
    pub first: u32,
    /// The ids that exist, here or elsewhere.
    pub all: u32,
}

impl GroupTable {
    /// Whether the rows are sorted by their groups. A few are not, since hardly two share a group.
    pub const fn is_sorted(&self) -> bool {
        let Some(RoutedRows { tokens, top_k, .. }) = self.routing else { return true };
        let slots = tokens * top_k;
        !(slots <= self.groups && (tokens == 1 || 8 * slots <= self.groups))
    }

    pub(super) fn check(&self, gemm: &Gemm) -> Result<(), CallError> {
        let expected = gemm.groups().unwrap_or(0);
        if self.groups != expected {
            return Err(CallError::WrongGroups { expected, found: self.groups });
        }
        let suits = match self.routing {
            None => gemm.gather().is_none() && !gemm.scatters(),
            Some(RoutedRows { tokens, top_k, .. }) => {
                tokens * top_k == gemm.m() && gemm.gather().is_none_or(|own| own == top_k)
            }
        };
        let found = self.routing.map(|routing| [routing.tokens, routing.top_k]);
        if suits {
            Ok(())
        } else {
            Err(CallError::WrongRouting { m: gemm.m(), top_k: gemm.gather(), found })
        }
    }
}
