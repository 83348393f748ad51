//! `measurements/<device>/sweep/*.toml`: every contender of one problem, and what became of it.
//! Transforms and SpMV have folders of their own beside that.
//!
//! A log has all that the cost model needs to be judged and fitted without the GPU. It is also what a
//! later run resumes from.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tilebake::Split;
use tilebake_build::internal::{
    Candidate, Operation, Tuning, Winner, leak_kernel, parse_config, parse_workload,
};
use tilebake_dispatch::internal::{BakedKernel, Clock, GENERATOR, GpuKey, Partition, TuningRecord};

use super::device_info::DeviceInfo;
use crate::files;
use crate::measurements::hash;

/// A [`Split`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Parts {
    Auto,
    Stream,
    #[serde(untagged)]
    Count(u32),
}

impl From<Split> for Parts {
    fn from(split: Split) -> Self {
        match split {
            Split::Parts(count) => Self::Count(count),
            Split::Stream => Self::Stream,
            Split::Auto => Self::Auto,
            other => unreachable!("a log cannot hold {other:?}"),
        }
    }
}

impl From<Parts> for Split {
    fn from(parts: Parts) -> Self {
        match parts {
            Parts::Auto => Self::Auto,
            Parts::Stream => Self::Stream,
            Parts::Count(count) => Self::Parts(count),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Won,
    /// It was timed to the end.
    Lost,
    /// It was far behind after its first timings.
    Dropped,
    /// It was wrong, hung, or could not run.
    Failed,
}

/// One contender.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contender {
    pub name: String,
    /// As in `tuning.toml`.
    pub kernel: String,
    pub parts: Parts,
    /// The fields of the [`Partition`] that it ran with, if it is a GEMM.
    pub partition: [u32; 10],
    /// Whether the set offers it without tuning.
    pub declared: bool,
    pub modelled_us: f64,
    pub outcome: Outcome,
    /// In ascending order. A rehearsal has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub times_us: Vec<f64>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

impl Contender {
    fn new<O: Operation>(contender: &Candidate<O>) -> Self {
        Self {
            name: contender.name.clone(),
            kernel: contender.config.to_string(),
            parts: contender.split.into(),
            partition: contender.estimate.partition().to_array(),
            declared: contender.is_declared,
            modelled_us: (contender.estimate.microseconds() * 1e3).round() / 1e3,
            outcome: Outcome::Lost,
            times_us: Vec::new(),
            detail: String::new(),
        }
    }

    /// The median of its timings.
    pub fn microseconds(&self) -> Option<f64> {
        self.times_us.get(self.times_us.len() / 2).copied()
    }

    pub fn partition(&self) -> Partition {
        Partition::from_array(self.partition)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Log {
    /// As in `tuning.toml`. Its largest product is the one that was timed.
    pub problem: String,
    pub generator: String,
    /// Of the first contender's PTX, which shows a change of the generator within one version.
    pub ptx_hash: String,
    #[serde(rename = "site")]
    pub info: DeviceInfo,
    /// The set's own pick is the first.
    #[serde(rename = "trial")]
    pub contenders: Vec<Contender>,
}

impl Log {
    /// With nothing timed yet. There is at least one contender.
    pub fn new<O: Operation>(
        info: &DeviceInfo,
        workload: O::Workload,
        contenders: &[Candidate<O>],
    ) -> Self {
        Self {
            problem: workload.to_string(),
            generator: GENERATOR.to_owned(),
            ptx_hash: hash(
                leak_kernel::<O>(contenders[0].config).code().ptx.trim_end_matches('\0'),
            ),
            info: info.clone(),
            contenders: contenders.iter().map(Contender::new).collect(),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            let log: Self = toml::from_str(&files::read_text(path)?)?;
            ensure!(!log.contenders.is_empty(), "it has no trials");
            let mut times = log.contenders.iter().flat_map(|contender| &contender.times_us);
            ensure!(times.all(|time| time.is_normal() && *time > 0.0), "a time is not above 0");
            log.info.hardware.device().map(|_| log)
        };
        read().with_context(|| format!("cannot read `{}`; restore or remove it", path.display()))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        files::write(path, toml::to_string(self)?)
    }

    /// Its place under `measurements`. Runs on other problems or GPUs never share it.
    pub fn path(&self, measurements: &Path, name: &Path) -> Result<PathBuf> {
        let GpuKey { capability, sms, l2_mib } = self.gpu()?;
        let digest = Sha256::digest(format!("{capability} {sms} {l2_mib} {}", self.problem));
        let hash = u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]);
        Ok(measurements.join(&self.info.folder).join(format!("{}-{hash:08x}.toml", name.display())))
    }

    fn gpu(&self) -> Result<GpuKey> {
        Ok(GpuKey::of(&self.info.hardware.device()?.hardware()))
    }

    pub fn winner(&self) -> Option<&Contender> {
        self.contenders.iter().find(|contender| contender.outcome == Outcome::Won)
    }

    /// Whether it has a winner among all the contenders of `blank`, from the same generator and GPU.
    pub fn settles(&self, blank: &Self) -> bool {
        let has = |wanted: &Contender| {
            self.contenders
                .iter()
                .any(|own| own.kernel == wanted.kernel && own.partition == wanted.partition)
        };
        let [own, wanted] =
            [self, blank].map(|log| [&log.problem, &log.generator, &log.ptx_hash, &log.info.gpu]);
        own == wanted && self.winner().is_some() && blank.contenders.iter().all(has)
    }

    /// The entry for `tuning.toml` that a contender would have if it won.
    pub fn entry<O: Operation>(&self, winner: &Contender) -> Result<Tuning> {
        let workload = parse_workload::<O>(&self.problem)?;
        let kernel = Winner::<O>::new(parse_config::<O>(&winner.kernel, &workload)?);
        let mut tuning = Tuning::default();
        // Without a time, it was not measured, whatever else it says.
        let microseconds = winner.microseconds().filter(|_| !self.info.is_rehearsal());
        tuning.insert(TuningRecord {
            gpu: self.gpu()?,
            gpu_name: self.info.gpu.clone(),
            workload,
            kernel,
            split: winner.parts.into(),
            generator: self.generator.clone(),
            clock: if microseconds.is_some() { Clock::Offline } else { Clock::Simulated },
            microseconds,
        });
        Ok(tuning)
    }
}
