//! The GPU of a sweep, in enough detail to run the cost model for it elsewhere.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tilebake::{Capability, Device};
use tilebake_dispatch::internal;

use crate::measurements::{EMULATED, Origin, REHEARSAL};

/// Where a sweep ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// Its folder in `measurements/`.
    pub folder: String,
    pub gpu: String,
    pub driver: String,
    pub hardware: Hardware,
}

impl DeviceInfo {
    pub fn new(Origin { folder, gpu, driver }: Origin, device: Device) -> Self {
        Self { folder, gpu, driver, hardware: Hardware::of(device) }
    }

    pub fn is_rehearsal(&self) -> bool {
        self.gpu == EMULATED
    }

    /// The same with no claim to be a GPU.
    pub fn rehearsed(self) -> Self {
        Self { folder: REHEARSAL.to_owned(), gpu: EMULATED.to_owned(), ..self }
    }
}

/// What the driver said of the GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    capability: String,
    sms: u32,
    shared_bytes_per_block: u32,
    shared_bytes_per_sm: u32,
    threads_per_sm: u32,
    l2_bytes: u32,
    clock_mhz: u32,
    dram_gb_per_s: u32,
}

impl Hardware {
    fn of(device: Device) -> Self {
        let own = device.hardware();
        Self {
            capability: own.capability.to_string(),
            sms: own.sms,
            shared_bytes_per_block: own.shared_bytes_per_block,
            shared_bytes_per_sm: own.shared_bytes_per_sm,
            threads_per_sm: own.threads_per_sm,
            l2_bytes: own.l2_bytes,
            clock_mhz: own.clock_mhz,
            dram_gb_per_s: own.dram_gb_per_s,
        }
    }

    pub fn device(&self) -> Result<Device> {
        let digits = self.capability.split_once('.');
        let digits = digits.and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
        let (major, minor) = digits.context("the capability should be such as \"9.0\"")?;
        ensure!(self.sms > 0, "the GPU has no SMs");
        Ok(Device::from_hardware(internal::Hardware {
            capability: Capability::new(major, minor),
            sms: self.sms,
            shared_bytes_per_block: self.shared_bytes_per_block,
            shared_bytes_per_sm: self.shared_bytes_per_sm,
            threads_per_sm: self.threads_per_sm,
            l2_bytes: self.l2_bytes,
            clock_mhz: self.clock_mhz,
            dram_gb_per_s: self.dram_gb_per_s,
        }))
    }
}
