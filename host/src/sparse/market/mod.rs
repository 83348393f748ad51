//! Matrix Market files, as programs and people write them.

mod assemble;
mod banner;
mod number;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail, ensure};

use self::assemble::{Entry, assemble};
use self::banner::{Banner, Format, Symmetry};
use super::Matrix;

/// The most rows, and the most columns.
pub const MAX_SIDE: usize = 1 << 28;
/// A row or column costs memory even if it is empty. Past this many, the file must have a byte for
/// each, which keeps memory linear in its size.
const FREE_SIDE: usize = 1 << 24;
/// The most entries, counting mirrored ones.
const MAX_ENTRIES: usize = i32::MAX as usize;

/// Reads a real, integer or pattern matrix, in time and memory linear in the size of the file.
///
/// Entries off the diagonal of a symmetric matrix are mirrored, and negated if it is skew. Duplicates
/// are summed. A zero is kept if it has coordinates, and dropped from an array.
pub fn parse(text: &str) -> Result<Matrix> {
    let at = |number: usize| move || format!("line {number}");
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim);
    let mut lines = (1..).zip(lines).filter(|(_, line)| !line.is_empty());
    let (first, line) = lines.next().context("line 1: the file is empty")?;
    let banner = Banner::parse(line).with_context(at(first))?;

    let uncommented = lines.map(|(number, line)| (number, line.split('%').next().unwrap_or(line)));
    let mut lines = uncommented.filter(|(_, line)| !line.is_empty());
    let (sizes, line) = lines.next().context("no sizes follow it").with_context(at(first))?;
    let mut body = Body::new(banner, line, text.len()).with_context(at(sizes))?;

    let (mut last, mut count, declared) = (sizes, 0, body.declared);
    for (number, line) in lines {
        (last, count) = (number, count + 1);
        ensure!(count <= declared, "line {last}: line {sizes} declares only {declared} entries");
        body.add(line).with_context(at(number))?;
    }
    ensure!(
        count == declared,
        "line {last}: the file ends after {count} of the {declared} entries that line {sizes} declares"
    );
    assemble(body.rows, body.columns, body.entries)
}

/// The lines after the banner.
struct Body {
    banner: Banner,
    rows: usize,
    columns: usize,
    /// How many lines of entries there should be. Nothing is allocated on its word.
    declared: u64,
    /// The row and column of an array's next value.
    next: (usize, usize),
    entries: Vec<Entry>,
}

impl Body {
    fn new(banner: Banner, sizes: &str, file_bytes: usize) -> Result<Self> {
        let fields: Vec<_> = sizes.split_whitespace().take(4).collect();
        let (rows, columns, entries) = match (banner.format, &fields[..]) {
            (Format::Array, &[rows, columns]) => (rows, columns, None),
            (Format::Array, _) => bail!("expected the numbers of rows and columns"),
            (_, &[rows, columns, entries]) => (rows, columns, Some(entries)),
            _ => bail!("expected the numbers of rows, columns and entries"),
        };
        let (rows, columns) =
            (side(rows, "rows", file_bytes)?, side(columns, "columns", file_bytes)?);
        ensure!(
            banner.symmetry == Symmetry::General || rows == columns,
            "a symmetric or skew-symmetric matrix is square, and this is {rows} by {columns}"
        );
        let (cells, diagonal) = (rows as u64 * columns as u64, rows as u64);
        let declared = match (entries, banner.symmetry) {
            (Some(entries), _) => number::whole(entries).context("the number of entries")?,
            (None, Symmetry::General) => cells,
            (None, Symmetry::Symmetric) => (cells + diagonal) / 2,
            (None, Symmetry::Skew) => (cells - diagonal) / 2,
        };
        // A file that declares more entries than it can hold gets an error of its own.
        let lines = declared.min(file_bytes as u64 / 2) as usize;
        let mirrored = if banner.symmetry == Symmetry::General { lines } else { 2 * lines };
        super::ensure_room(rows, columns, mirrored)?;
        let next = (banner.symmetry.first_row(0), 0);
        Ok(Self { banner, rows, columns, declared, next, entries: Vec::new() })
    }

    fn add(&mut self, line: &str) -> Result<()> {
        let mut fields = line.split_whitespace();
        let (row, column) = match self.banner.format {
            Format::Array => self.step(),
            Format::Coordinate | Format::Pattern => (
                index(fields.next(), "row", self.rows)?,
                index(fields.next(), "column", self.columns)?,
            ),
        };
        let value = match self.banner.format {
            Format::Pattern => 1.0,
            Format::Coordinate | Format::Array => number::real(&mut fields)?,
        };
        if let Some(surplus) = fields.next() {
            bail!("{} is one field too many: {}", quoted(surplus), self.banner.format.entry());
        }
        if self.banner.format == Format::Array && value == 0.0 {
            return Ok(());
        }
        match self.banner.symmetry {
            Symmetry::Symmetric if row != column => self.push(column, row, value)?,
            Symmetry::Skew if row != column => self.push(column, row, -value)?,
            Symmetry::Skew => ensure!(value == 0.0, "a skew-symmetric diagonal holds only zeros"),
            Symmetry::General | Symmetry::Symmetric => {}
        }
        self.push(row, column, value)
    }

    /// An array goes down each column in turn.
    fn step(&mut self) -> (usize, usize) {
        let (row, column) = self.next;
        self.next = match row + 1 {
            below if below < self.rows => (below, column),
            _ => (self.banner.symmetry.first_row(column + 1), column + 1),
        };
        (row, column)
    }

    fn push(&mut self, row: usize, column: usize, value: f64) -> Result<()> {
        ensure!(self.entries.len() < MAX_ENTRIES, "the limit is {MAX_ENTRIES} entries");
        self.entries.push(Entry { row: row as u32, column: column as u32, value });
        Ok(())
    }
}

fn side(field: &str, name: &str, file_bytes: usize) -> Result<usize> {
    let count = number::whole(field).with_context(|| format!("the number of {name}"))?;
    ensure!(count <= MAX_SIDE as u64, "{count} {name} are more than the limit of {MAX_SIDE}");
    ensure!(
        count as usize <= FREE_SIDE.max(file_bytes),
        "{count} {name} are too many for a file of {file_bytes} bytes: the limit is {FREE_SIDE}, \
         or one for each byte"
    );
    Ok(count as usize)
}

/// Counted from 1 in the file, and from 0 in the result.
fn index(field: Option<&str>, name: &str, count: usize) -> Result<usize> {
    let field = field.with_context(|| format!("the entry has no {name}"))?;
    let index = number::whole(field).with_context(|| format!("the {name}"))?;
    ensure!(index > 0, "the {name} is 0, and indices start at 1");
    ensure!(index <= count as u64, "the {name} is {index}, and there are {count} {name}s");
    Ok(index as usize - 1)
}

/// A field as a message shows it, which stays short whatever the file holds.
fn quoted(field: &str) -> String {
    let start: String = field.chars().take(40).collect();
    format!("`{}{}`", start.escape_debug(), if start.len() < field.len() { "..." } else { "" })
}
