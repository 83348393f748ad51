//! How the generator covers a declared shape on each architecture.

use crate::hardware::{Arch, Device};

/// What decides the kernels that an architecture gets for one shape.
#[derive(Clone, Copy, Debug)]
pub struct Coverage {
    /// The GPU that stands for the architecture in the cost model.
    pub device: Device,
    /// The most kernels that one shape gets.
    pub most_kernels: usize,
}

impl Coverage {
    /// That of an architecture.
    pub const fn of(arch: Arch) -> Self {
        let (device, most_kernels) = match arch {
            Arch::Sm75 => (Device::T4, 5),
            Arch::Sm80 => (Device::A100, 5),
            Arch::Sm86 => (Device::RTX3090, 5),
            Arch::Sm87 => (Device::ORIN, 5),
            Arch::Sm89 => (Device::L4, 5),
            // Hopper has sm90a's kernels. These are for later GPUs that the manifest has not named.
            Arch::Sm90 => (Device::B200, 2),
            // Hopper's tiles come in finer steps, and each suits fewer sizes.
            Arch::Sm90a => (Device::H100, 8),
            Arch::Sm100 => (Device::B200, 5),
            Arch::Sm120 => (Device::RTX5090, 5),
            Arch::Sm121 => (Device::SPARK, 5),
        };
        Self { device, most_kernels }
    }
}
