//! `tilebake tune`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use sha2::{Digest, Sha256};
use tilebake::Spmv;
use tilebake_build::internal::{KernelSet, Tuning, read_untuned};
use tilebake_host::sparse::generate::Structure;

use crate::harness::Operation;
use crate::harness::tune::log::Contender;
use crate::harness::tune::{self, Problem, SimulatedClock, Store, Tuner};
use crate::matrices::MatrixSource;
use crate::ops;
use crate::ops::gemm::tune::listed_problems;
use crate::shapes::{self, Epilogues};
use crate::target::DeviceName;

/// Times candidate kernels for a manifest on a GPU, and writes the winners to tuning.toml
#[derive(Args)]
pub(super) struct Tune {
    /// The manifest
    #[arg(default_value = "kernels.toml")]
    manifest: PathBuf,
    /// Tune these products, and not the manifest's `shapes` and transforms
    #[arg(long, value_name = "CSV", conflicts_with_all = ["only", "matrix", "generated"])]
    shapes: Option<PathBuf>,
    /// Tune the manifest's SpMV kernels on this Matrix Market file; repeatable
    #[arg(long, value_name = "FILE")]
    matrix: Vec<PathBuf>,
    /// The same on generated matrices of about this many entries: a stencil, a band, and skewed ones
    #[arg(long, value_name = "ENTRIES", value_parser = clap::value_parser!(u32).range(1..1 << 30))]
    generated: Option<u32>,
    /// Tune one kind of entry: gemm, attention, spmv or transform
    #[arg(long, value_name = "KIND", value_parser = ops::named)]
    only: Option<&'static dyn Operation>,
    /// Stop after this long, such as 90s, 8m or 2h; the same command goes on from there
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    budget: Option<Duration>,
    /// How many candidates to try for each problem, or `all`
    #[arg(long, value_name = "COUNT", default_value = "64", value_parser = parse_count)]
    candidates: usize,
    /// Give up on a candidate that is silent for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    /// Take every Nth problem, and write tuning.I-of-N.toml; I counts from 0 or from 1
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    shard: Option<[usize; 2]>,
    /// Time nothing, and add the entries of these files: shards, other GPUs' or a program's own
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["shapes", "matrix", "generated", "only", "shard", "budget", "fresh", "rehearse"])]
    merge: Vec<PathBuf>,
    /// The file to add to [default: the manifest's `tuning`, or else tuning.toml beside it]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Where every timing goes [default: measurements/ beside the manifest, or target/ in a rehearsal]
    #[arg(long, value_name = "DIR")]
    measurements: Option<PathBuf>,
    /// Time again what an earlier run has timed, and replace entries that were edited or timed elsewhere
    #[arg(long)]
    fresh: bool,
    /// Go through every step with a simulated clock; this also runs on the emulator
    #[arg(long)]
    rehearse: bool,
    /// Have that clock favour the kernels whose names contain this
    #[arg(long, value_name = "TEXT", requires = "rehearse", hide = true)]
    favour: Option<String>,
    /// Add three candidates that hang, fault and are wrong, and that the clock favours most
    #[arg(long, requires = "rehearse", hide = true)]
    plant: bool,
}

fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let units = [("min", 60.0), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let seconds = units.iter().find_map(|(unit, seconds)| {
        Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * seconds)
    });
    let seconds = seconds.filter(|seconds| 0.0 < *seconds && *seconds < 1e8);
    seconds.map(Duration::from_secs_f64).context("write a time above 0, such as 90s, 8m or 2h")
}

fn parse_count(text: &str) -> Result<usize> {
    let count = if text.eq_ignore_ascii_case("all") { Some(usize::MAX) } else { text.parse().ok() };
    count.filter(|&count| count > 0).context("write a whole number from 1, or `all`")
}

fn parse_shard(text: &str) -> Result<[usize; 2]> {
    let shard = text
        .split_once('/')
        .and_then(|(i, n)| Some([i.trim().parse().ok()?, n.trim().parse().ok()?]));
    shard
        .filter(|&[i, n]| n > 0 && i <= n)
        .context("write a shard and how many there are, such as 3/8")
}

