//! `tilebake bench`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::compare::Compare;
use crate::harness::bench;
use crate::kernels::Kernels;
use crate::measurements::{GemmRow, Origin};
use crate::ops::gemm::{Scale, cpu};
use crate::progress::Progress;
use crate::target::{DeviceName, Target};
use crate::{files, shapes};

/// Times GEMM kernels against cuBLASLt on a GPU, or OpenBLAS and the gemm crate on the CPU
#[derive(Args)]
pub(super) struct Bench {
    /// The shapes to time [default: the manifest's]
    // clap leaves the group of a struct that flattens another empty, and then never sees it as given.
    #[arg(long, value_name = "CSV", group = "Bench", required_unless_present = "manifest")]
    shapes: Option<PathBuf>,
    /// Bake this manifest with its tuning, and time its kernels [default: the stock set]
    #[arg(long, value_name = "FILE", group = "Bench")]
    manifest: Option<PathBuf>,
    /// Where to write the results, a row at a time
    #[arg(long, value_name = "CSV")]
    out: Option<PathBuf>,
    /// For the CPU, how many threads each contender has [default: 1, and then all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Keep the rows whose names contain this; repeatable
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    #[command(flatten)]
    compare: Compare,
    /// Go through every step at small sizes and time nothing; this also runs on the emulator
    #[arg(long)]
    rehearse: bool,
}

impl Bench {
    pub(super) fn run(self, device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
        ensure!(
            self.manifest.is_none() || !matches!(device, Some(DeviceName::Cpu)),
            "for the CPU, only the stock set can be timed; give --shapes and no --manifest"
        );
        let kernels = Kernels::open(self.manifest.as_deref())?;
        let mut shapes = match &self.shapes {
            Some(path) => shapes::read_with(path, kernels.epilogues())?,
            None => kernels.declared_shapes(),
        };
        ensure!(!shapes.is_empty(), "{kernels} declares no `shapes` for a GPU; give --shapes CSV");
        let is_kept = |name: &str| self.only.iter().any(|part| name.contains(part));
        shapes.retain(|shape| self.only.is_empty() || is_kept(&shape.name));
        ensure!(!shapes.is_empty(), "--only matches the name of no row");
        for (input, what) in [(&self.shapes, "list of shapes"), (&self.manifest, "manifest")] {
            let overwrites = input.iter().zip(&self.out).any(|(a, b)| files::is_same(a, b));
            ensure!(!overwrites, "--out would overwrite the {what}");
        }
        let scale = if self.rehearse { Scale::Rehearsal } else { Scale::Full };
        if let Some(DeviceName::Cpu) = device {
            ensure!(!self.compare.is_asked(), "--kernel, --ptx and --once are for a GPU");
            let file = self.out.as_deref().map(files::csv_writer).transpose()?;
            return cpu::bench(&shapes, self.threads.map(usize::from), scale, file, out);
        }
        ensure!(self.threads.is_none(), "--threads is for --device cpu");
        let target = Target::open(device)?;
        let bench = bench::Bench::new(&target, scale)?.with_kernels(kernels);
        let mut file = self.out.as_deref().map(files::csv_writer).transpose()?;

        let origin = Origin::of(&target)?;
        match bench.peer() {
            Ok(peer) => writeln!(out, "On {target}, against {peer}")?,
            Err(reason) => writeln!(out, "On {target}, with no peer: {reason}")?,
        }
        if self.compare.is_asked() {
            return self.compare.run(&bench, &shapes, out);
        }
        let width = shapes.iter().map(|shape| shape.name.chars().count()).fold(4, usize::max);
        writeln!(
            out,
            "{:width$}         us  spread    peer us  speedup  vs first  TFLOP/s    GB/s  roofline  plain us",
            "name"
        )?;

        let (mut out, mut failed) = (Progress::new(out), 0);
        for shape in out.track(&shapes) {
            let row = bench.measure(shape).unwrap_or_else(|error| {
                failed += 1;
                let mut row = GemmRow::new(shape, &origin);
                row.add_note(&format!("FAILED: {error:#}"));
                row
            });
            if let Some(file) = &mut file {
                file.serialize(&row)?;
                file.flush()?;
            }
            writeln!(out, "{:width$}  {}", shape.name, figures(&row))?;
            target
                .context
                .synchronize()
                .context("the device has faulted, so the other shapes cannot run")?;
        }
        out.finish();
        ensure!(failed == 0, "{failed} of the shapes failed");
        Ok(())
    }
}

fn figures(row: &GemmRow) -> String {
    if row.time_us.is_none() {
        return row.note.clone();
    }
    let cell = |figure: Option<f64>, width: usize, places: usize| match figure {
        Some(figure) => format!("{figure:width$.places$}"),
        None => format!("{:>width$}", "-"),
    };
    let percent = |share: Option<f64>, width, places| {
        cell(share.map(|share| 100.0 * share), width, places) + "%"
    };
    let cells = [
        cell(row.time_us, 9, 1),
        percent(row.spread, 5, 1),
        cell(row.peer_us, 9, 1),
        cell(row.speedup, 7, 2),
        cell(row.speedup_first, 8, 2),
        cell(row.tflops, 7, 1),
        cell(row.gb_per_s, 6, 0),
        percent(row.roofline_share, 7, 0),
        cell(row.plain_us, 8, 1),
        row.note.clone(),
    ];
    cells.join("  ").trim_end().to_owned()
}
