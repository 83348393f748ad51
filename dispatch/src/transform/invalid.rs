//! Transforms that no kernel could run, whatever was baked.

use crate::message::{Message, display_as_described};

/// Why no kernel could run a [`Transform`](crate::Transform), whatever was baked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InvalidTransform {
    /// Its length was never given.
    NoLength,
    /// Its rows, its columns or a pitch are above [`Transform::MAX_COLUMNS`](crate::Transform::MAX_COLUMNS).
    TooLarge,
    /// A pitch was given for a name that is no `Matrix` of the closure.
    NoMatrix,
    /// A pitch was given for an output that is neither a `Matrix` nor `Indexed`.
    NoMatrixOutput,
    /// The rows of an output overlap.
    ShortPitch,
    /// Indexed rows were given, and no output is `Indexed`.
    NotIndexed,
    /// An output is `Indexed`, and its rows were never given.
    NoIndexedRows,
    /// An output has a value for each row, and the rows have no items.
    EmptyRows,
}

impl InvalidTransform {
    pub(crate) const fn describe(self, out: &mut Message) -> &mut Message {
        out.text(match self {
            Self::NoLength => "nothing has set the length; call `with_len` or `with_shape`",
            Self::TooLarge => "rows, columns and pitches must each be below 2^31",
            Self::NoMatrix => {
                "`with_pitch` names no `Matrix` of the closure; declare that input as in `|x: Matrix|`"
            }
            Self::NoMatrixOutput => {
                "`with_output_pitch` names no output that has a pitch; they count from 0, and are \
                 declared as in `-> Matrix`"
            }
            Self::ShortPitch => "an output's pitch must be at least the length of its rows",
            Self::NotIndexed => "`with_indexed_rows` is for a closure that has an `Indexed` output",
            Self::NoIndexedRows => {
                "nothing has set the rows of its `Indexed` outputs; call `with_indexed_rows`"
            }
            Self::EmptyRows => "a `PerRow` output needs rows of at least one column",
        })
    }
}

display_as_described!(InvalidTransform);
