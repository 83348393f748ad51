//! Emulated devices, and installing the driver that serves them.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, io};

use crate::memory::AddressSpace;
use crate::model::Spec;
use crate::{Counters, Fault, Model, Schedule, driver, lock};

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { devices: Vec::new(), shared: Vec::new() });
static DRIVER_VERSION: AtomicU32 = AtomicU32::new(13000);

struct Registry {
    /// Every device, by ordinal.
    devices: Vec<Device>,
    /// The devices that [`install`] hands out, at most one of each model.
    shared: Vec<Device>,
}

impl Registry {
    fn add(&mut self, builder: DeviceBuilder) -> Device {
        let DeviceBuilder { model, schedule, multiprocessors, forgives_unfenced_copies } = builder;
        let state = Mutex::new(State { schedule, forgives_unfenced_copies, ..State::default() });
        let device =
            Device(Arc::new(Inner { ordinal: self.devices.len(), model, multiprocessors, state }));
        self.devices.push(device.clone());
        device
    }

    /// Adds a device, after making the emulator this process's driver if there is none yet.
    fn install(&mut self, builder: DeviceBuilder) -> Result<Device, InstallError> {
        if self.devices.is_empty() {
            driver::install()?;
        }
        Ok(self.add(builder))
    }
}

/// Makes the emulator this process's CUDA driver, and returns its shared device of this model.
///
/// The first call for a model adds the device, so the first device of all has ordinal 0. Any
/// thread may call this any number of times. For a device that no other test uses, see
/// [`Device::builder`].
///
/// # Errors
///
/// If the process has already loaded another CUDA driver, or does not run on Linux with glibc.
pub fn install(model: Model) -> Result<Device, InstallError> {
    let mut registry = lock(&REGISTRY);
    if let Some(device) = registry.shared.iter().find(|device| device.model() == model) {
        return Ok(device.clone());
    }
    let device = registry.install(Device::builder(model))?;
    registry.shared.push(device.clone());
    Ok(device)
}

/// Sets the CUDA version of the emulated driver for the whole process: 12000 means 12.0.
///
/// The default is 13000. A module whose `.version` is newer than the driver does not load.
pub fn set_driver_version(version: u32) {
    DRIVER_VERSION.store(version, Ordering::Relaxed);
}

pub(crate) fn driver_version() -> u32 {
    DRIVER_VERSION.load(Ordering::Relaxed)
}

/// Why the emulator could not become this process's CUDA driver.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InstallError {
    /// Another driver came first, and whatever loaded it would go on using it.
    #[error("another CUDA driver is already loaded; install the emulator before any use of CUDA")]
    DriverAlreadyLoaded,
    /// The emulator relies on how glibc's dynamic loader finds libraries.
    #[error("the emulator needs 64-bit Linux with glibc 2.28 or later, on x86-64 or AArch64")]
    UnsupportedPlatform,
    /// The system refused to create or load the stand-in library.
    #[error("cannot load the emulator as libcuda.so: {0}")]
    Loader(io::Error),
}

/// A handle to an emulated GPU, which lasts as long as the process.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    ordinal: usize,
    model: Model,
    multiprocessors: u32,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub schedule: Schedule,
    pub block_filter: Option<Vec<u64>>,
    pub forgives_unfenced_copies: bool,
    pub fault: Option<Fault>,
    pub counters: Counters,
    /// Copied on write, so that a running launch keeps the allocations that it began with.
    pub memory: Arc<AddressSpace>,
}

impl Device {
    /// Describes a device of one's own, whose faults and counters no other test disturbs.
    pub fn builder(model: Model) -> DeviceBuilder {
        let (schedule, multiprocessors) = (Schedule::default(), model.spec().multiprocessors);
        DeviceBuilder { model, schedule, multiprocessors, forgives_unfenced_copies: false }
    }

    /// The number by which the driver API knows this device.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// The GPU that this device plays.
    pub fn model(&self) -> Model {
        self.0.model
    }

    /// Sets the schedule of later launches.
    pub fn set_schedule(&self, schedule: Schedule) {
        self.state().schedule = schedule;
    }

    /// Makes later launches run only the blocks listed, or with `None` all of them.
    ///
    /// A block's index is `x + grid.x * (y + grid.y * z)`. Indices beyond a grid are ignored.
    /// In a launch with clusters, the whole cluster of each listed block runs.
    pub fn set_block_filter(&self, blocks: Option<Vec<u64>>) {
        self.state().block_filter = blocks;
    }

    /// The latest fault on this device. The context in which it happened fails from then on.
    pub fn fault(&self) -> Option<Fault> {
        self.state().fault.clone()
    }

    /// Returns what has been counted since the previous call, and starts again from zero.
    pub fn take_counters(&self) -> Counters {
        std::mem::take(&mut self.state().counters)
    }

    pub(crate) fn spec(&self) -> Spec {
        Spec { multiprocessors: self.0.multiprocessors, ..self.model().spec() }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    pub(crate) fn by_ordinal(ordinal: usize) -> Option<Self> {
        lock(&REGISTRY).devices.get(ordinal).cloned()
    }

    pub(crate) fn count() -> usize {
        lock(&REGISTRY).devices.len()
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device")
            .field("ordinal", &self.ordinal())
            .field("model", &self.model())
            .finish_non_exhaustive()
    }
}

/// The description of a new device, from [`Device::builder`].
#[derive(Clone, Debug)]
#[must_use = "a builder adds no device until `install` is called"]
pub struct DeviceBuilder {
    model: Model,
    schedule: Schedule,
    multiprocessors: u32,
    forgives_unfenced_copies: bool,
}

impl DeviceBuilder {
    /// Sets the schedule of the device's launches.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Gives the device fewer multiprocessors than its model has, so that each block of a small
    /// persistent launch gets several tiles. The count is kept between 1 and the model's own.
    ///
    /// The device reports this count, and holds only as many blocks and clusters as it allows.
    pub fn multiprocessors(self, count: u32) -> Self {
        Self { multiprocessors: count.clamp(1, self.model.spec().multiprocessors), ..self }
    }

    /// Lets `wgmma` and bulk copies read the data of `cp.async` with no proxy fence. The ISA asks
    /// for one, but Triton leaves it out.
    pub(crate) fn forgive_unfenced_copies(self) -> Self {
        Self { forgives_unfenced_copies: true, ..self }
    }

    /// Adds a fresh device with the next ordinal, installing the emulator first if need be.
    ///
    /// # Errors
    ///
    /// As for [`install`].
    pub fn install(self) -> Result<Device, InstallError> {
        lock(&REGISTRY).install(self)
    }

    /// Adds the device to a driver that the process has loaded as a library of its own.
    pub(crate) fn add(self) {
        lock(&REGISTRY).add(self);
    }
}
