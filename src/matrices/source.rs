//! A matrix that the tuner and its child process can each come by.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tilebake_host::sparse::generate::Structure;
use tilebake_host::sparse::{Matrix, ensure_room};

use super::{is_stdin, read};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MatrixSource {
    File(PathBuf),
    /// With about so many entries.
    Generated(Structure, usize),
}

impl MatrixSource {
    pub fn load(&self) -> Result<Matrix> {
        match *self {
            Self::File(ref path) => {
                ensure!(
                    !is_stdin(path) && path.metadata().map_or(true, |found| found.is_file()),
                    "`tune` reads a matrix more than once, so `{}` must be a file",
                    path.display()
                );
                read(path)
            }
            Self::Generated(structure, entries) => {
                ensure_room(structure.side(entries), structure.side(entries), entries)?;
                Ok(structure.generate(entries, 0))
            }
        }
    }
}
