//! What the tuner asks of an operation.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tilebake::{Device, SelectError};
use tilebake_build::internal::{self as build, KernelSet, Tuning, parse_config, parse_workload};
use tilebake_dispatch::internal::GpuKey;

use super::device_info::DeviceInfo;
use super::log::{Contender, Log};
use super::protocol::{ContenderSpec, ProblemSpec};
use super::worker::{Entrant, Loader, Worker};
use crate::matrices::MatrixSource;

/// It is implemented for the type that describes a call, beside the generator's own trait.
pub trait Tunable: build::Search {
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
pub struct Problem {
    pub operation: &'static str,
    pub description: String,
    /// A matrix of its pattern, if its time depends on one.
    pub matrix: Option<MatrixSource>,
    pub has_planted_faults: bool,
    /// Within a device's folder, and without its ending.
    log_name: PathBuf,
    pub(super) blank_log: Box<BlankLog>,
    /// The entry for `tuning.toml` that a contender would have if it won.
    pub(super) entry: fn(&Log, &Contender) -> Result<Tuning>,
}

/// Makes a log with up to so many contenders, and nothing timed yet.
type BlankLog = dyn Fn(&KernelSet, &DeviceInfo, Device, usize) -> Result<Log, SelectError>;

impl Problem {
    pub fn new<O: Tunable>(workload: O::Workload, matrix: Option<MatrixSource>) -> Self {
        Self {
            operation: O::NAME,
            description: O::describe(workload),
            matrix,
            has_planted_faults: O::HAS_PLANTED_FAULTS,
            log_name: Path::new(O::SWEEP_FOLDER).join(O::log_name(workload)),
            blank_log: Box::new(move |set, info, device, count| {
                Ok(Log::new(
                    info,
                    workload,
                    &set.declared::<O>().candidates(device, workload, count)?,
                ))
            }),
            entry: Log::entry::<O>,
        }
    }

    /// Where one entry would serve several of the workloads, the first stands for the rest.
    pub fn distinct<O: Tunable>(
        all: impl IntoIterator<Item = (O::Workload, Option<MatrixSource>)>,
    ) -> Vec<Self> {
        // Which GPU it is changes no comparison.
        let gpu = GpuKey::of(&Device::H100.hardware());
        let mut keys = BTreeSet::new();
        let firsts = all.into_iter().filter(|&(own, _)| keys.insert(O::record_key(gpu, own)));
        firsts.map(|(workload, matrix)| Self::new::<O>(workload, matrix)).collect()
    }

    pub fn log_path(&self, log: &Log, measurements: &Path) -> Result<PathBuf> {
        log.path(measurements, &self.log_name)
    }
}
