//! From what the user wrote to a tree of [`Node`]s, and from that to entries. It knows no operation.
//!
//! A manifest and a module's attributes become the same tree, and from there share all code.

pub(crate) mod closure;
mod document;
mod entry;
pub(crate) mod file;
mod node;
pub(crate) mod values;
pub(crate) mod weights;

pub use document::Attribute;
pub(crate) use document::{Document, NOT_IN_AN_ATTRIBUTE, Schema};
pub use entry::Entry;
pub(crate) use entry::lacking;
pub use node::{Diagnostic, Field, Node, Place, Value};
pub(crate) use node::{Fields, Result};

/// Of each operation. Far above real use: a kernel is up to tens of kilobytes of PTX.
pub(crate) const MAX_KERNELS: usize = 2048;
