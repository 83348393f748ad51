//! How every command reads text and writes files.

mod cells;
mod draft;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tilebake_build::internal;

pub use self::cells::{from_cell, to_cell};

/// Far above real use, so that the wrong file is refused quickly.
const MAX_MIB: u64 = 64;
/// As in Linux.
const MAX_LINKS: usize = 40;

/// The text of a file, by the same rules as a manifest's. The caller names the file in an error.
pub fn read_text(path: &Path) -> io::Result<String> {
    internal::read_text(File::open(path)?, MAX_MIB)
}

/// What `parse` makes of a file's text. An error names the file.
pub fn read_with<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let parsed = read_text(path).map_err(Into::into).and_then(|text| parse(&text));
    parsed.with_context(|| format!("cannot read `{}`", path.display()))
}

/// What a folder holds, by name. One that is not there holds nothing.
pub fn list(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    if !folder.exists() {
        return Ok(BTreeSet::new());
    }
    let paths = folder.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    paths.with_context(|| format!("cannot list `{}`", folder.display()))
}

/// Whether both exist and are one file.
pub fn is_same(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

/// Replaces a file at once, so that a reader or a crash finds either the old contents or the new.
///
/// The file keeps its mode and owner, and a link to it stays a link. Missing folders are created.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    write_bytes(path, contents.as_ref()).with_context(|| cannot_write(path))
}

fn write_bytes(path: &Path, contents: &[u8]) -> io::Result<()> {
    if is_stream(path) {
        return open_stream(path)?.write_all(contents);
    }
    draft::replace(&prepare(path)?, contents)
}

/// Fails where [`write`] would, so that a command can say so before it does its work.
pub fn ensure_writable(path: &Path) -> Result<()> {
    if is_stream(path) {
        return Ok(());
    }
    prepare(path)
        .and_then(|file| draft::probe(folder_of(&file)))
        .with_context(|| cannot_write(path))
}

/// A table that [`write`] saves at each flush. What the file held stays until there is a row.
pub fn csv_writer(path: &Path) -> Result<CsvWriter> {
    ensure_writable(path)?;
    Ok(csv::Writer::from_writer(if is_stream(path) {
        Box::new(open_stream(path).with_context(|| cannot_write(path))?)
    } else {
        Box::new(Growing { path: path.to_owned(), contents: Vec::new(), saved_bytes: 0 })
    }))
}

pub type CsvWriter = csv::Writer<Box<dyn Write>>;

struct Growing {
    path: PathBuf,
    contents: Vec<u8>,
    saved_bytes: usize,
}

impl Write for Growing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.contents.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.saved_bytes < self.contents.len() {
            write(&self.path, &self.contents).map_err(io::Error::other)?;
            self.saved_bytes = self.contents.len();
        }
        Ok(())
    }
}

/// The file that a path leads to, which need not exist yet.
pub fn behind_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(next) = path.read_link() else { break };
        path = folder_of(&path).join(next);
    }
    path
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The file to replace, once it has a folder.
fn prepare(path: &Path) -> io::Result<PathBuf> {
    let file = behind_links(path);
    fs::create_dir_all(folder_of(&file))?;
    // A rename would replace even a file that is read-only.
    match File::options().write(true).open(&file) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(file),
    }
}

/// A pipe, a device or an open descriptor, which must be written to and not replaced.
fn is_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start))
        || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

fn open_stream(path: &Path) -> io::Result<File> {
    File::options().append(true).open(path)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write `{}`", path.display())
}
