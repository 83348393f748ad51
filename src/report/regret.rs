//! How much speed the cost model's picks give up against the best of a sweep.

use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use tilebake::{Device, Estimate, Gemm};
use tilebake_build::internal::{parse_config, parse_workload};
use tilebake_dispatch::internal::{Constants, GemmConfig, Partition, estimate_launch};

use crate::files;
use crate::harness::tune::log::{Contender, Log};
use crate::measurements::{geomean, mean};

/// The least share of the best speed that the pick should have, as a geometric mean.
const TARGET: f64 = 0.95;

/// The sweeps of every device.
pub struct Regret {
    pub(super) devices: Vec<(String, Vec<Sweep>)>,
}

/// One product's timed launches. At least one is of a declared kernel.
pub(super) struct Sweep {
    device: Device,
    gemm: Gemm,
    launches: Vec<Launch>,
    /// Whether the model must never be fitted to it.
    pub(super) is_held_out: bool,
}

struct Launch {
    config: GemmConfig,
    partition: Partition,
    is_declared: bool,
    microseconds: f64,
}

/// The model's showing in one sweep.
pub(super) struct Score {
    /// The speed of its pick among the declared kernels, as a share of the best of all.
    pub(super) declared: f64,
    /// The same for its pick among all, which is how the generator chooses kernels for a shape.
    pub(super) overall: f64,
    /// The mean square of the logarithm of modelled over measured time.
    pub(super) error: f64,
}

impl Regret {
    /// Reads `sweep/` in each of the folders.
    pub fn read<'a>(folders: impl IntoIterator<Item = &'a PathBuf>) -> Result<Self> {
        let mut devices = Vec::new();
        for folder in folders.into_iter().filter(|folder| folder.join("sweep").is_dir()) {
            let mut sweeps = Vec::new();
            for path in files::list(&folder.join("sweep"))? {
                if path.extension().is_some_and(|extension| extension == "toml") {
                    sweeps.extend(Sweep::read(&path)?);
                }
            }
            let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            devices.extend((!sweeps.is_empty()).then_some((name, sweeps)));
        }
        Ok(Self { devices })
    }

    pub(super) fn sweeps(&self, held_out: bool) -> impl Iterator<Item = &Sweep> {
        let all = self.devices.iter().flat_map(|(_, sweeps)| sweeps);
        all.filter(move |own| own.is_held_out == held_out)
    }
}

impl Sweep {
    /// Kernels that the generator no longer builds are left out.
    fn read(path: &Path) -> Result<Option<Self>> {
        let log = Log::read(path)?;
        let file = path.display();
        ensure!(!log.info.is_rehearsal(), "`{file}` holds a rehearsal, which measures nothing");
        let workload = parse_workload::<Gemm>(&log.problem);
        let workload = workload.with_context(|| format!("cannot read `{file}`"))?;
        let device = log.info.hardware.device()?;
        let gemm = workload.largest();
        let launch = |contender: &Contender| {
            let config = parse_config::<Gemm>(&contender.kernel, &workload).ok()?;
            let partition = contender.partition();
            estimate_launch(&Constants::CURRENT, (&config, partition), &device, &gemm)?;
            let microseconds = contender.microseconds()?;
            Some(Launch { config, partition, is_declared: contender.declared, microseconds })
        };
        let launches: Vec<_> = log.contenders.iter().filter_map(launch).collect();
        // By n and k alone, so that no layer is on both sides at different m.
        let is_held_out = Sha256::digest(format!("{}x{}", gemm.n(), gemm.k()))[0] % 2 == 1;
        let has_declared = launches.iter().any(|launch| launch.is_declared);
        Ok(has_declared.then_some(Self { device, gemm, launches, is_held_out }))
    }

    pub(super) fn score(&self, constants: &Constants) -> Score {
        let estimate = |launch: &Launch| {
            estimate_launch(constants, (&launch.config, launch.partition), &self.device, &self.gemm)
        };
        let judged: Vec<(&Launch, Estimate)> =
            self.launches.iter().filter_map(|launch| Some((launch, estimate(launch)?))).collect();
        let best =
            self.launches.iter().map(|launch| launch.microseconds).fold(f64::INFINITY, f64::min);
        let share = |only_declared: bool| {
            let eligible = judged.iter().filter(|(launch, _)| launch.is_declared || !only_declared);
            let pick = eligible
                .reduce(|leader, other| if other.1.beats(&leader.1) { other } else { leader });
            pick.map_or(0.0, |(launch, _)| best / launch.microseconds)
        };
        let errors = judged
            .iter()
            .map(|(launch, estimate)| (estimate.microseconds() / launch.microseconds).ln().powi(2));
        Score { declared: share(true), overall: share(false), error: mean(errors) }
    }
}

/// Nothing, if there has been no sweep.
impl Display for Regret {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.devices.is_empty() {
            return Ok(());
        }
        writeln!(f, "\n## The cost model's regret\n")?;
        writeln!(
            f,
            "The speed of today's model's pick as a share of the best in `tilebake tune`'s sweep, as geometric means. \
             The model is never fitted to the held-out shapes, on which its pick of the declared kernels should reach {:.0}%.\n",
            100.0 * TARGET
        )?;
        writeln!(
            f,
            "| Device | Shapes | Count | Selection of the declared kernels | Selection of all candidates | Worst | State |"
        )?;
        writeln!(f, "|---|---|---|---|---|---|---|")?;
        for (device, sweeps) in &self.devices {
            for (side, held_out) in [("held out", true), ("for fitting", false)] {
                let own = sweeps.iter().filter(|sweep| sweep.is_held_out == held_out);
                let scores: Vec<_> =
                    own.map(|sweep| (sweep.gemm, sweep.score(&Constants::CURRENT))).collect();
                let Some((gemm, worst)) =
                    scores.iter().min_by(|a, b| a.1.declared.total_cmp(&b.1.declared))
                else {
                    continue;
                };
                let declared = geomean(scores.iter().map(|(_, score)| score.declared));
                let overall = geomean(scores.iter().map(|(_, score)| score.overall));
                let state = match (held_out, declared >= TARGET) {
                    (false, _) => "",
                    (true, true) => "met",
                    (true, false) => "missed",
                };
                let [declared, overall, worst] =
                    [declared, overall, worst.declared].map(|share| 100.0 * share);
                writeln!(
                    f,
                    "| {} | {side} | {} | {declared:.1}% | {overall:.1}% | {worst:.0}% at {gemm} | {state} |",
                    device.replace('|', " "),
                    scores.len()
                )?;
            }
        }
        Ok(())
    }
}
