//! Lists of shapes, as CSV files that people and spreadsheets save.

mod epilogues;
mod header;
mod values;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};
use tilebake::{DType, Epilogue, Gemm, Layout, Math, Operand, Scaling, Weights};

pub use self::epilogues::Epilogues;
use self::header::Header;
pub use self::values::{
    both_maths, parse_dtype, parse_input, parse_layout, parse_math, parse_scaling, parse_weights,
    with_weights,
};
use self::values::{parse_count, parse_flag, parse_output};
use crate::files::{self, from_cell};

/// One row of a list.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub suite: String,
    pub name: String,
    pub size: [usize; 3],
    /// The input type's usual name, or `tf32`.
    pub dtype: &'static str,
    pub weights: Option<Weights>,
    pub output: DType,
    pub math: Math,
    pub scales: Scaling,
    pub layout: Layout,
    /// How many such products there are, on separate operands.
    pub batch: usize,
    pub groups: Option<usize>,
    pub epilogue: Epilogue,
    pub column_major: bool,
    pub indexed_rows: bool,
    pub batch_invariant: bool,
}

impl Shape {
    /// The row for a dense product.
    pub fn new(suite: String, name: String, gemm: Gemm) -> Self {
        Self {
            suite,
            name,
            size: [gemm.m(), gemm.n(), gemm.k()],
            dtype: gemm.dtype().name_under(if gemm.dtype() == DType::F32 {
                gemm.math()
            } else {
                Math::Full
            }),
            weights: gemm.weights(),
            output: gemm.output(),
            math: gemm.math(),
            scales: gemm.scaling(),
            layout: gemm.layout(),
            batch: gemm.batches().iter().product(),
            groups: gemm.groups(),
            epilogue: gemm.epilogue(),
            column_major: gemm.is_column_major(),
            indexed_rows: gemm.indexed_rows().is_some(),
            batch_invariant: gemm.is_batch_invariant(),
        }
    }

    /// The whole batch.
    pub fn gemm(&self) -> Gemm {
        let ([m, n, k], dtype) = (self.size, DType::from_name(self.dtype).unwrap_or(DType::F32));
        let gemm = Gemm::new(m, n, k, dtype, self.layout)
            .with_output(self.output)
            .with_math(self.math)
            .with_scaling(self.scales)
            .with_batch(self.batch)
            .with_epilogue(self.epilogue)
            .with_column_major(self.column_major)
            .with_batch_invariance(self.batch_invariant);
        let gemm = self.weights.map_or(gemm, |weights| gemm.with_weights(weights));
        let gemm = self.groups.map_or(gemm, |groups| gemm.with_groups(groups));
        if self.indexed_rows { gemm.with_indexed_rows(m) } else { gemm }
    }

    /// The size of one product's B.
    pub fn weight_bytes(&self) -> usize {
        let values = self.size[1].saturating_mul(self.size[2]).min(usize::MAX / 8);
        self.gemm().format(Operand::B).bytes(values as u64) as usize
    }
}

/// Reads a list for the stock set.
pub fn read(path: &Path) -> Result<Vec<Shape>> {
    read_with(path, &Epilogues::stock())
}

/// Reads a list, and says on stderr which of its columns were ignored.
///
/// Only `m`, `n` and `k` are required; a row is otherwise one f16 nt product.
pub fn read_with(path: &Path, epilogues: &Epilogues) -> Result<Vec<Shape>> {
    let text =
        files::read_text(path).with_context(|| format!("cannot read `{}`", path.display()))?;
    let warn = |ignored: &[String]| {
        let plural = if ignored.len() == 1 { "" } else { "s" };
        eprintln!("warning: {}: ignored the column{plural} {}", path.display(), ignored.join(", "));
    };
    parse_with(&text, epilogues, warn).with_context(|| path.display().to_string())
}

/// The text of a list for the stock set, with no word on its other columns.
pub fn parse(text: &str) -> Result<Vec<Shape>> {
    parse_with(text, &Epilogues::stock(), |_| ())
}

/// `warn` hears of any ignored columns before a row is read, since they may be why it is refused.
pub fn parse_with(
    text: &str,
    epilogues: &Epilogues,
    warn: impl FnOnce(&[String]),
) -> Result<Vec<Shape>> {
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
        let mut rest = records.iter();
        if let Some(header) = rest.find_map(Header::new) {
            let ignored = header.ignored(rest.as_slice());
            if !ignored.is_empty() {
                warn(&ignored);
            }
            return rows(&text, rest.as_slice(), |record| shape(&header, record, epilogues));
        }
    }
    bail!("no line names the columns m, n and k")
}

fn rows(
    text: &str,
    records: &[StringRecord],
    shape: impl Fn(&StringRecord) -> Result<Shape>,
) -> Result<Vec<Shape>> {
    let filled = records.iter().filter(|record| record.iter().any(|field| !field.is_empty()));
    let shapes = filled.map(|record| {
        shape(record).with_context(|| {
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

fn shape(header: &Header<'_>, record: &StringRecord, epilogues: &Epilogues) -> Result<Shape> {
    let surplus = record.iter().skip(header.len()).any(|field| !field.is_empty());
    ensure!(!surplus, "it has {} fields, and the header {}", record.len(), header.len());
    let is_total = record.get(0).is_some_and(|first| first.eq_ignore_ascii_case("total"));
    ensure!(!is_total, "it looks like a total and not a shape; remove or rename it");
    let field = |name| header.field(record, name);
    let side = |name| parse_count(name, field(name)?.with_context(|| format!("{name} is empty"))?);
    let flag = |name| field(name)?.map_or(Ok(false), |text| parse_flag(name, text));

    let (m, n, k) = (side("m")?, side("n")?, side("k")?);
    let layout = field("layout")?.map_or(Ok(Layout::NT), parse_layout)?;
    let (dtype, implied) = parse_input(field("dtype")?.unwrap_or("f16"))?;
    let column_major = flag("column_major")?;
    let epilogue = |text| epilogues.find(text, column_major);
    let gemm = Gemm::new(m, n, k, dtype, layout)
        .with_output(parse_output(field("output")?.unwrap_or("same"), dtype)?)
        .with_math(both_maths(implied, field("math")?.map(parse_math).transpose()?)?)
        .with_scaling(field("scales")?.map_or(Ok(Scaling::None), parse_scaling)?)
        .with_batch(field("batch")?.map_or(Ok(1), |text| parse_count("batch", text))?)
        .with_epilogue(field("epilogue")?.map_or(Ok(Epilogue::NONE), epilogue)?)
        .with_column_major(column_major)
        .with_batch_invariance(flag("batch_invariant")?);
    let gemm = with_weights(gemm, field("weights")?)?;
    let groups = field("groups")?.map(|text| parse_count("groups", text)).transpose()?;
    let gemm = groups.map_or(gemm, |groups| gemm.with_groups(groups));
    let gemm = if flag("indexed_rows")? { gemm.with_indexed_rows(m) } else { gemm };
    let name = field("name")?.map_or_else(|| format!("{m}x{n}x{k}"), from_cell);
    Ok(Shape::new(field("suite")?.map(from_cell).unwrap_or_default(), name, gemm))
}
