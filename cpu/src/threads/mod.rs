//! The threads that a call runs on, and how they share its tasks. It knows no operation.

pub(crate) mod float_mode;
#[allow(missing_docs)]
pub(crate) mod machine;
pub(crate) mod pool;
pub(crate) mod queue;
pub(crate) mod workers;
