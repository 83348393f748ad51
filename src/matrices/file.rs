//! Matrix Market files on disk or in a pipe, plain or gzipped.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use tilebake_build::internal::read_text;
use tilebake_host::memory;
use tilebake_host::sparse::{Matrix, parse};

use crate::files;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const TAR_MAGIC: (std::ops::Range<usize>, &str) = (257..262, "ustar");

pub fn is_stdin(path: &Path) -> bool {
    path == "-"
}

/// As [`parse`], from a file, or for `-` from standard input.
pub fn read(path: impl AsRef<Path>) -> Result<Matrix> {
    let path = path.as_ref();
    let (name, text) = match is_stdin(path) {
        true => ("standard input".to_owned(), unpack(io::stdin())),
        false => (path.display().to_string(), File::open(path).and_then(unpack)),
    };
    let text = text.with_context(|| format!("cannot read `{name}`"))?;
    ensure!(
        text.get(TAR_MAGIC.0) != Some(TAR_MAGIC.1) || !text.contains('\0'),
        "`{name}` is a tar archive; unpack it, and give the .mtx file in it"
    );
    parse(&text).context(name)
}

fn unpack(mut source: impl Read) -> io::Result<String> {
    let mut start = Vec::new();
    source.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
    // The buffer grows by doubling, and the entries take more than their text.
    let (whole, max_mib) = (start.chain(source), (memory::room_bytes() / 3) >> 20);
    let text = match start == GZIP_MAGIC {
        true => read_text(MultiGzDecoder::new(whole), max_mib),
        false => read_text(whole, max_mib),
    };
    #[expect(clippy::wildcard_enum_match_arm, reason = "other errors say enough")]
    text.map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => {
            io::Error::other(format!("{error}, which is a third of the host's free memory"))
        }
        io::ErrorKind::UnexpectedEof => io::Error::other("the gzip data is cut off"),
        _ => error,
    })
}

/// As an array of one column. It is gzipped if the name ends in `.gz`.
pub fn write_vector(path: &Path, values: &[f64]) -> Result<()> {
    let mut text = Vec::new();
    writeln!(text, "%%MatrixMarket matrix array real general\n{} 1", values.len())?;
    values.iter().try_for_each(|value| writeln!(text, "{value:e}"))?;
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        packer.write_all(&text)?;
        text = packer.finish()?;
    }
    files::write(path, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_may_have_a_byte_order_mark_and_its_name_is_in_the_error() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.mtx");
        let of = |bytes: &[u8]| {
            std::fs::write(&path, bytes).unwrap();
            read(&path).map_err(|error| format!("{error:#}"))
        };
        let text = "\u{feff}%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 2\n";
        assert_eq!(of(text.as_bytes()).unwrap().values, [2.0]);
        assert!(of(b"").unwrap_err().contains("a.mtx: line 1: the file is empty"));
        assert!(of(b"1 1 1\n").unwrap_err().contains("line 1: a Matrix Market file starts with"));
        assert!(of(b"\x1f\x8b\x08").unwrap_err().contains("cut off"));
    }
}
