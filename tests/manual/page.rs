//! The pages of the manual, and their fenced blocks. The build script and the tests share this.

use std::fs;
use std::path::{Path, PathBuf};

pub struct Page {
    /// From the root of the checkout.
    pub path: PathBuf,
    pub text: String,
}

pub struct Block<'a> {
    pub language: &'a str,
    /// Of its opening fence, from 1.
    pub line: usize,
    pub lines: Vec<&'a str>,
}

pub fn root() -> PathBuf {
    Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").expect("Cargo runs this")).join("../..")
}

/// The README and all that `docs` holds, so a new page is checked from the start.
pub fn all() -> Vec<Page> {
    let mut paths = files("docs", "md");
    paths.insert(0, "README.md".into());
    let read = |path| Page { text: fs::read_to_string(root().join(&path)).unwrap(), path };
    paths.into_iter().map(read).collect()
}

/// The files under `folder` that have this extension, in order. All paths are from the root.
pub fn files(folder: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(root().join(&folder)).unwrap().map(Result::unwrap) {
        let path = folder.as_ref().join(entry.file_name());
        if entry.path().is_dir() {
            found.extend(files(path, extension));
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    found.sort();
    found
}

impl Page {
    pub fn blocks(&self) -> Vec<Block<'_>> {
        fn fence(line: &str) -> Option<&str> {
            line.trim().strip_prefix("```")
        }
        let (mut lines, mut blocks) = ((1..).zip(self.text.lines()), Vec::new());
        while let Some((line, language)) = lines.find_map(|(at, text)| Some((at, fence(text)?))) {
            let inside = lines.by_ref().map(|(_, text)| text);
            let lines = inside.take_while(|text| fence(text).is_none()).collect();
            blocks.push(Block { language, line, lines });
        }
        blocks
    }
}
