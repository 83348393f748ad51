//! The kind of GPU that a timing holds for.

use super::device::Hardware;
use super::version::Capability;

/// What tells one kind of GPU from another. Clocks are left out, since they vary within a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub struct GpuKey {
    pub capability: Capability,
    pub sms: u32,
    pub l2_mib: u32,
}

impl GpuKey {
    /// That of a GPU with these figures.
    pub const fn of(gpu: &Hardware) -> Self {
        Self { capability: gpu.capability, sms: gpu.sms, l2_mib: gpu.l2_bytes >> 20 }
    }

    pub(crate) const fn is(self, other: Self) -> bool {
        self.capability.0 == other.capability.0
            && self.sms == other.sms
            && self.l2_mib == other.l2_mib
    }
}
