//! The one table of architectures: their limits, rates and types.

use super::version::{Capability, PtxVersion};
use crate::types::{DType, Math};

named_enum! {
    /// An architecture that kernels are baked for. They are in order of age.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    #[non_exhaustive]
    pub enum Arch {
        /// Turing: T4, RTX 20.
        Sm75 = "sm75",
        /// Ampere: A100, A30.
        Sm80 = "sm80",
        /// Ampere: A10, RTX 30.
        Sm86 = "sm86",
        /// Jetson Orin.
        Sm87 = "sm87",
        /// Ada: L4, L40, RTX 40.
        Sm89 = "sm89",
        /// Hopper: H100, H200.
        Sm90 = "sm90",
        /// Hopper and nothing later.
        Sm90a = "sm90a",
        /// Blackwell: B200.
        Sm100 = "sm100",
        /// Blackwell: RTX 50.
        Sm120 = "sm120",
        /// Blackwell: DGX Spark.
        Sm121 = "sm121",
    }
}

#[derive(Clone, Copy)]
struct Facts {
    capability: Capability,
    /// The PTX version that introduced the target.
    ptx: PtxVersion,
    /// The most that one block can opt into (CUDA programming guide, "Compute Capabilities").
    shared_kib: u32,
    threads_per_sm: u32,
    rates: Rates,
}

/// The multiply-adds that one SM sustains in one cycle.
#[derive(Clone, Copy)]
pub(crate) struct Rates {
    /// Of 16-bit inputs into f32, by `mma.sync`.
    pub(crate) mma: u32,
    pub(crate) f32: u32,
    pub(crate) f64: u32,
}

impl Facts {
    const fn of(arch: Arch) -> Self {
        // The GeForce parts, sm86 and sm120, accumulate in f32 at half rate. Hopper's `mma.sync` has
        // about 60% of the rate of its `wgmma`.
        let (capability, ptx, shared_kib, threads_per_sm, [mma, f32, f64]) = match arch {
            Arch::Sm75 => (75, (6, 3), 64, 1024, [512, 64, 2]),
            Arch::Sm80 => (80, (7, 0), 163, 2048, [1024, 64, 64]),
            Arch::Sm86 => (86, (7, 1), 99, 1536, [256, 128, 2]),
            Arch::Sm87 => (87, (7, 4), 163, 1536, [1024, 128, 2]),
            Arch::Sm89 => (89, (7, 8), 99, 1536, [512, 128, 2]),
            Arch::Sm90 => (90, (7, 8), 227, 2048, [1280, 128, 128]),
            Arch::Sm90a => (90, (8, 0), 227, 2048, [1280, 128, 128]),
            Arch::Sm100 => (100, (8, 6), 227, 2048, [1024, 128, 64]),
            Arch::Sm120 => (120, (8, 7), 99, 1536, [256, 128, 2]),
            Arch::Sm121 => (121, (8, 8), 99, 1536, [256, 128, 2]),
        };
        let capability = Capability(capability);
        let ptx = PtxVersion::new(ptx.0, ptx.1);
        Self { capability, ptx, shared_kib, threads_per_sm, rates: Rates { mma, f32, f64 } }
    }
}

/// For each architecture, so that asking for a fact takes one load.
static FACTS: [Facts; Arch::ALL.len()] = {
    let (mut facts, mut index) = ([Facts::of(Arch::Sm75); _], 0);
    while index < Arch::ALL.len() {
        facts[index] = Facts::of(Arch::ALL[index]);
        index += 1;
    }
    facts
};

impl Arch {
    /// The capability of the GPUs that have this architecture.
    pub const fn capability(self) -> Capability {
        self.facts().capability
    }
}

#[doc(hidden)]
impl Arch {
    const fn facts(self) -> &'static Facts {
        &FACTS[self as usize]
    }

    /// The oldest architecture that multiplies this type. Every later one does too.
    pub const fn oldest_with(dtype: DType, math: Math) -> Self {
        match dtype {
            DType::E4m3 | DType::E5m2 => Self::Sm89,
            DType::Bf16 => Self::Sm80,
            DType::F16
            | DType::F32
            | DType::F64
            | DType::I8
            | DType::I32
            | DType::I64
            | DType::U8
            | DType::U32 => match math {
                Math::Tf32 => Self::Sm80,
                Math::Full | Math::FastAccumulation | Math::Int8 => Self::Sm75,
            },
        }
    }

    /// Whether it has all that `other` brought, `wgmma` aside.
    pub const fn is_at_least(self, other: Self) -> bool {
        self.capability().0 >= other.capability().0
    }

    /// Whether its kernels wait for the one before them by themselves, as a dependent launch requires.
    pub const fn can_start_early(self) -> bool {
        self.is_at_least(Self::Sm90)
    }

    pub(crate) const fn rates(self) -> Rates {
        self.facts().rates
    }

    pub(crate) const fn threads_per_sm(self) -> u32 {
        self.facts().threads_per_sm
    }

    /// What an SM must have on its way from DRAM, to get its share of the bandwidth. These are the
    /// figures that CUB has settled on.
    pub const fn bytes_in_flight(self) -> u32 {
        1024 * match self.capability().0 {
            ..80 => 12,
            80..90 => 16,
            90..100 => 48,
            _ => 64,
        }
    }

    /// Whether ptxas turns fp8 `mma.sync` into conversions and f16 multiplies.
    pub const fn emulates_fp8_mma(self) -> bool {
        match self {
            Self::Sm90 | Self::Sm90a | Self::Sm100 => true,
            Self::Sm75 | Self::Sm80 | Self::Sm86 | Self::Sm87 | Self::Sm89 => false,
            Self::Sm120 | Self::Sm121 => false,
        }
    }

    /// Elsewhere, f64 `mma` is no faster than the two f64 units that it runs on.
    pub(crate) const fn has_f64_tensor_cores(self) -> bool {
        self.rates().f64 > 2
    }

    /// The oldest PTX version that can name this architecture as its target.
    pub const fn oldest_ptx(self) -> PtxVersion {
        self.facts().ptx
    }

    /// The most shared memory that one block can have, in bytes.
    pub const fn shared_bytes_per_block(self) -> u32 {
        self.facts().shared_kib * 1024
    }

    /// Whether a GPU runs this architecture's PTX. Later GPUs do, except for an `a` target.
    pub const fn runs_on(self, gpu: Capability) -> bool {
        if self.is_portable() { gpu.0 >= self.capability().0 } else { gpu.0 == self.capability().0 }
    }

    const fn is_portable(self) -> bool {
        match self {
            Self::Sm90a => false,
            Self::Sm75 | Self::Sm80 | Self::Sm86 | Self::Sm87 | Self::Sm89 => true,
            Self::Sm90 | Self::Sm100 | Self::Sm120 | Self::Sm121 => true,
        }
    }

    /// The newest portable architecture that a GPU runs, or else the oldest of all.
    pub(crate) const fn newest_for(gpu: Capability) -> Self {
        let mut index = Self::ALL.len() - 1;
        while index > 0 && !(Self::ALL[index].runs_on(gpu) && Self::ALL[index].is_portable()) {
            index -= 1;
        }
        Self::ALL[index]
    }
}