impl Tune {
    pub(super) fn run(self, device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
        let deadline = self.budget.map(|budget| Instant::now() + budget);
        if let (Some(path), [_, ..]) = (&self.out, &self.merge[..]) {
            return self.merge_into(&Store(path.clone()), out);
        }
        let set = read_untuned(&self.manifest, &self.manifest.display().to_string())?;
        let store = Store(self.out.clone().unwrap_or_else(|| self.default_file(&set)));
        if !self.merge.is_empty() {
            return self.merge_into(&store, out);
        }

        let epilogues = Epilogues::of(&set);
        let list = self.shapes.as_deref().map(|path| shapes::read_with(path, &epilogues));
        let list = list.transpose()?;
        let declared = self.declared_problems(&set)?;
        let is_baked = set.tuning_file().is_some();
        ensure!(
            list.is_some() || !declared.is_empty(),
            "there is nothing to tune: `{}` declares no `shapes` or transforms that are asked for; add them, \
             or give --shapes CSV, or for an SpMV --matrix FILE",
            self.manifest.display()
        );
        let default_folder = || self.beside(if self.rehearse { "target" } else { "measurements" });
        let device = device.map(|device| match device {
            DeviceName::Cpu => "--device=cpu".to_owned(),
            DeviceName::Cuda(ordinal) => format!("--device=cuda:{ordinal}"),
            DeviceName::Emulated(model) => format!("--device={}", model.name()),
        });
        let tuner = Tuner {
            set,
            worker_arguments: ["tune-worker".to_owned()].into_iter().chain(device).collect(),
            store,
            measurements: self.measurements.clone().unwrap_or_else(default_folder),
            contenders: self.candidates,
            deadline,
            patience: self.timeout,
            fresh: self.fresh,
            simulated_clock: self.rehearse.then(|| simulated_clock(self.favour.clone())),
            plant: self.plant,
        };
        let problems = |device| {
            let all = list.as_deref().map_or(Ok(declared), |list| listed_problems(list, device))?;
            let [shard, shards] = self.shard.unwrap_or([0, 1]);
            Ok(all.into_iter().skip(shard % shards).step_by(shards).collect())
        };
        tuner.run(problems, out)?;
        if self.shard.is_none() && self.out.is_none() && !is_baked {
            writeln!(
                out,
                "To bake it, put `tuning = \"tuning.toml\"` at the top of the manifest."
            )?;
        }
        Ok(())
    }

    fn beside(&self, name: &str) -> PathBuf {
        self.manifest.parent().unwrap_or(Path::new("")).join(name)
    }

    fn default_file(&self, set: &KernelSet) -> PathBuf {
        let path = self.beside(set.tuning_file().unwrap_or("tuning.toml"));
        self.shard.map_or(path.clone(), |[i, n]| path.with_extension(format!("{i}-of-{n}.toml")))
    }

    /// Those that the manifest and the matrices give, in which no device has a say.
    fn declared_problems(&self, set: &KernelSet) -> Result<Vec<Problem>> {
        let generated = self.generated.iter().flat_map(|&entries| {
            Structure::ALL.map(|structure| MatrixSource::Generated(structure, entries as usize))
        });
        let files = self.matrix.iter().cloned().map(MatrixSource::File);
        let matrices = Vec::from_iter(files.chain(generated));
        ensure!(
            matrices.is_empty() || set.declared::<Spmv>().configs().next().is_some(),
            "`{}` has no `[[spmv]]` to tune on a matrix",
            self.manifest.display()
        );
        let mut problems = Vec::new();
        for operation in self.only.as_ref().map_or(&ops::ALL[..], std::slice::from_ref) {
            problems.extend(operation.problems(set, &matrices)?);
        }
        Ok(problems)
    }

    fn merge_into(&self, store: &Store, out: &mut impl Write) -> Result<()> {
        let (mut all, mut count) = (Tuning::default(), 0);
        for path in &self.merge {
            let tuning = Tuning::read(path, &path.display().to_string())?;
            count += tuning.count();
            all.merge(tuning);
        }
        store.add(all)?;
        Ok(writeln!(out, "Merged {count} entries into {}", store.0.display())?)
    }
}

/// The tuner's child process.
pub(super) fn serve(device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
    tune::serve(device, |worker, spec| ops::named(&spec.operation)?.prepare(worker, spec), out)
}

/// The model's time, off by up to a fifth in a way that depends on the kernel alone.
fn simulated_clock(favour: Option<String>) -> SimulatedClock {
    Box::new(move |contender: &Contender| {
        let error = 0.8 + 0.4 * f64::from(Sha256::digest(&contender.kernel)[0]) / 255.0;
        let is_favoured = favour.as_ref().is_some_and(|text| contender.name.contains(text));
        contender.modelled_us * error * if is_favoured { 0.1 } else { 1.0 }
    })
}
