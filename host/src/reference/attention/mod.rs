//! Attention for either target: a batch, its buffers with NaN wherever nothing may be read, and what
//! each row of the output should be.
//!
//! A value follows from its sequence, key and head alone. So the expected rows know nothing of pages
//! or strides, and a kernel that misreads the layout cannot agree with them.

mod batch;
mod compare;
mod operands;
mod values;

pub use self::batch::{Batch, Spacing};
pub use self::operands::Operands;
pub use self::values::Fill;
