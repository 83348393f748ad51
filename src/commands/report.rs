//! `tilebake report`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;

use crate::report::against::Against;
use crate::target::{self, DeviceName};
use crate::{files, report};

/// What stands between these lines of the page is replaced.
const START: &str = "<!-- Written by `tilebake report --write` from here -->\n";
const END: &str = "<!-- to here. -->";

/// Shows the speed targets, timings and hardware checks that measurements/ holds
#[derive(Args)]
pub(super) struct Report {
    /// The folder that has benchmarks/, measurements/ and docs/
    #[arg(long, value_name = "DIR", default_value = ".")]
    root: PathBuf,
    /// Also update docs/performance.md and its charts
    #[arg(long)]
    write: bool,
    /// Instead, fit the cost model's constants to half of the sweeps' shapes, and judge them on the rest
    #[arg(long, conflicts_with = "write")]
    fit: bool,
    /// Instead, set the model's times for --device beside published ones of bf16 nt products, from
    /// a file with the columns m, n, k and us
    #[arg(long, value_name = "CSV", conflicts_with_all = ["write", "fit"])]
    against: Option<PathBuf>,
}

impl Report {
    pub(super) fn run(self, device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
        if let Some(path) = &self.against {
            let Some(DeviceName::Emulated(_)) = device else {
                bail!("--against needs the GPU that the file is of, such as `--device h100`");
            };
            return Ok(write!(out, "{}", Against::read(path, target::describe(device)?.0)?)?);
        }
        let report = report::Report::read(&self.root)?;
        if self.fit {
            return Ok(write!(out, "{}", report.regret.fit()?)?);
        }
        if self.write {
            let path = self.root.join("docs/performance.md");
            update(&path, &report)
                .with_context(|| format!("cannot update `{}`", path.display()))?;
        }
        Ok(write!(out, "{report}")?)
    }
}

fn update(path: &Path, report: &report::Report) -> Result<()> {
    let page = files::read_text(path)?;
    let ending = if page.contains("\r\n") { "\r\n" } else { "\n" };
    let page = page.replace(ending, "\n");
    let marked =
        page.split_once(START).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) =
        marked.with_context(|| format!("it lacks the lines {} and {END}", START.trim()))?;
    let (overview, chart) = (report::overview::chart(&page)?, report.chart());

    files::ensure_writable(path)?;
    replace_chart(&path.with_file_name("overview.svg"), overview.as_deref())?;
    replace_chart(&path.with_extension("svg"), chart.as_deref())?;
    let picture =
        chart.map_or("", |_| "![Speedup over cuBLASLt for each shape](performance.svg)\n\n");
    files::write(
        path,
        format!("{before}{START}\n{picture}{report}\n{END}{after}").replace('\n', ending),
    )
}

/// With nothing to draw, an old chart is removed.
fn replace_chart(path: &Path, svg: Option<&str>) -> Result<()> {
    match svg {
        Some(svg) => files::write(path, svg),
        None if path.exists() => Ok(fs::remove_file(path)?),
        None => Ok(()),
    }
}
