//! The report as Markdown, which also reads well on a terminal.

use std::fmt::{self, Display, Formatter};

use super::Report;
use super::targets::{Standing, State};
use crate::{ops, stock};

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.devices.is_empty() {
            let (kernels, targets) = (ops::kernels(stock::SET).len(), self.targets.len());
            writeln!(f, "No kernel has run on a GPU, so there are no GPU speed figures.")?;
            writeln!(
                f,
                "The stock set has {kernels} GPU kernels to check, and `benchmarks/targets.toml` has {targets} speed targets to measure."
            )?;
            return self.regret.fmt(f);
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
            self.products(f, results)?;
        }
        for results in self.devices.iter().filter(|results| !results.others.is_empty()) {
            self.others(f, results)?;
        }
        self.regret.fmt(f)?;
        self.hardware(f)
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
    let wanted = format!("geomean {:.2}{floor}", target.geomean);
    let found = format!("{mean}{} of {rows} rows", measured.len());
    let slowest = measured.first().map(|(own, figure)| format!("{}, {figure:.2}", own.name()));
    row(f, &[&target.name, &target.device, &state, &wanted, &found, &slowest.unwrap_or_default()])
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
