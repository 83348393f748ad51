//! What is timed, and how its results are written.

use anyhow::Result;
use serde_json::{Map, Value, json};
use tilebake::Device;

use super::Bench;
use crate::harness::verify::AnyKernel;
use crate::measurements::Row;
use crate::peers::Peers;

/// One problem to time.
pub trait Benchmark {
    fn name(&self) -> &str;

    fn results_file(&self) -> &'static ResultsFile;

    /// With only the columns that say which problem it is.
    fn row(&self) -> Row;

    /// Nothing, if it has no such sizes.
    fn extents(&self) -> Option<Extents> {
        None
    }

    /// The stock set's kernel for it. Where that depends on the data, `row` has what is known of them.
    fn stock_kernel(&self, device: Device, row: &Row) -> Option<&'static dyn AnyKernel>;

    /// Names its kernel in the row, and passes its fixture to [`Bench::time`].
    fn measure(&self, bench: &Bench, row: &mut Row) -> Result<()>;
}

/// The sizes by which a speed target can choose benchmarks.
#[derive(Clone, Copy)]
pub struct Extents {
    pub m: usize,
    /// The size of one product's B.
    pub weight_bytes: usize,
    pub batch: usize,
}

/// One operation's CSV file, which has some of the columns of a [`Row`].
pub struct ResultsFile {
    /// Without `.csv`.
    pub name: &'static str,
    /// The first columns, which no file may lack, with spaces between them.
    pub keys: &'static str,
    /// The other columns, likewise.
    pub others: &'static str,
    /// What a terminal shows.
    pub shown: &'static [Column],
    /// The name and version of the peer, or why there is none.
    pub peer: fn(&Peers) -> Result<String>,
}

impl ResultsFile {
    pub fn columns(&self) -> impl Iterator<Item = &'static str> {
        self.keys.split_whitespace().chain(self.others.split_whitespace())
    }

    /// The values in its columns, by name.
    pub fn fields(&self, row: &Row) -> Map<String, Value> {
        let mut all = json!(row);
        self.columns().map(|column| (column.to_owned(), all[column].take())).collect()
    }

    pub fn record(&self, row: &Row) -> Vec<String> {
        let text = |value: &Value| match value.as_str() {
            Some(text) => text.to_owned(),
            None if value.is_null() => String::new(),
            None => value.to_string(),
        };
        self.fields(row).values().map(text).collect()
    }
}

/// A figure on a terminal.
pub struct Column {
    title: &'static str,
    decimals: usize,
    figure: fn(&Row) -> Option<f64>,
}

impl Column {
    pub const TIME: Self = Self::new("us", 1, |row| row.time_us);
    pub const SPREAD: Self = Self::new("spread %", 1, |row| Some(100.0 * row.spread?));
    pub const PEER: Self = Self::new("peer us", 1, |row| row.peer_us);
    pub const SPEEDUP: Self = Self::new("speedup", 2, |row| row.speedup);
    pub const BANDWIDTH: Self = Self::new("GB/s", 0, |row| row.gb_per_s);
    pub const COPY_SHARE: Self = Self::new("of a copy", 2, |row| row.copy_share);

    pub const fn new(
        title: &'static str,
        decimals: usize,
        figure: fn(&Row) -> Option<f64>,
    ) -> Self {
        Self { title, decimals, figure }
    }

    pub(super) fn titles(columns: &[Self]) -> String {
        columns.iter().map(|column| format!("{:>11}", column.title)).collect()
    }

    /// A row with no time has only its note.
    pub(super) fn cells(columns: &[Self], row: &Row) -> String {
        let cell = |&Self { decimals, figure, .. }: &Self| match figure(row) {
            Some(figure) => format!("{figure:11.decimals$}"),
            None => format!("{:>11}", "-"),
        };
        let cells: String = columns.iter().filter(|_| row.time_us.is_some()).map(cell).collect();
        format!("{cells}  {}", row.note).trim_end().to_owned()
    }
}
