//! Where kernels run: a GPU, or the emulator.

use std::process::{self, Command};
use std::str::FromStr;
use std::sync::Arc;
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::CudaContext;
use tilebake::{Device, Error};
use tilebake_emulator::Model;

/// What runs when the machine has no GPU.
const FALLBACK: Model = Model::H100;
const NOT_ON_CPU: &str = "this needs a GPU, real or emulated; the CPU has only `verify`, `bench`, and `explain` for a GEMM";

/// Whether work has its real size, or one that the emulator gets through quickly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    Full,
    Rehearsal,
}

impl Scale {
    pub fn pick<T>(self, full: T, rehearsal: T) -> T {
        if self == Self::Full { full } else { rehearsal }
    }
}

/// The value of `--device`.
#[derive(Clone, Copy, Debug)]
pub enum DeviceName {
    Cpu,
    Cuda(usize),
    Emulated(Model),
}

impl FromStr for DeviceName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = name.trim().to_ascii_lowercase();
        if name == "cpu" {
            return Ok(Self::Cpu);
        } else if let Some(Ok(ordinal)) = name.strip_prefix("cuda:").map(str::parse) {
            return Ok(Self::Cuda(ordinal));
        }
        name.parse().map(Self::Emulated).map_err(|_| {
            let models: Vec<_> = Model::ALL.iter().map(|model| model.name()).collect();
            format!(
                "no such device; use cpu, cuda:N for a GPU, or to emulate one: {}",
                models.join(", ")
            )
        })
    }
}

/// The named device, or else the first GPU, as selection sees it. Nothing is emulated for this.
pub fn describe(name: Option<DeviceName>) -> Result<(Device, String)> {
    let model = match name {
        Some(DeviceName::Emulated(model)) => model,
        Some(DeviceName::Cpu) => bail!(NOT_ON_CPU),
        _ => match Target::gpu(name) {
            Ok(gpu) => return Ok((tilebake::describe(&gpu.context)?, gpu.to_string())),
            Err(error) if name.is_none() && error.is_no_driver() => FALLBACK,
            Err(error) => return Err(error.into()),
        },
    };
    let device = Device::from_name(model.name()).context("that GPU has no description")?;
    Ok((device, format!("{device}, from its description")))
}

/// An open device.
pub struct Target {
    pub context: Arc<CudaContext>,
    /// The emulator's side of it, if this process plays it.
    pub emulated: Option<tilebake_emulator::Device>,
}

impl Target {
    /// The named device, or else the first GPU, or else an emulated one.
    pub fn open(name: Option<DeviceName>) -> Result<Self> {
        ensure!(!matches!(name, Some(DeviceName::Cpu)), NOT_ON_CPU);
        if let Some(DeviceName::Emulated(model)) = name {
            return Self::emulate(tilebake_emulator::install(model)?);
        }
        match Self::gpu(name) {
            Err(Error::NoDriver { .. } | Error::NoDevice { .. }) if name.is_none() => {
                match tilebake_emulator::install(FALLBACK) {
                    Ok(device) => Self::emulate(device),
                    Err(_) => Self::emulate_in_new_process(),
                }
            }
            opened => Ok(opened?),
        }
    }

    pub fn emulate(device: tilebake_emulator::Device) -> Result<Self> {
        Ok(Self { context: tilebake::context(device.ordinal())?, emulated: Some(device) })
    }

    /// Whether it is emulated, by this process or by the emulator's `libcuda.so` posing as a GPU.
    pub fn is_emulated(&self) -> bool {
        self.emulated.is_some() || self.context.name().is_ok_and(|name| name.contains("emulator"))
    }

    /// Has the emulator run only these blocks of what `launch` runs and waits for. A GPU runs all.
    pub fn on_blocks<T>(
        &self,
        blocks: Option<Vec<u64>>,
        launch: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(device) = &self.emulated else { return launch() };
        device.set_block_filter(blocks);
        let outcome = launch();
        device.set_block_filter(None);
        outcome
    }

    fn gpu(name: Option<DeviceName>) -> Result<Self, Error> {
        let ordinal = if let Some(DeviceName::Cuda(ordinal)) = name { ordinal } else { 0 };
        Ok(Self { context: tilebake::context(ordinal)?, emulated: None })
    }

    /// A driver without a GPU has taken the emulator's place in this process, so start again.
    fn emulate_in_new_process() -> Result<Self> {
        let status = Command::new(env::current_exe()?)
            .args(env::args_os().skip(1))
            .args(["--device", FALLBACK.name()])
            .status()
            .context("there is no GPU, and the emulator cannot be started")?;
        process::exit(status.code().unwrap_or(1))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.emulated {
            Some(device) => write!(f, "the emulator, playing {}", device.model()),
            None => {
                let name = self.context.name().unwrap_or_else(|_| "a GPU".to_owned());
                write!(f, "cuda:{}, {name}", self.context.ordinal())
            }
        }
    }
}
