//! Lists of shapes, as CSV files that people and spreadsheets save.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};
use tilebake::{DType, Gemm, Layout};

use crate::measurements::from_cell;

/// Input types that shape lists use, and that have no kernels.
const OTHER_TYPES: &[&str] = &["f64", "tf32", "e4m3", "e5m2", "i8"];

/// One row of a list.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub suite: String,
    pub name: String,
    pub size: [usize; 3],
    /// The input type's usual name. A list can have types that a [`Gemm`] cannot.
    pub dtype: &'static str,
    pub layout: Layout,
    /// How many such products there are, on separate operands.
    pub batch: usize,
}

impl Shape {
    /// One product of the batch, unless there are no kernels for its type.
    pub fn gemm(&self) -> Option<Gemm> {
        let [m, n, k] = self.size;
        let dtype = DType::from_name(self.dtype).filter(|&dtype| dtype != DType::F32)?;
        Some(Gemm::new(m, n, k, dtype, self.layout))
    }
}

/// Reads a list. Only `m`, `n` and `k` are required; a row is otherwise one f16 nt product.
pub fn read(path: &Path) -> Result<Vec<Shape>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read `{}`", path.display()))?;
    parse(&encoding_rs::UTF_8.decode(&bytes).0).with_context(|| path.display().to_string())
}

pub fn parse(text: &str) -> Result<Vec<Shape>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    for delimiter in *b",;\t|" {
        let mut reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .trim(Trim::All)
            .from_reader(text.as_bytes());
        let records = reader.records().collect::<Result<Vec<_>, _>>()?;
        // Whatever stands above the header is a title.
        let is_header =
            |record| ["m", "n", "k"].iter().all(|name| columns(record, name).count() > 0);
        if let Some(at) = records.iter().position(is_header) {
            return rows(&text, &records[at], &records[at + 1..]);
        }
    }
    bail!("no line names the columns m, n and k")
}

fn columns(header: &StringRecord, name: &str) -> impl Iterator<Item = usize> {
    (0..header.len()).filter(move |&index| header[index].eq_ignore_ascii_case(name))
}

fn rows(text: &str, header: &StringRecord, records: &[StringRecord]) -> Result<Vec<Shape>> {
    let filled = records.iter().filter(|record| record.iter().any(|field| !field.is_empty()));
    let shapes = filled.map(|record| {
        shape(header, record).with_context(|| {
            // The reader places a record before the blank lines that precede it.
            let (line, byte) = record.position().map_or((0, 0), |at| (at.line(), at.byte()));
            let blanks = text.bytes().skip(byte as usize).take_while(|&byte| byte == b'\n').count();
            format!("line {}", line + blanks as u64)
        })
    });
    let shapes = shapes.collect::<Result<Vec<_>>>()?;
    ensure!(!shapes.is_empty(), "there are no shapes under the header");
    Ok(shapes)
}

fn shape(header: &StringRecord, record: &StringRecord) -> Result<Shape> {
    let surplus = record.iter().skip(header.len()).any(|field| !field.is_empty());
    ensure!(!surplus, "it has {} fields, and the header {}", record.len(), header.len());
    let is_total = record.get(0).is_some_and(|first| first.eq_ignore_ascii_case("total"));
    ensure!(!is_total, "it looks like a total and not a shape; remove or rename it");
    let field = |name: &str| -> Result<Option<&str>> {
        let mut found = columns(header, name);
        let (first, second) = (found.next(), found.next());
        ensure!(second.is_none(), "two columns are named `{name}`");
        let field =
            first.map(|index| record.get(index).context(format!("it ends before `{name}`")));
        Ok(field.transpose()?.filter(|field| !field.is_empty()))
    };
    let count = |name: &str| -> Result<Option<usize>> {
        let parse = |text: &str| {
            // A column that has passed through a data frame may come back as 4096.0.
            let digits = text.strip_suffix(".0").unwrap_or(text);
            digits
                .parse()
                .map_err(|_| anyhow!("{name} is `{text}`; write a whole number in digits"))
        };
        field(name)?.map(parse).transpose()
    };
    let side = |name: &str| count(name)?.with_context(|| format!("{name} is empty"));

    let (m, n, k) = (side("m")?, side("n")?, side("k")?);
    let layout = field("layout")?.map_or(Ok(Layout::NT), parse_layout)?;
    let dtype = field("dtype")?.unwrap_or("f16");
    let dtype = match OTHER_TYPES.iter().find(|other| other.eq_ignore_ascii_case(dtype)) {
        Some(&other) => other,
        None => parse_dtype(dtype)?.name(),
    };
    let name = field("name")?.map_or_else(|| format!("{m}x{n}x{k}"), from_cell);
    let suite = field("suite")?.map(from_cell).unwrap_or_default();
    Ok(Shape { suite, name, size: [m, n, k], dtype, layout, batch: count("batch")?.unwrap_or(1) })
}

pub fn parse_dtype(name: &str) -> Result<DType> {
    DType::from_name(name).with_context(|| {
        let names: Vec<_> = DType::ALL.iter().map(|dtype| dtype.name()).collect();
        format!("unknown type `{name}`; use {}", names.join(", "))
    })
}

pub fn parse_layout(name: &str) -> Result<Layout> {
    Layout::from_name(name)
        .with_context(|| format!("unknown layout `{name}`; use nn, nt, tn or tt"))
}
