//! The NVIDIA driver: finding it, loading kernels and launching them. It knows no operation.

mod launch;
mod library;
mod module;

pub(super) use self::launch::LoadedKernel;
pub(super) use self::library::{Symbol, make_current};
pub use self::library::{context, describe};
pub(super) use self::module::Function;
pub use self::module::Image;
