//! The check of a call's operands against its product, which the GPU and the CPU share.
//!
//! A target collects what it is given in [`Bindings`], over its own kind of buffer, and says what each
//! buffer holds as [`Contents`]. It gets back [`Operands`] that are all that the product takes.

mod access;
mod bindings;
mod contents;
mod error;
mod groups;
mod rows;

pub use self::bindings::{Binding, Bindings, Operands};
pub use self::contents::{Contents, Packing, check_elements};
pub use self::error::CallError;
pub use self::groups::{GroupTable, RoutedRows};
pub use self::rows::check_row_indices;
