//! The threads that a call runs on, and how they share its tasks. It knows no operation.

mod executor;
mod float_mode;
#[allow(missing_docs)]
mod machine;
mod pool;
mod queue;
mod workers;

pub(crate) use self::executor::Executor;
pub(crate) use self::float_mode::StandardMode;
pub use self::machine::Machine;
pub use self::pool::Pool;
pub(crate) use self::queue::Queue;
pub(crate) use self::workers::wait_until;
