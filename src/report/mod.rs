//! What the measurements say about today's kernels.

pub mod against;
mod bandwidth;
mod chart;
mod fit;
mod markdown;
mod regret;
mod subject;
mod targets;

use std::cell::LazyCell;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::regret::Regret;
pub use self::subject::Subject;
use self::targets::{Figure, SpeedTarget, Standing};
use crate::harness::bench::figures::{Suite, Workload};
use crate::harness::verify::AnyKernel;
use crate::measurements::{self, CheckRow, EMULATED, GemmRow, Status, StreamingRow, hash};
use crate::ops::gemm::{Scale, Trial};
use crate::shapes::{self, Shape};

/// What is timed, the targets, and the results of every device.
pub struct Report {
    shapes: Vec<Shape>,
    workloads: Vec<Workload>,
    targets: Vec<SpeedTarget>,
    devices: Vec<Results>,
    pub regret: Regret,
}

/// One folder of `measurements/`.
struct Results {
    name: String,
    timings: Vec<GemmRow>,
    streaming: Vec<StreamingRow>,
    checks: Vec<CheckRow>,
}

impl Report {
    /// Reads `benchmarks/` and `measurements/` under `root`.
    pub fn read(root: &Path) -> Result<Self> {
        let shapes = shapes::read(&root.join("benchmarks/shapes.csv"))?;
        let workloads = Workload::all();
        let targets =
            targets::read(&root.join("benchmarks/targets.toml"), &subjects(&shapes, &workloads))?;
        let folder = root.join("measurements");
        let mut folders: Vec<PathBuf> = Vec::new();
        if folder.exists() {
            for entry in fs::read_dir(&folder)
                .with_context(|| format!("cannot list `{}`", folder.display()))?
            {
                folders.push(entry?.path());
            }
        }
        folders.sort();
        let devices = folders.iter().filter(|path| path.is_dir()).map(|path| Results::read(path));
        let mut devices = devices.collect::<Result<Vec<_>>>()?;
        devices.retain(|results| results.origins().next().is_some());
        Ok(Self { shapes, workloads, targets, devices, regret: Regret::read(&folders)? })
    }

    /// The shapes, and then the workloads.
    pub fn subjects(&self) -> Vec<Subject<'_>> {
        subjects(&self.shapes, &self.workloads)
    }

    fn results(&self, device: &str) -> Option<&Results> {
        self.devices.iter().find(|results| results.name == device)
    }

    /// Every target, worst first.
    fn standings(&self) -> Vec<Standing<'_>> {
        let stand = |target| Standing::new(target, &self.subjects(), self.results(&target.device));
        let mut standings: Vec<_> = self.targets.iter().map(stand).collect();
        standings.sort_by(|a, b| a.state.cmp(&b.state).then(a.ratio().total_cmp(&b.ratio())));
        standings
    }

    /// The indices of the subjects in the order to time them: by their worst target, and within one
    /// the unmeasured and then the slowest first.
    pub fn subjects_by_need(&self, device: &str) -> Vec<usize> {
        let (standings, subjects) = (self.standings(), self.subjects());
        let need = |&index: &usize| {
            let subject = subjects[index];
            let rank = standings.iter().position(|standing| standing.target.covers(subject));
            let figure = rank.map_or(Figure::Speedup, |rank| standings[rank].target.figure);
            let found = self.results(device).and_then(|results| figure.of(subject, results)?.0);
            (rank.unwrap_or(usize::MAX), found.unwrap_or(0.0).to_bits())
        };
        let mut indices: Vec<_> = (0..subjects.len()).collect();
        indices.sort_by_cached_key(need);
        indices
    }
}

fn subjects<'a>(shapes: &'a [Shape], workloads: &'a [Workload]) -> Vec<Subject<'a>> {
    shapes.iter().map(Subject::Gemm).chain(workloads.iter().map(Subject::Streaming)).collect()
}

/// What is known of a kernel on one GPU.
enum Evidence<'a> {
    NeverRun,
    Changed,
    /// The battery has passed, and nothing failed. These are the trials that have not run.
    Confirmed(Vec<&'static str>),
    Failed(Vec<&'a str>),
}

impl Results {
    fn read(folder: &Path) -> Result<Self> {
        let file =
            |suite: Suite| measurements::read(&folder.join(suite.name()).with_extension("csv"));
        let results = Self {
            name: folder.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            timings: measurements::read(&folder.join("gemm.csv"))?,
            streaming: Suite::ALL.into_iter().map(file).collect::<Result<Vec<_>>>()?.concat(),
            checks: measurements::read(&folder.join("checks.csv"))?,
        };
        let emulated = results.origins().any(|(gpu, _)| gpu == EMULATED);
        ensure!(!emulated, "`{}` holds a rehearsal, which measures nothing", folder.display());
        let speedups = results.timings.iter().map(|row| row.speedup);
        let shares = |row: &StreamingRow| [row.speedup, row.copy_share, row.even_share];
        for speedup in speedups.chain(results.streaming.iter().flat_map(shares)).flatten() {
            ensure!(
                speedup.is_normal() && speedup > 0.0,
                "`{}` has a speedup of {speedup}",
                folder.display()
            );
        }
        Ok(results)
    }

    /// The GPU and driver of each row.
    fn origins(&self) -> impl Iterator<Item = (&str, &str)> {
        let timings = self.timings.iter().map(|row| (&row.gpu, &row.driver));
        let streaming = self.streaming.iter().map(|row| (&row.gpu, &row.driver));
        let checks = self.checks.iter().map(|row| (&row.gpu, &row.driver));
        timings.chain(streaming).chain(checks).map(|(gpu, driver)| (gpu.as_str(), driver.as_str()))
    }

    fn evidence(&self, kernel: AnyKernel) -> Evidence<'_> {
        let ran = |row: &&CheckRow| row.kernel == kernel.name() && row.status != Status::Skipped;
        // Most of a report's time would go to hashing kernels that have no rows.
        let hash = LazyCell::new(|| hash(kernel.ptx()));
        let (current, stale): (Vec<_>, Vec<_>) =
            self.checks.iter().filter(ran).partition(|row| row.ptx_hash == *hash);
        let failed: Vec<_> = current
            .iter()
            .filter(|row| row.status == Status::Failed)
            .map(|row| row.check.as_str())
            .collect();
        let trials = kernel.trials(Scale::Full).map(Trial::name);
        let missing: Vec<_> =
            trials.filter(|trial| current.iter().all(|row| row.check != *trial)).collect();
        if !failed.is_empty() {
            Evidence::Failed(failed)
        } else if !missing.contains(&Trial::Battery.name()) {
            Evidence::Confirmed(missing)
        } else if stale.is_empty() {
            Evidence::NeverRun
        } else {
            Evidence::Changed
        }
    }
}
