//! The types and operands that every operation speaks of.

mod dtype;
mod format;
mod operand;
mod parameter;
mod precision;
mod records;
mod sizes;
mod weights;

pub use self::dtype::{DType, Float};
pub use self::format::Format;
pub use self::operand::{Layout, Operand};
pub(crate) use self::parameter::MAX_PARAMETERS;
pub use self::parameter::{Extent, Parameter, Role};
pub use self::precision::{Math, Scaling};
pub use self::records::{BAND_ROWS, Plane, Record, Run, high_bits};
pub use self::sizes::Sizes;
pub(crate) use self::sizes::{MAX_EXTENT, Size};
pub use self::weights::{Encoding, Group, WeightCode, WeightScales, Weights};
