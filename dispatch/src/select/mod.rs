//! Selection as callers see it: each operation's entry points, and the one error that they share.

mod error;

pub use self::error::SelectError;
