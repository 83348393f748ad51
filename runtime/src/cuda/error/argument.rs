//! What can be wrong with one argument of a transform or an SpMV.

use std::fmt;

use crate::DType;

/// What is wrong with one argument of a transform or an SpMV.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgumentError {
    /// Its elements are not of the type that was planned.
    #[non_exhaustive]
    WrongType {
        /// The plan's type.
        expected: DType,
        /// The buffer's type.
        found: DType,
    },
    /// It has too few elements.
    #[non_exhaustive]
    Short {
        /// The elements that the plan is for.
        needed: usize,
        /// The elements that it has.
        found: usize,
    },
    /// It belongs to another context than the plan.
    Foreign,
    /// It is a number and should be a buffer, or is the wrong kind of raw buffer.
    NotABuffer,
    /// It is a buffer, or a number that the scalar's type does not hold.
    NotAScalar(DType),
    /// It is [`InPlace`](crate::InPlace) of an output that does not exist.
    NoSuchOutput,
    /// It is in place of an output, and other items would read what one item writes.
    NotPerItem,
    /// This raw address is null, or not aligned to its element, or its buffer would wrap around.
    BadPointer(u64),
    /// It shares memory with the argument of this name, other than by being computed in place.
    Overlap(&'static str),
}

impl fmt::Display for ArgumentError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WrongType { expected, found } => {
                write!(f, "holds {found}, but the plan is for {expected}")
            }
            Self::Short { needed, found } => {
                write!(f, "has {found} elements, but the plan is for {needed}")
            }
            Self::Foreign => f.write_str("belongs to another context than the plan"),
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
            Self::BadPointer(address) => write!(
                f,
                "cannot start at {address:#x}, which is null, not a multiple of its element's size, \
                 or too near the end of memory"
            ),
            Self::Overlap(other) => write!(f, "overlaps `{other}`"),
        }
    }
}
