//! The trials that a kernel goes through on a GPU, from the battery to what only hardware can show.

use anyhow::{Context, Result, ensure};
use tilebake::{DType, Form, Gpu, Kernel, Operand, Split};

use super::battery::{self, Extent};
use super::{Case, Fill, Launch, battery_on, huge, streams};
use crate::target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trial {
    Battery,
    /// Many waves of blocks and many turns of the ring, aligned and not.
    RealSize,
    /// A thousand launches with every SM busy, all of which must be exact.
    Races,
    /// Split products on two streams at once, each with its own workspace.
    Streams,
    /// More rows of tiles, and more products, than a grid's y or z could number.
    Tall,
    /// Offsets beyond 32 bits, in each operand.
    Wrap,
    /// The battery again, as machine code from this machine's ptxas.
    Cubin,
}

/// Whether a trial has its real size, or one that the emulator gets through quickly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    Full,
    Rehearsal,
}

impl Scale {
    fn pick<T>(self, full: T, rehearsal: T) -> T {
        if self == Self::Full { full } else { rehearsal }
    }

    /// A rehearsal's sides keep their alignment.
    fn case(self, kernel: &Kernel, name: &'static str, size: [usize; 3], fill: Fill) -> Case {
        let small = size.map(|side| side.min(64 + side % 16));
        Case::sized(kernel, name, self.pick(size, small), fill)
    }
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

    /// Whether the kernel takes the trial's sizes. A specialised one cannot shrink for a rehearsal.
    pub fn suits(self, kernel: &Kernel, scale: Scale) -> bool {
        match self {
            Self::Battery | Self::Cubin => true,
            Self::RealSize | Self::Races => !kernel.is_specialised() || scale == Scale::Full,
            Self::Streams => !kernel.is_specialised() && kernel.can_split(),
            Self::Tall | Self::Wrap => !kernel.is_specialised(),
        }
    }

    pub fn run(
        self,
        target: &Target,
        gpu: &Gpu,
        kernel: &'static Kernel,
        scale: Scale,
    ) -> Result<()> {
        ensure!(self.suits(kernel, scale), "{} cannot take `{}`", kernel.name(), self.name());
        let cases = match (self, Extent::of(kernel)) {
            (Self::Battery | Self::Cubin, _) => battery_on(target, kernel),
            (Self::RealSize, None) => real_size(kernel, scale),
            (Self::RealSize, Some(extent)) => {
                let large = |name, elements, fill| extent.case(name, extent.up_to(elements), fill);
                vec![
                    large("largest", 1 << 28, Fill::Integers),
                    large("normal", 1 << 22, Fill::Normal),
                ]
            }
            (Self::Races, None) => races(kernel, scale),
            (Self::Races, Some(extent)) => {
                // Its sums may be too long for D to hold them exactly, which a round trip needs.
                let case = extent.case("repeated", extent.up_to(1 << 20), Fill::Integers);
                vec![case.launched(Launch::Repeated(200))]
            }
            (Self::Streams, _) => {
                let small = [8, 8, 2 * kernel.tile().k as usize];
                let (size, rounds) = scale.pick(([64, 64, 65536], 1000), (small, 2));
                return streams::run(gpu, kernel, size, rounds);
            }
            (Self::Tall, _) => tall(kernel, scale),
            (Self::Wrap, _) => {
                huge::far_apart(gpu, kernel)?;
                // One block of a persistent kernel has hundreds of the square's tiles.
                let is_plain = kernel.epilogue().is_none() && !kernel.has_indexed_rows();
                if is_plain && (scale == Scale::Full || !kernel.form().facts().is_persistent) {
                    huge::square_of_ones(target, gpu, kernel)?;
                }
                return Ok(());
            }
        };
        ensure!(!cases.is_empty(), "`{}` has no case for {}", self.name(), kernel.name());
        cases.iter().try_for_each(|case| {
            let verdict = super::run_on(target, gpu, kernel, case);
            verdict.map(drop).with_context(|| format!("{} ({})", case.name, case.gemm))
        })
    }
}

fn real_size(kernel: &Kernel, scale: Scale) -> Vec<Case> {
    let case = |name, size, fill| scale.case(kernel, name, size, fill);
    let mut cases = vec![
        case("aligned", [4096, 4096, 4096], Fill::Integers),
        case("ragged", [2049, 3075, 1001], Fill::Integers).scaled(2.0, -1.0),
        case("normal", [1032, 2056, 4112], Fill::Normal),
        case("heads", [333, 336, 128], Fill::Integers).batches(scale.pick([4, 24], [2, 2])),
    ];
    if kernel.can_split() {
        cases.push(case("stream-K", [2184, 2312, 4112], Fill::Integers).split(Split::Stream));
    }
    if kernel.dtype() == DType::I8 {
        let lowest = |_, _| -128.0;
        let deep = case("sums that wrap", [8, 8, (1 << 17) + 128], Fill::Ones);
        let deep = deep.holding(Operand::A, lowest).holding(Operand::B, lowest);
        cases.push(deep.split(Split::Parts(1)));
    }
    cases
}

fn races(kernel: &Kernel, scale: Scale) -> Vec<Case> {
    // Seven steps, within what keeps a sum of signs exact in bf16.
    let k = (7 * kernel.tile().k as usize).clamp(448, 2048);
    let m = if kernel.form() == Form::Skinny { 64 } else { 4096 };
    let round_trips = |name, size| {
        let case = scale.case(kernel, name, size, Fill::Signs).scaled(1.0, 1.0);
        case.launched(match battery::can_undo(kernel) {
            true => Launch::AfterRoundTrips(scale.pick(500, 2)),
            false => Launch::Repeated(scale.pick(20, 2)),
        })
    };
    let repeated = |name, size, fill, count| {
        scale.case(kernel, name, size, fill).launched(Launch::Repeated(scale.pick(count, 2)))
    };

    let mut cases = vec![round_trips("seven steps", [m, 4096, k]).split(Split::Parts(1))];
    if kernel.form().facts().uses_tma() {
        // A round trip reads C, which keeps D from going through TMA.
        cases.push(repeated("seven steps, stored by TMA", [m, 4096, k], Fill::Integers, 20));
    }
    if kernel.can_split() {
        cases.push(round_trips("stream-K", [m + 128, 2312, k]).split(Split::Stream));
        let random = repeated("the same bits", [16, 1024, 8192], Fill::Random, 100);
        cases.push(random.split(Split::Parts(8)));
    }
    if battery::can_chain(kernel) {
        let chain = scale.case(kernel, "a chain", [m.min(1024), 4096, 512], Fill::Signs);
        cases.push(battery::chained(chain));
    }
    cases
}

fn tall(kernel: &Kernel, scale: Scale) -> Vec<Case> {
    // Rows of 16 bytes or more.
    let k = (16 / kernel.dtype().bytes()).max(8);
    let count = scale.pick(65536, 3);
    let case = |name, size| Case::sized(kernel, name, size, Fill::Integers).split(Split::Parts(1));
    vec![
        case("many rows", [128 * count + 1, 8, k]),
        case("many products", [16, 16, k]).batches([1, count]),
    ]
}
