//! The tables of one device's timings.

use std::collections::BTreeSet;
use std::fmt::{self, Formatter};

use tilebake::Math;

use super::markdown::{header, row, text};
use super::{Report, Results};
use crate::files::from_cell;
use crate::harness::bench::Benchmark;
use crate::measurements::Row;

/// A title, and a row's cell under it.
type Column = (&'static str, fn(&Row) -> String);

const TIME: Column = ("Time, us", |row| time(row.time_us, row.spread, &row.note));
const PEER: Column = ("Peer, us", |row| time(row.peer_us, row.peer_spread, &row.note));
const SPEEDUP: Column = ("Speedup", |row| figure(row.speedup, 2));
const BANDWIDTH: Column = ("GB/s", |row| figure(row.gb_per_s, 0));

const PRODUCTS: &[Column] = &[
    ("Shape", |row| from_cell(&row.name)),
    ("m x n x k", |Row { m, n, k, batch, .. }| {
        if *batch > 1 { format!("{batch} of {m}x{n}x{k}") } else { format!("{m}x{n}x{k}") }
    }),
    ("Type", |Row { dtype, layout, math, weights, .. }| {
        let fast = if math == Math::FastAccumulation.name() { ", fast sums" } else { "" };
        if weights.is_empty() {
            format!("{dtype} {layout}{fast}")
        } else {
            format!("{dtype} by {weights}")
        }
    }),
    TIME,
    ("cuBLASLt, us", PEER.1),
    SPEEDUP,
    ("Over its first", |row| figure(row.speedup_first, 2)),
    ("TFLOP/s", |row| figure(row.tflops, 1)),
    BANDWIDTH,
    ("Roofline", |row| figure(row.roofline_share.map(|share| 100.0 * share), 0) + "%"),
    ("Plain launch, us", |row| figure(row.plain_us, 1)),
];

const OTHERS: &[Column] = &[
    ("Benchmark", |row| format!("{} {}", row.suite, row.name)),
    ("Kernel", |row| row.kernel.clone()),
    TIME,
    PEER,
    SPEEDUP,
    ("GFLOP/s", |row| figure(row.gflops, 0)),
    BANDWIDTH,
    ("Of a copy", |row| figure(row.copy_share, 2)),
    ("Of an even matrix", |row| figure(row.even_share, 2)),
    ("Of a bare read", |row| figure(row.read_share, 2)),
];

const UNTIMED: &str = "have no timing of the kernel that runs them now.";

impl Report {
    pub(super) fn products(&self, f: &mut Formatter<'_>, results: &Results) -> fmt::Result {
        writeln!(f, "\n## Timings on {}\n", text(&results.name))?;
        origins(f, &results.products)?;
        let all = self.shapes.len();
        let missing = table(f, PRODUCTS, &self.benchmarks[..all], results)?;
        writeln!(f, "\nTimes are medians, with the interquartile range in brackets.")?;
        writeln!(f, "Each side starts early where it can; the last column is ours without that.")?;
        if missing > 0 { writeln!(f, "{missing} of {all} shapes {UNTIMED}") } else { Ok(()) }
    }

    pub(super) fn others(&self, f: &mut Formatter<'_>, results: &Results) -> fmt::Result {
        writeln!(f, "\n## SpMV, transforms and attention on {}\n", text(&results.name))?;
        origins(f, &results.others)?;
        let all = self.benchmarks.len() - self.shapes.len();
        match table(f, OTHERS, &self.benchmarks[self.shapes.len()..], results)? {
            0 => Ok(()),
            missing => writeln!(f, "\n{missing} of {all} benchmarks {UNTIMED}"),
        }
    }
}

/// A row for each benchmark that has a current timing. Gives the count of the rest.
fn table(
    f: &mut Formatter<'_>,
    columns: &[Column],
    benchmarks: &[Box<dyn Benchmark>],
    results: &Results,
) -> Result<usize, fmt::Error> {
    header(f, &Vec::from_iter(columns.iter().map(|&(title, _)| title)))?;
    let current = Vec::from_iter(benchmarks.iter().filter_map(|own| results.current(&**own)));
    for timed in &current {
        row(f, &Vec::from_iter(columns.iter().map(|(_, cell)| cell(timed))))?;
    }
    Ok(benchmarks.len() - current.len())
}

/// A line for each distinct GPU, driver and peer.
fn origins(f: &mut Formatter<'_>, rows: &[Row]) -> fmt::Result {
    let timed = rows.iter().filter(|row| row.time_us.is_some());
    let origins = BTreeSet::from_iter(timed.map(|row| [&row.gpu, &row.driver, &row.peer]));
    origins.into_iter().try_for_each(|[gpu, driver, peer]| {
        let peer = if peer.is_empty() { "no peer" } else { peer };
        writeln!(f, "{}\n", text(&format!("{gpu}; driver {driver}; {peer}.")))
    })
}

/// With its spread, or else the note that says why there is none.
fn time(time: Option<f64>, spread: Option<f64>, note: &str) -> String {
    match time.zip(spread) {
        Some((time, spread)) => format!("{time:.1} ({:.1}%)", 100.0 * spread),
        None => note.to_owned(),
    }
}

fn figure(figure: Option<f64>, places: usize) -> String {
    figure.map(|figure| format!("{figure:.places$}")).unwrap_or_default()
}
