//! What can be wrong with the lengths and pages of one step.

use core::fmt;

use super::Attention;

/// A length or a page number that would lead outside a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InvalidBatch {
    /// A sequence's queries start below 0, end before they start, or end past the plan's tokens.
    #[non_exhaustive]
    QueryStarts {
        /// Which sequence.
        sequence: usize,
    },
    /// A sequence has fewer keys than 0, or more than the plan's most.
    #[non_exhaustive]
    KeyLength {
        /// Which sequence.
        sequence: usize,
    },
    /// A key that a sequence sees is in a page that the cache does not have.
    #[non_exhaustive]
    Page {
        /// Which sequence.
        sequence: usize,
    },
}

impl fmt::Display for InvalidBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::QueryStarts { sequence } => write!(
                f,
                "`query_starts` must rise from 0 to at most the plan's tokens, and at sequence {sequence} it does not"
            ),
            Self::KeyLength { sequence } => write!(
                f,
                "`key_lengths` gives sequence {sequence} fewer than 0 keys, or more than `with_max_keys` allows"
            ),
            Self::Page { sequence } => write!(
                f,
                "`page_table` gives sequence {sequence} a page below 0, or past those of `with_pages`"
            ),
        }
    }
}

impl core::error::Error for InvalidBatch {}

impl Attention {
    /// Checks lengths and pages that the host can read, in buffers that `check_operands` has taken.
    /// An entry of the table that holds no visible key can be anything.
    #[doc(hidden)]
    pub fn check_batch(
        &self,
        query_starts: Option<&[i32]>,
        key_lengths: Option<&[i32]>,
        page_table: Option<&[i32]>,
    ) -> Result<(), InvalidBatch> {
        let up_to =
            |most: usize, value: i32| usize::try_from(value).ok().filter(|&own| own <= most);
        (0..self.sequences()).try_for_each(|sequence| {
            let queries = query_starts.map_or(Some(self.tokens() / self.sequences()), |starts| {
                let end = up_to(self.tokens(), starts[sequence + 1])?;
                Some(end - up_to(end, starts[sequence])?)
            });
            let queries = queries.ok_or(InvalidBatch::QueryStarts { sequence })?;
            let keys = key_lengths
                .map_or(Some(self.max_keys()), |lengths| up_to(self.max_keys(), lengths[sequence]))
                .ok_or(InvalidBatch::KeyLength { sequence })?;
            let Some(table) = page_table.filter(|_| queries > 0) else { return Ok(()) };
            let first_key = self.variant().visible_keys(0, queries, keys).start;
            let is_inside =
                (first_key / self.page_size()..keys.div_ceil(self.page_size())).all(|page| {
                    up_to(self.pages() - 1, table[sequence * self.table_pitch() + page]).is_some()
                });
            if is_inside { Ok(()) } else { Err(InvalidBatch::Page { sequence }) }
        })
    }
}
