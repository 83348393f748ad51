//! The trials that a kernel goes through on a GPU, from the battery to what only hardware can show.

use anyhow::{Context, Result};
use tilebake::{Gpu, Kernel};

use super::{Case, Fill, Launch, battery, huge};
use crate::target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trial {
    Battery,
    /// Many waves of blocks and many turns of the ring, aligned and not.
    RealSize,
    /// A thousand launches with every SM busy, all of which must be exact.
    Races,
    /// More rows of tiles than a grid's y or z could number.
    Tall,
    /// Offsets beyond 32 bits, in each operand.
    Wrap,
}

/// Whether a trial has its real size, or one that the emulator gets through quickly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    Full,
    Rehearsal,
}

impl Trial {
    /// The most telling first.
    pub const ALL: [Self; 5] = [Self::Battery, Self::RealSize, Self::Races, Self::Tall, Self::Wrap];

    pub fn name(self) -> &'static str {
        match self {
            Self::Battery => "battery",
            Self::RealSize => "real-size",
            Self::Races => "races",
            Self::Tall => "tall",
            Self::Wrap => "wrap",
        }
    }

    pub fn run(
        self,
        target: &Target,
        gpu: &Gpu,
        kernel: &'static Kernel,
        scale: Scale,
    ) -> Result<()> {
        let pick = |full, rehearsal| if scale == Scale::Full { full } else { rehearsal };
        let case = |name, full: [usize; 3], fill| {
            Case::sized(kernel, name, full.map(|side| pick(side, side.min(64 + side % 16))), fill)
        };
        let cases = match self {
            Self::Battery => battery(kernel),
            Self::RealSize => vec![
                case("aligned", [4096, 4096, 4096], Fill::Integers),
                case("ragged", [2049, 3075, 1001], Fill::Integers).scaled(2.0, -1.0),
                case("normal", [1032, 2056, 4104], Fill::Normal),
            ],
            Self::Races => {
                let launch = Launch::AfterRoundTrips(pick(500, 2));
                vec![
                    case("seven steps", [4096, 4096, 448], Fill::Signs)
                        .scaled(1.0, 1.0)
                        .launched(launch),
                ]
            }
            Self::Tall => {
                let mut tall = case("many rows", [128 * 65536 + 1, 8, 8], Fill::Integers);
                let blocks = gpu.plan_with(kernel, tall.gemm)?.estimate().blocks();
                tall.sampled_blocks = target.sample_blocks(blocks, 4);
                vec![tall]
            }
            Self::Wrap => return huge::run(target, gpu, kernel),
        };
        let outcome = cases.iter().try_for_each(|case| {
            let verdict = super::run(gpu, kernel, case);
            verdict.map(drop).with_context(|| format!("{} ({})", case.name, case.gemm))
        });
        target.run_all_blocks();
        outcome
    }
}
