//! What can be wrong with one argument of a transform or an SpMV.

use std::fmt;

use crate::DType;

/// What is wrong with one argument of a transform or an SpMV.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgumentError {
    /// It is a number and should be a buffer, or is the wrong kind of raw buffer.
    NotABuffer,
    /// It is a buffer, or a number that the scalar's type does not hold.
    NotAScalar(DType),
    /// It is [`InPlace`](crate::InPlace) of an output that does not exist.
    NoSuchOutput,
    /// It is in place of an output, and other items would read what one item writes.
    NotPerItem,
    /// It shares memory with the argument of this name, other than by being computed in place.
    Overlap(&'static str),
}

impl fmt::Display for ArgumentError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotABuffer => {
                f.write_str("must be a buffer; arguments go in the closure's order")
            }
            Self::NotAScalar(dtype) => write!(
                f,
                "must be a number that {dtype} holds; arguments go in the closure's order"
            ),
            Self::NoSuchOutput => {
                f.write_str("is in place of an output that does not exist; they count from 0")
            }
            Self::NotPerItem => {
                f.write_str("cannot be in place, since it has no value of its own for each item")
            }
            Self::Overlap(other) => write!(f, "overlaps `{other}`"),
        }
    }
}
