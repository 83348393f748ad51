//! `tilebake bench`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::compare::Compare;
use crate::files::{self, CsvWriter};
use crate::harness::bench::{self, Benchmark};
use crate::harness::{Operation, cpu};
use crate::kernels::Kernels;
use crate::ops::{self, gemm};
use crate::shapes::{self, Shape};
use crate::target::{DeviceName, Scale, Target};

/// Times kernels against their peers: GEMM on a list of shapes or a manifest's, or another operation
#[derive(Args)]
pub(super) struct Bench {
    /// Time the stock benchmarks of this operation, instead of GEMMs: attention, routing, spmv or transform
    #[arg(value_parser = ops::named, conflicts_with_all = ["kernel", "ptx", "once"])]
    operation: Option<&'static dyn Operation>,
    /// The shapes to time [default: the manifest's]
    #[arg(long, value_name = "CSV", required_unless_present_any = ["manifest", "operation"])]
    shapes: Option<PathBuf>,
    /// Bake this manifest with its tuning, and time its kernels [default: the stock set]
    #[arg(long, value_name = "FILE")]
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
        let is_cpu = matches!(device, Some(DeviceName::Cpu));
        let threads = self.threads.map(usize::from);
        ensure!(threads.is_none() || is_cpu, "--threads is for --device cpu");
        if let Some(operation) = self.operation.filter(|_| is_cpu) {
            ensure!(self.manifest.is_none(), "for the CPU, only the stock set can be timed");
            let benchmarks = self.chosen(operation.cpu_benchmarks(), |own| own.row().name)?;
            return cpu::bench(&benchmarks, threads, self.scale(), self.file()?, out);
        } else if let Some(operation) = self.operation {
            let kernels = Kernels::open(self.manifest.as_deref())?;
            return self.run_operation(operation, kernels, device, out);
        }
        ensure!(
            self.manifest.is_none() || !is_cpu,
            "for the CPU, only the stock set can be timed; give --shapes and no --manifest"
        );
        let kernels = Kernels::open(self.manifest.as_deref())?;
        // A file of results is one operation's, and GEMM's shapes come first.
        let declares = |own: &&dyn Operation| {
            kernels.plans().is_some_and(|plans| !own.declared_benchmarks(plans).is_empty())
        };
        if let Some(other) = ops::ALL.into_iter().find(declares).filter(|_| self.shapes.is_none()) {
            if kernels.declared_shapes().is_empty() && !self.compare.is_asked() {
                return self.run_operation(other, kernels, device, out);
            }
            writeln!(
                out,
                "Its {0} shapes are left to `tilebake bench {0} --manifest`.",
                other.name()
            )?;
        }
        let shapes = self.shapes(&kernels)?;
        if is_cpu {
            ensure!(!self.compare.is_asked(), "--kernel, --ptx and --once are for a GPU");
            return gemm::cpu::bench(&shapes, threads, self.scale(), self.file()?, out);
        }
        let (mut bench, file) = self.open(device, &shapes[0], out)?;
        bench.kernels = kernels;
        if self.compare.is_asked() {
            return self.compare.run(&bench, &shapes, out);
        }
        bench.run(&Vec::from_iter(shapes.into_iter().map(|shape| Box::new(shape) as _)), file, out)
    }

    fn run_operation(
        &self,
        operation: &dyn Operation,
        kernels: Kernels,
        device: Option<DeviceName>,
        out: &mut impl Write,
    ) -> Result<()> {
        let benchmarks = self.benchmarks(operation, &kernels)?;
        let (mut bench, file) = self.open(device, &*benchmarks[0], out)?;
        bench.kernels = kernels;
        bench.run(&benchmarks, file, out)
    }

    fn scale(&self) -> Scale {
        if self.rehearse { Scale::Rehearsal } else { Scale::Full }
    }

    fn file(&self) -> Result<Option<CsvWriter>> {
        self.out.as_deref().map(files::csv_writer).transpose()
    }

    /// Also says what runs against what.
    fn open(
        &self,
        device: Option<DeviceName>,
        first: &dyn Benchmark,
        out: &mut impl Write,
    ) -> Result<(bench::Bench, Option<CsvWriter>)> {
        let target = Target::open(device)?;
        let bench = bench::Bench::new(&target, self.scale())?;
        let file = self.file()?;
        match first.peer(&bench.peers) {
            Ok(peer) => writeln!(out, "On {target}, against {peer}")?,
            Err(reason) => writeln!(out, "On {target}, with no peer: {reason}")?,
        }
        Ok((bench, file))
    }

    fn benchmarks(
        &self,
        operation: &dyn Operation,
        kernels: &Kernels,
    ) -> Result<Vec<Box<dyn Benchmark>>> {
        let declared = kernels.plans().map(|plans| operation.declared_benchmarks(plans));
        self.chosen(declared.unwrap_or_else(|| operation.benchmarks()), |own| own.name())
    }

    /// Those of an operation's benchmarks that `--only` keeps.
    fn chosen<B>(&self, mut benchmarks: Vec<B>, name: fn(&B) -> String) -> Result<Vec<B>> {
        ensure!(
            self.shapes.is_none() && !benchmarks.is_empty(),
            "give either --shapes or --manifest, or an operation and then its options; only `attention` \
             takes a manifest, which must give it `shapes`"
        );
        let overwrites = self.manifest.iter().zip(&self.out).any(|(a, b)| files::is_same(a, b));
        ensure!(!overwrites, "--out would overwrite the manifest");
        let names = Vec::from_iter(benchmarks.iter().map(name)).join(", ");
        let is_kept =
            |name: &str| self.only.iter().any(|part| name.contains(&part.to_ascii_lowercase()));
        benchmarks.retain(|benchmark| self.only.is_empty() || is_kept(&name(benchmark)));
        ensure!(!benchmarks.is_empty(), "--only matches none of {names}");
        Ok(benchmarks)
    }

    fn shapes(&self, kernels: &Kernels) -> Result<Vec<Shape>> {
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
        Ok(shapes)
    }
}
