//! The first line, such as `%%MatrixMarket matrix coordinate real general`.

use anyhow::{Result, bail, ensure};

use super::quoted;

const EXAMPLE: &str = "`%%MatrixMarket matrix coordinate real general`";

#[derive(Clone, Copy)]
pub struct Banner {
    pub format: Format,
    pub symmetry: Symmetry,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Coordinate,
    /// Coordinates with no values.
    Pattern,
    Array,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Symmetry {
    General,
    Symmetric,
    Skew,
}

impl Banner {
    pub fn parse(line: &str) -> Result<Self> {
        let line = line.trim_start_matches('%').to_ascii_lowercase();
        let words: Vec<_> = line.split_whitespace().take(6).collect();
        ensure!(
            words.first() == Some(&"matrixmarket"),
            "a Matrix Market file starts with a line such as {EXAMPLE}"
        );
        let [_, object, format, field, symmetry] = words[..] else {
            bail!("the banner must have five words, as in {EXAMPLE}");
        };
        ensure!(object == "matrix", "it holds a {}, and not a matrix", quoted(object));
        let has_values = match field {
            "real" | "double" | "integer" | "unsigned-integer" => true,
            "pattern" => false,
            "complex" => bail!("its values are complex, and only real ones can be multiplied"),
            _ => bail!("unknown field {}; expected real, integer or pattern", quoted(field)),
        };
        let format = match (format, has_values) {
            ("coordinate", true) => Format::Coordinate,
            ("coordinate", false) => Format::Pattern,
            ("array", true) => Format::Array,
            ("array", false) => bail!("an array has values, so it cannot be a pattern"),
            _ => bail!("unknown format {}; expected coordinate or array", quoted(format)),
        };
        let symmetry = match symmetry {
            "general" => Symmetry::General,
            // Of real values, the two mean the same.
            "symmetric" | "hermitian" => Symmetry::Symmetric,
            "skew-symmetric" => Symmetry::Skew,
            _ => bail!(
                "unknown symmetry {}; expected general, symmetric or skew-symmetric",
                quoted(symmetry)
            ),
        };
        Ok(Self { format, symmetry })
    }
}

impl Format {
    /// What one line should hold.
    pub fn entry(self) -> &'static str {
        match self {
            Self::Coordinate => "an entry is a row, a column and a value",
            Self::Pattern => "a pattern has no values; to use them, write `real` in the banner",
            Self::Array => "an array has one value on each line",
        }
    }
}

impl Symmetry {
    /// The first row of a column that an array lists.
    pub fn first_row(self, column: usize) -> usize {
        match self {
            Self::General => 0,
            Self::Symmetric => column,
            Self::Skew => column + 1,
        }
    }
}
