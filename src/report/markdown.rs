//! The report as Markdown, which also reads well on a terminal.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use tilebake::Math;

use super::targets::{Standing, State};
use super::{Evidence, Report, Results};
use crate::{ops, stock};

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.devices.is_empty() {
            writeln!(f, "No kernel has run on a GPU, so there are no speed figures.\n")?;
        }
        writeln!(f, "## Speed targets\n")?;
        writeln!(
            f,
            "Speedups over the best algorithm of cuBLASLt or cuSPARSE, unless a target names another yardstick. Worst first.\n"
        )?;
        header(f, &["Target", "Device", "State", "Wanted", "Measured", "Slowest row"])?;
        for standing in self.standings() {
            target_row(f, &standing)?;
        }
        for results in self.devices.iter().filter(|results| !results.products.is_empty()) {
            self.timings(f, results)?;
        }
        for results in self.devices.iter().filter(|results| !results.others.is_empty()) {
            self.bandwidth(f, results)?;
        }
        self.regret.fmt(f)?;
        self.kernels(f)
    }
}

impl Report {
    fn timings(&self, f: &mut Formatter<'_>, results: &Results) -> fmt::Result {
        writeln!(f, "\n## Timings on {}\n", text(&results.name))?;
        let timed = results.products.iter().filter(|row| row.time_us.is_some());
        origins(f, timed.map(|row| [&row.gpu, &row.driver, &row.peer]))?;
        let columns = [
            "Shape",
            "m x n x k",
            "Type",
            "Time, us",
            "cuBLASLt, us",
            "Speedup",
            "Over its first",
            "TFLOP/s",
            "GB/s",
            "Roofline",
            "Plain launch, us",
        ];
        header(f, &columns)?;
        let mut missing = 0;
        for shape in &self.shapes {
            let Some(timed) = results.current(shape) else {
                missing += 1;
                continue;
            };
            let batch =
                if shape.batch > 1 { format!("{} of ", shape.batch) } else { String::new() };
            let fast = if shape.math == Math::FastAccumulation { ", fast sums" } else { "" };
            row(
                f,
                &[
                    shape.name.clone(),
                    format!("{batch}{}x{}x{}", timed.m, timed.n, timed.k),
                    format!("{} {}{fast}", timed.dtype, timed.layout),
                    time(timed.time_us, timed.spread, &timed.note),
                    time(timed.peer_us, timed.peer_spread, &timed.note),
                    figure(timed.speedup, 2),
                    figure(timed.speedup_first, 2),
                    figure(timed.tflops, 1),
                    figure(timed.gb_per_s, 0),
                    figure(timed.roofline_share.map(|share| 100.0 * share), 0) + "%",
                    figure(timed.plain_us, 1),
                ],
            )?;
        }
        writeln!(f, "\nTimes are medians, with the interquartile range in brackets.")?;
        writeln!(f, "Each side starts early where it can; the last column is ours without that.")?;
        if missing > 0 {
            writeln!(
                f,
                "{missing} of {} shapes have no timing of the kernel that runs them now.",
                self.shapes.len()
            )?;
        }
        Ok(())
    }

    fn kernels(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n## Kernels on hardware\n")?;
        let mut columns = vec!["Kernel"];
        columns.extend(self.devices.iter().map(|results| results.name.as_str()));
        if self.devices.is_empty() {
            columns.push("State");
        }
        header(f, &columns)?;
        for kernel in ops::kernels(stock::SET) {
            let mut cells = vec![kernel.facts().name.to_owned()];
            cells.extend(self.devices.iter().map(|results| results.evidence(kernel).to_string()));
            cells.resize(columns.len(), Evidence::NeverRun.to_string());
            row(f, &cells)?;
        }
        Ok(())
    }
}

impl Display for Evidence<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeverRun => f.write_str("never run"),
            Self::Changed => f.write_str("changed since"),
            Self::Confirmed(missing) if missing.is_empty() => f.write_str("confirmed"),
            Self::Confirmed(missing) => write!(f, "confirmed; not yet {}", missing.join(", ")),
            Self::Failed(checks) => write!(f, "FAILED {}", checks.join(", ")),
        }
    }
}

fn target_row(f: &mut Formatter<'_>, standing: &Standing<'_>) -> fmt::Result {
    let Standing { target, state, rows, measured } = standing;
    let state = match state {
        State::Missed => format!("missed by {:.1}%", 100.0 * (1.0 - standing.ratio())),
        State::Unmeasured => "unmeasured".to_owned(),
        State::Met => "met".to_owned(),
    };
    let floor = target.floor.map(|floor| format!(", none under {floor:.2}")).unwrap_or_default();
    let mean = standing.geomean().map(|geomean| format!("{geomean:.2} on ")).unwrap_or_default();
    row(
        f,
        &[
            target.name.clone(),
            target.device.clone(),
            state,
            format!("geomean {:.2}{floor}", target.geomean),
            format!("{mean}{} of {rows} rows", measured.len()),
            measured
                .first()
                .map(|(benchmark, figure)| format!("{}, {figure:.2}", benchmark.name()))
                .unwrap_or_default(),
        ],
    )
}

/// A line for each distinct GPU, driver and peer.
pub(super) fn origins<'a>(
    f: &mut Formatter<'_>,
    rows: impl Iterator<Item = [&'a String; 3]>,
) -> fmt::Result {
    BTreeSet::from_iter(rows).into_iter().try_for_each(|[gpu, driver, peer]| {
        let peer = if peer.is_empty() { "no peer" } else { peer };
        writeln!(f, "{}\n", text(&format!("{gpu}; driver {driver}; {peer}.")))
    })
}

/// With its spread, or else the note that says why there is none.
pub(super) fn time(time: Option<f64>, spread: Option<f64>, note: &str) -> String {
    match time.zip(spread) {
        Some((time, spread)) => format!("{time:.1} ({:.1}%)", 100.0 * spread),
        None => note.to_owned(),
    }
}

pub(super) fn figure(figure: Option<f64>, places: usize) -> String {
    figure.map(|figure| format!("{figure:.places$}")).unwrap_or_default()
}

pub(super) fn header(f: &mut Formatter<'_>, columns: &[&str]) -> fmt::Result {
    row(f, columns)?;
    writeln!(f, "|{}", "---|".repeat(columns.len()))
}

pub(super) fn row(f: &mut Formatter<'_>, cells: &[impl AsRef<str>]) -> fmt::Result {
    cells.iter().try_for_each(|cell| write!(f, "| {} ", text(cell.as_ref())))?;
    writeln!(f, "|")
}

/// Keeps a name from ending its cell, or from being read as markup.
pub(super) fn text(plain: &str) -> String {
    let escape = |c: char| match c {
        '|' | '<' | '[' | '*' | '`' | '\\' | '&' => format!("\\{c}"),
        _ if c.is_control() => " ".to_owned(),
        _ => c.to_string(),
    };
    plain.chars().map(escape).collect()
}
