//! The trials that a kernel goes through on a GPU, from the battery to what only hardware can show.

use anyhow::{Result, ensure};
use tilebake::Gpu;

use super::{AnyKernel, Check, cubin};
use crate::target::{Scale, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trial {
    Battery,
    /// Many waves of blocks and many turns of the ring, aligned and not.
    RealSize,
    /// A thousand launches with every SM busy, all of which must be exact.
    Races,
    /// One plan on two streams at once, each with its own workspace.
    Streams,
    /// More rows of tiles, and more products, than a grid's y or z could number.
    Tall,
    /// Offsets beyond 32 bits, in each operand.
    Wrap,
    /// The battery again, as machine code from this machine's ptxas.
    Cubin,
}

impl Trial {
    /// The most telling first.
    pub const ALL: [Self; 7] = [
        Self::Battery,
        Self::RealSize,
        Self::Races,
        Self::Streams,
        Self::Tall,
        Self::Wrap,
        Self::Cubin,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Battery => "battery",
            Self::RealSize => "real-size",
            Self::Races => "races",
            Self::Streams => "streams",
            Self::Tall => "tall",
            Self::Wrap => "wrap",
            Self::Cubin => "cubin",
        }
    }

    /// Those that a kernel takes.
    pub fn of(kernel: &dyn AnyKernel, scale: Scale) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |&trial| kernel.takes(trial, scale))
    }

    pub fn run(
        self,
        target: &Target,
        gpu: &Gpu,
        kernel: &'static dyn AnyKernel,
        scale: Scale,
    ) -> Result<()> {
        let name = kernel.facts().name;
        ensure!(kernel.takes(self, scale), "{name} cannot take `{}`", self.name());
        let run = |kernel: &'static dyn AnyKernel| {
            let checks = kernel.checks(self, target, scale);
            ensure!(!checks.is_empty(), "`{}` has no case for {name}", self.name());
            Check::run_all(checks, target, gpu)
        };
        if self == Self::Cubin { cubin::run(kernel, target, gpu, run) } else { run(kernel) }
    }
}
