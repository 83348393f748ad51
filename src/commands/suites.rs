//! `tilebake bench spmv` and `tilebake bench transform`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};

use crate::files;
use crate::harness::bench::Bench;
use crate::harness::bench::figures::{Suite, Workload};
use crate::measurements::{Origin, StreamingRow};
use crate::ops::gemm::Scale;
use crate::progress::Progress;
use crate::target::{DeviceName, Target};

/// Times kernels against their peers: GEMM on a list of shapes or a manifest's, or SpMV or transforms
#[derive(Args)]
#[command(subcommand_negates_reqs = true)]
pub(super) struct Suites {
    #[command(flatten)]
    gemm: Option<super::bench::Bench>,
    #[command(subcommand)]
    other: Option<Other>,
}

#[derive(Subcommand)]
enum Other {
    /// Times SpMV against cuSPARSE on generated matrices, on a GPU
    Spmv(Options),
    /// Times transforms against a device-to-device copy and CUB, on a GPU
    Transform(Options),
}

#[derive(Args)]
struct Options {
    /// Keep the benchmarks whose names contain this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Where to write the results, a row at a time
    #[arg(long, value_name = "CSV")]
    out: Option<PathBuf>,
    /// Go through every step at small sizes and time nothing; this also runs on the emulator
    #[arg(long)]
    rehearse: bool,
}

impl Suites {
    pub(super) fn run(self, device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
        match (self.gemm, self.other) {
            (Some(gemm), None) => gemm.run(device, out),
            (None, Some(Other::Spmv(options))) => options.run(Suite::Spmv, device, out),
            (None, Some(Other::Transform(options))) => options.run(Suite::Transform, device, out),
            _ => bail!(
                "give either --shapes or --manifest, or `spmv` or `transform` and then its options"
            ),
        }
    }
}

impl Options {
    fn run(self, suite: Suite, device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
        let workloads = self.workloads(suite)?;
        let target = Target::open(device)?;
        let bench =
            Bench::new(&target, if self.rehearse { Scale::Rehearsal } else { Scale::Full })?;
        let mut file = self.out.as_deref().map(files::csv_writer).transpose()?;
        let origin = Origin::of(&target)?;
        match bench.peer_of(suite) {
            Ok(peer) => writeln!(out, "On {target}, against {peer}")?,
            Err(reason) => writeln!(out, "On {target}, with no peer: {reason}")?,
        }
        writeln!(
            out,
            "{:15}{}",
            "name",
            COLUMNS.map(|(title, ..)| format!("{title:>11}")).concat()
        )?;

        let (mut out, mut failed) = (Progress::new(out), 0);
        for workload in out.track(&workloads) {
            let row = bench.measure_streaming(workload).unwrap_or_else(|error| {
                failed += 1;
                let mut row = StreamingRow::new(workload, &origin);
                row.add_note(&format!("FAILED: {error:#}"));
                row
            });
            if let Some(file) = &mut file {
                file.serialize(&row)?;
                file.flush()?;
            }
            writeln!(out, "{:15}{}", row.name, figures(&row))?;
            target.context.synchronize().context("the device has faulted, so no more can run")?;
        }
        out.finish();
        ensure!(failed == 0, "{failed} of the benchmarks failed");
        Ok(())
    }

    fn workloads(&self, suite: Suite) -> Result<Vec<Workload>> {
        let mut workloads = Workload::all();
        workloads.retain(|workload| workload.suite() == suite);
        let names = Vec::from_iter(workloads.iter().map(|workload| &*workload.name)).join(", ");
        let only = self.only.as_deref().unwrap_or_default().to_ascii_lowercase();
        workloads.retain(|workload| workload.name.contains(&only));
        ensure!(!workloads.is_empty(), "--only matches none of {names}");
        Ok(workloads)
    }
}

type Figure = fn(&StreamingRow) -> Option<f64>;

/// Each with its title and decimal places.
const COLUMNS: [(&str, usize, Figure); 8] = [
    ("us", 1, |row| row.time_us),
    ("spread %", 1, |row| row.spread.map(|share| 100.0 * share)),
    ("peer us", 1, |row| row.peer_us),
    ("speedup", 2, |row| row.speedup),
    ("GFLOP/s", 0, |row| row.gflops),
    ("GB/s", 0, |row| row.gb_per_s),
    ("of a copy", 2, |row| row.copy_share),
    ("of even", 2, |row| row.even_share),
];

fn figures(row: &StreamingRow) -> String {
    let cell = |(_, places, figure): (_, usize, Figure)| {
        format!("{:>11}", figure(row).map_or("-".to_owned(), |figure| format!("{figure:.places$}")))
    };
    let cells = row.time_us.map(|_| COLUMNS.map(cell).concat()).unwrap_or_default();
    format!("{cells}  {}", row.note).trim_end().to_owned()
}
