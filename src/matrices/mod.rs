//! Where the commands get sparse matrices from.

mod file;
mod source;

pub use self::file::{is_stdin, read, write_vector};
pub use self::source::MatrixSource;
