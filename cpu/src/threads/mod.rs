//! The threads that a call runs on, and how they share its tasks. It knows no operation.

mod executor;
mod float_mode;
#[allow(missing_docs)]
mod machine;
mod queue;
mod workers;

pub(crate) use self::executor::Executor;
pub use self::executor::Pool;
pub(crate) use self::float_mode::StandardMode;
pub use self::machine::Machine;
pub(crate) use self::queue::Queue;
pub(crate) use self::workers::wait_until;
