//! What the measurements say about today's kernels.

pub mod against;
mod chart;
mod fit;
mod hardware;
mod markdown;
pub mod overview;
mod regret;
mod targets;
mod timings;

use std::cell::LazyCell;
use std::path::Path;

use anyhow::{Result, ensure};
use tilebake::Device;

use self::regret::Regret;
use self::targets::{Figure, SpeedTarget, Standing};
use crate::harness::bench::{Benchmark, ResultsFile};
use crate::harness::verify::{AnyKernel, KernelFacts, Trial};
use crate::measurements::{self, CheckRow, EMULATED, Row, Status, hash};
use crate::shapes::{self, Shape};
use crate::target::Scale;
use crate::{files, ops, stock};

/// What is timed, the targets, and the results of every device.
pub struct Report {
    shapes: Vec<Shape>,
    /// The shapes, and then those of each operation.
    pub benchmarks: Vec<Box<dyn Benchmark>>,
    targets: Vec<SpeedTarget>,
    devices: Vec<Results>,
    pub regret: Regret,
}

/// One folder of `measurements/`.
struct Results {
    name: String,
    /// Those of the shapes.
    products: Vec<Row>,
    /// Those of all other benchmarks.
    others: Vec<Row>,
    checks: Vec<CheckRow>,
}

impl Report {
    /// Reads `benchmarks/` and `measurements/` under `root`.
    pub fn read(root: &Path) -> Result<Self> {
        let shapes = shapes::read(&root.join("benchmarks/shapes.csv"))?;
        let listed = shapes.iter().map(|shape| Box::new(shape.clone()) as _);
        let benchmarks =
            Vec::from_iter(listed.chain(ops::ALL.iter().flat_map(|own| own.benchmarks())));
        let targets = targets::read(&root.join("benchmarks/targets.toml"), &benchmarks)?;
        let mut folders = files::list(&root.join("measurements"))?;
        folders.retain(|path| path.is_dir());
        let devices = folders.iter().map(|path| Results::read(path));
        let mut devices = devices.collect::<Result<Vec<_>>>()?;
        devices.retain(|results| results.gpus().next().is_some());
        Ok(Self { shapes, benchmarks, targets, devices, regret: Regret::read(&folders)? })
    }

    fn results(&self, device: &str) -> Option<&Results> {
        self.devices.iter().find(|results| results.name == device)
    }

    /// Every target, worst first.
    fn standings(&self) -> Vec<Standing<'_>> {
        let stand = |target| Standing::new(target, &self.benchmarks, self.results(&target.device));
        let mut standings: Vec<_> = self.targets.iter().map(stand).collect();
        standings.sort_by(|a, b| a.state.cmp(&b.state).then(a.ratio().total_cmp(&b.ratio())));
        standings
    }

    /// The indices of the benchmarks in the order to time them: by their worst target, and within one
    /// the unmeasured and then the slowest first.
    pub fn benchmarks_by_priority(&self, device: &str) -> Vec<usize> {
        let standings = self.standings();
        let priority = |&index: &usize| {
            let benchmark = &*self.benchmarks[index];
            let rank = standings.iter().position(|standing| standing.target.covers(benchmark));
            let figure = rank.map_or(Figure::Speedup, |rank| standings[rank].target.figure);
            let found = self.results(device).and_then(|own| figure.of(own.current(benchmark)?));
            (rank.unwrap_or(usize::MAX), found.unwrap_or(0.0).to_bits())
        };
        let mut indices: Vec<_> = (0..self.benchmarks.len()).collect();
        indices.sort_by_cached_key(priority);
        indices
    }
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
        let rows = |file: &ResultsFile| {
            let path = folder.join(file.name).with_extension("csv");
            measurements::read_with_columns(&path, &format!("{} {}", file.keys, Row::REQUIRED))
        };
        let listed = &ops::gemm::bench::RESULTS;
        let others = ops::ALL.iter().map(|operation| operation.results_file());
        let others = others.filter(|file| file.name != listed.name).map(rows);
        let results = Self {
            name: folder.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            products: rows(listed)?,
            others: others.collect::<Result<Vec<_>>>()?.concat(),
            checks: measurements::read(&folder.join("checks.csv"))?,
        };
        let emulated = results.gpus().any(|gpu| gpu == EMULATED);
        ensure!(!emulated, "`{}` holds a rehearsal, which measures nothing", folder.display());
        let shares = |row: &Row| [row.speedup, row.copy_share, row.even_share, row.read_share];
        for speedup in results.timings().flat_map(shares).flatten() {
            ensure!(
                speedup.is_normal() && speedup > 0.0,
                "`{}` has a speedup of {speedup}",
                folder.display()
            );
        }
        Ok(results)
    }

    fn timings(&self) -> impl Iterator<Item = &Row> {
        self.products.iter().chain(&self.others)
    }

    /// That of each row.
    fn gpus(&self) -> impl Iterator<Item = &String> {
        self.timings().map(|row| &row.gpu).chain(self.checks.iter().map(|row| &row.gpu))
    }

    /// The timing of a benchmark, if it is of the very PTX that would run it today.
    fn current(&self, benchmark: &dyn Benchmark) -> Option<&Row> {
        let blank = benchmark.row();
        let row = self.timings().find(|row| row.time_us.is_some() && row.is_like(&blank))?;
        // What a GPU with no description would select is not known, so there any stock kernel will do.
        let kernel = match Device::from_name(&self.name) {
            Some(device) => benchmark.stock_kernel(device, row),
            None => ops::kernels(stock::SET).into_iter().find(|own| own.facts().name == row.kernel),
        };
        let KernelFacts { name, ptx, .. } = kernel?.facts();
        (name == row.kernel && hash(ptx) == row.ptx_hash).then_some(row)
    }

    fn evidence(&self, kernel: &dyn AnyKernel) -> Evidence<'_> {
        let KernelFacts { name, ptx, .. } = kernel.facts();
        let ran = |row: &&CheckRow| row.kernel == name && row.status != Status::Skipped;
        // Most of a report's time would go to hashing kernels that have no rows.
        let hash = LazyCell::new(|| hash(ptx));
        let (current, stale): (Vec<_>, Vec<_>) =
            self.checks.iter().filter(ran).partition(|row| row.ptx_hash == *hash);
        let failed: Vec<_> = current
            .iter()
            .filter(|row| row.status == Status::Failed)
            .map(|row| row.check.as_str())
            .collect();
        let trials = Trial::of(kernel, Scale::Full).map(Trial::name);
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
