//! The types and operands that every operation speaks of.

mod dtype;
mod format;
mod operand;
mod precision;

pub use self::dtype::DType;
pub use self::format::Format;
pub use self::operand::{Layout, Operand};
pub use self::precision::{Math, Scaling};
