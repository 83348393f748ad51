//! The NVIDIA driver: finding it, loading kernels and launching them. It knows no operation.

mod image;
pub(super) mod launch;
mod library;
pub(super) mod module;

pub use self::image::Image;
pub use self::library::{context, describe};
pub(super) use self::library::{context_id, function};
