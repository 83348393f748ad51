//! Dense matrix products. Each module uses only those before it:
//!
//! - `problem`: what is asked for;
//! - `call`: whether a call's operands suit it;
//! - `config`: all that decides a kernel;
//! - `partition`: how a kernel's blocks share a problem;
//! - `cost`: how long a kernel takes on a problem;
//! - `args` and `kernel`: a kernel's parameters, and its row in the table;
//! - `select`: which kernel of a table runs it.

mod args;
pub(crate) mod call;
pub(crate) mod config;
pub(crate) mod cost;
mod kernel;
pub(crate) mod partition;
pub(crate) mod problem;
pub(crate) mod select;

pub use self::args::*;
pub use self::call::*;
pub use self::config::*;
pub use self::cost::*;
pub use self::kernel::Kernel;
pub use self::partition::*;
pub use self::problem::*;
pub use self::select::*;
