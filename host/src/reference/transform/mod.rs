//! A transform's inputs on a GPU, and what its outputs should hold.

mod case;
mod compare;
mod items;

pub use self::case::Case;
pub use self::compare::{Argument, Operands};
pub use self::items::{Content, Items, Meaning};
