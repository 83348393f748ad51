//! What the tuner asks of an operation.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tilebake::{Device, SelectError};
use tilebake_build::internal::{self as build, KernelSet, Tuning, parse_config, parse_workload};
use tilebake_dispatch::internal::GpuKey;

use super::device_info::DeviceInfo;
use super::log::{Contender, Log};
use super::protocol::{ContenderSpec, ProblemSpec};
use super::worker::{Entrant, Loader, Worker};
use crate::sparse::MatrixSource;

/// It is implemented for the type that describes a call, beside the generator's own trait.
pub trait Tunable: build::Operation {
    /// The folder of its logs, within a device's.
    const SWEEP_FOLDER: &str;
    /// Whether a rehearsal can add contenders that are broken on purpose.
    const HAS_PLANTED_FAULTS: bool = false;

    /// For a person to read.
    fn describe(workload: Self::Workload) -> String;

    /// How the name of its log starts.
    fn log_name(workload: Self::Workload) -> String;

    /// Starts on what the host can do for a problem while the GPU is busy with another. None of that
    /// may call the driver, which could hold up a launch that is being timed.
    fn prepare(
        worker: &Worker,
        workload: Self::Workload,
        matrix: Option<MatrixSource>,
        entrants: Vec<Entrant<Self::Config>>,
    ) -> Result<Loader<'_>>;
}

/// [`Tunable::prepare`], for a problem as the tuner sends it.
pub fn prepare<'a, O: Tunable>(worker: &'a Worker, spec: &ProblemSpec) -> Result<Loader<'a>> {
    let workload = parse_workload::<O>(&spec.workload)?;
    let entrant = |&ContenderSpec { ref kernel, parts, fault }: &ContenderSpec| {
        Ok(Entrant { config: parse_config::<O>(kernel, &workload)?, split: parts.into(), fault })
    };
    let entrants = spec.contenders.iter().map(entrant).collect::<Result<_>>()?;
    O::prepare(worker, workload, spec.matrix.clone(), entrants)
}

/// A workload of any operation.
pub trait Problem: Display {
    fn operation(&self) -> &'static str;

    /// A matrix of its pattern, if its time depends on one.
    fn matrix(&self) -> Option<&MatrixSource>;

    fn has_planted_faults(&self) -> bool;

    /// With up to `count` contenders, and nothing timed yet.
    fn blank_log(
        &self,
        set: &KernelSet,
        info: &DeviceInfo,
        device: Device,
        count: usize,
    ) -> Result<Log, SelectError>;

    fn log_path(&self, log: &Log, measurements: &Path) -> Result<PathBuf>;

    /// The entry for `tuning.toml` that a contender would have if it won.
    fn entry(&self, log: &Log, winner: &Contender) -> Result<Tuning>;
}

pub fn problem<O: Tunable>(
    workload: O::Workload,
    matrix: Option<MatrixSource>,
) -> Box<dyn Problem> {
    Box::new(ProblemOf::<O> { workload, matrix })
}

/// Where one entry would serve several of the workloads, the first stands for the rest.
pub fn distinct_problems<O: Tunable>(
    workloads: impl IntoIterator<Item = (O::Workload, Option<MatrixSource>)>,
) -> Vec<Box<dyn Problem>> {
    // Which GPU it is changes no comparison.
    let gpu = GpuKey::of(&Device::H100.hardware());
    let mut keys = BTreeSet::new();
    let firsts =
        workloads.into_iter().filter(|&(workload, _)| keys.insert(O::record_key(gpu, workload)));
    firsts.map(|(workload, matrix)| problem::<O>(workload, matrix)).collect()
}

struct ProblemOf<O: Tunable> {
    workload: O::Workload,
    matrix: Option<MatrixSource>,
}

impl<O: Tunable> Problem for ProblemOf<O> {
    fn operation(&self) -> &'static str {
        O::NAME
    }

    fn matrix(&self) -> Option<&MatrixSource> {
        self.matrix.as_ref()
    }

    fn has_planted_faults(&self) -> bool {
        O::HAS_PLANTED_FAULTS
    }

    fn blank_log(
        &self,
        set: &KernelSet,
        info: &DeviceInfo,
        device: Device,
        count: usize,
    ) -> Result<Log, SelectError> {
        let candidates = set.declared::<O>().candidates(device, self.workload, count)?;
        Ok(Log::new(info, self.workload, &candidates))
    }

    fn log_path(&self, log: &Log, measurements: &Path) -> Result<PathBuf> {
        log.path(measurements, O::SWEEP_FOLDER, &O::log_name(self.workload))
    }

    fn entry(&self, log: &Log, winner: &Contender) -> Result<Tuning> {
        log.entry::<O>(winner)
    }
}

impl<O: Tunable> Display for ProblemOf<O> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&O::describe(self.workload))
    }
}
