//! Results, on a terminal and in a file, a row at a time.

use std::io::Write;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use crate::files::{CsvWriter, from_cell};
use crate::measurements::Row;
use crate::progress::Progress;

/// A kind of CSV file, which has some of the columns of a [`Row`].
pub struct ResultsFile {
    /// Without `.csv`.
    pub name: &'static str,
    /// The first columns, which no file may lack, with spaces between them.
    pub keys: &'static str,
    /// The other columns, likewise.
    pub others: &'static str,
    /// What a terminal shows.
    pub shown: &'static [Column],
}

impl ResultsFile {
    /// For an operation whose yardstick is a copy.
    pub const fn of_bandwidth(name: &'static str) -> Self {
        const SHOWN: &[Column] = &[
            Column::TIME,
            Column::SPREAD,
            Column::PEER,
            Column::SPEEDUP,
            Column("GFLOP/s", 0, |row| row.gflops),
            Column("GB/s", 0, |row| row.gb_per_s),
            Column("of a copy", 2, |row| row.copy_share),
            Column("of even", 2, |row| row.even_share),
        ];
        let others = "time_us spread peer_us peer_spread speedup peer_variant gflops gb_per_s \
                      copy_gb_per_s copy_share even_us even_share rows entries longest_row deviation \
                      local note kernel ptx_hash gpu driver peer";
        Self { name, keys: "suite name dtype size", others, shown: SHOWN }
    }

    pub fn columns(&self) -> impl Iterator<Item = &'static str> {
        self.keys.split_whitespace().chain(self.others.split_whitespace())
    }

    /// The values in its columns, by name.
    pub fn fields(&self, row: &Row) -> Map<String, Value> {
        let mut all = json!(row);
        self.columns().map(|column| (column.to_owned(), all[column].take())).collect()
    }
}

/// A title, the decimal places, and the figure.
pub struct Column(pub &'static str, pub usize, pub fn(&Row) -> Option<f64>);

impl Column {
    pub const TIME: Self = Self("us", 1, |row| row.time_us);
    pub const SPREAD: Self = Self("spread %", 1, |row| Some(100.0 * row.spread?));
    pub const PEER: Self = Self("peer us", 1, |row| row.peer_us);
    pub const SPEEDUP: Self = Self("speedup", 2, |row| row.speedup);

    fn cell(&self, row: &Row) -> String {
        let &Self(_, decimals, figure) = self;
        figure(row).map_or(format!("{:>11}", "-"), |figure| format!("{figure:11.decimals$}"))
    }
}

pub struct Table {
    results: &'static ResultsFile,
    file: Option<CsvWriter>,
    written: usize,
    failed: usize,
}

impl Table {
    pub fn new(results: &'static ResultsFile, file: Option<CsvWriter>) -> Self {
        Self { results, file, written: 0, failed: 0 }
    }

    /// Has `measure` fill in each blank row, given its number. A failure spoils only its own row,
    /// unless `can_go_on` fails too.
    pub fn fill(
        &mut self,
        mut rows: Vec<Row>,
        measure: impl Fn(usize, &mut Row) -> Result<()>,
        can_go_on: impl Fn() -> Result<()>,
        out: &mut impl Write,
    ) -> Result<Vec<Row>> {
        let shown = self.results.shown;
        let width = rows.iter().map(|row| row.name.chars().count()).fold(4, usize::max);
        let titles =
            String::from_iter(shown.iter().map(|Column(title, ..)| format!("{title:>11}")));
        writeln!(out, "{:width$}{titles}", "name")?;
        let mut out = Progress::new(out);
        for (number, row) in out.counting(&mut rows).enumerate() {
            let blank = row.clone();
            if let Err(error) = measure(number, row) {
                self.failed += 1;
                *row = blank;
                row.add_note(&format!("FAILED: {error:#}"));
            }
            self.write(row)?;
            let cells = shown.iter().filter(|_| row.time_us.is_some()).map(|own| own.cell(row));
            let line = format!(
                "{:width$}{}  {}",
                from_cell(&row.name),
                String::from_iter(cells),
                row.note
            );
            writeln!(out, "{}", line.trim_end())?;
            can_go_on()?;
        }
        out.finish();
        Ok(rows)
    }

    fn write(&mut self, row: &Row) -> Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        if self.written == 0 {
            file.write_record(self.results.columns())?;
        }
        self.written += 1;
        let text = |value: &Value| match value.as_str() {
            Some(text) => text.to_owned(),
            None if value.is_null() => String::new(),
            None => value.to_string(),
        };
        file.write_record(self.results.fields(row).values().map(text))?;
        Ok(file.flush()?)
    }

    pub fn finish(self) -> Result<()> {
        ensure!(self.failed == 0, "{} of the benchmarks failed", self.failed);
        Ok(())
    }
}
