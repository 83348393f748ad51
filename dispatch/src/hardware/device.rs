//! What selection knows about a GPU.

use super::{Arch, Capability, CudaVersion};
use crate::message::{Message, display_as_described};

/// The figures that a driver reports for a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Hardware {
    pub capability: Capability,
    pub sms: u32,
    pub shared_bytes_per_block: u32,
    pub shared_bytes_per_sm: u32,
    pub threads_per_sm: u32,
    pub l2_bytes: u32,
    pub clock_mhz: u32,
    pub dram_gb_per_s: u32,
}

impl Hardware {
    /// The rate of its tensor cores, as a share of its architecture's. No driver reports it, so the
    /// parts that differ are known by their SMs.
    pub(crate) const fn tensor_share(&self) -> f64 {
        match (self.capability.0, self.sms) {
            // The H20.
            (90, 78) => 0.25,
            // The RTX 4090 sums in f32 at half rate.
            (89, 128) => 0.5,
            _ => 1.0,
        }
    }

    /// With the bandwidth of the described GPU that is most like it, if one has its capability.
    ///
    /// This is for integrated GPUs, whose drivers report a memory clock and a bus that are not the
    /// memory's. L2 tells the modules apart, since a power mode changes the SMs and the clock.
    pub fn with_described_bandwidth(self) -> Self {
        /// Without their names, which no other part of a running program needs.
        const DESCRIBED: [(Capability, u32, u32); Device::DESCRIBED.len()] = {
            let (mut figures, mut index) = ([(Capability(0), 0, 0); _], 0);
            const_for!(Device { hardware: gpu, .. }, Device::DESCRIBED, {
                figures[index] = (gpu.capability, gpu.l2_bytes, gpu.dram_gb_per_s);
                index += 1;
            });
            figures
        };
        let nearest = (DESCRIBED.iter().filter(|(capability, ..)| *capability == self.capability))
            .min_by_key(|(_, l2_bytes, _)| l2_bytes.abs_diff(self.l2_bytes));
        nearest.map_or(self, |&(.., dram_gb_per_s)| Self { dram_gb_per_s, ..self })
    }
}

/// A GPU to select for: one of the constants, or what the runtime reads from a context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Device {
    name: Option<&'static &'static str>,
    pub(crate) hardware: Hardware,
    pub(crate) driver: Option<CudaVersion>,
}

impl Device {
    /// Tesla T4.
    pub const T4: Self = Self::described(&"t4", Arch::Sm75, [40, 4, 1590, 320]);
    /// A100 SXM, 40 GB.
    pub const A100: Self = Self::described(&"a100", Arch::Sm80, [108, 40, 1410, 1555]);
    /// GeForce RTX 3090.
    pub const RTX3090: Self = Self::described(&"rtx3090", Arch::Sm86, [82, 6, 1695, 936]);
    /// Jetson AGX Orin, 64 GB.
    pub const ORIN: Self = Self::described(&"orin", Arch::Sm87, [16, 4, 1300, 204]);
    /// Jetson Orin NX, 16 GB.
    pub const ORIN_NX: Self = Self::described(&"orin-nx", Arch::Sm87, [8, 2, 918, 102]);
    /// Jetson Orin Nano, 8 GB, at the clocks of its Super mode.
    pub const ORIN_NANO: Self = Self::described(&"orin-nano", Arch::Sm87, [8, 2, 1020, 102]);
    /// L4.
    pub const L4: Self = Self::described(&"l4", Arch::Sm89, [58, 48, 2040, 300]);
    /// GeForce RTX 4090.
    pub const RTX4090: Self = Self::described(&"rtx4090", Arch::Sm89, [128, 72, 2520, 1008]);
    /// H20, 96 GB.
    pub const H20: Self = Self::described(&"h20", Arch::Sm90, [78, 60, 1980, 4022]);
    /// H100 SXM.
    pub const H100: Self = Self::described(&"h100", Arch::Sm90, [132, 50, 1980, 3352]);
    /// H200 SXM.
    pub const H200: Self = Self::described(&"h200", Arch::Sm90, [132, 60, 1980, 4814]);
    /// B200.
    pub const B200: Self = Self::described(&"b200", Arch::Sm100, [148, 126, 1965, 7672]);
    /// GeForce RTX 5090.
    pub const RTX5090: Self = Self::described(&"rtx5090", Arch::Sm120, [170, 96, 2407, 1792]);

    /// DGX Spark.
    pub const SPARK: Self = Self::described(&"spark", Arch::Sm121, [48, 24, 2418, 273]);

    /// Whether its driver takes a dependent launch everywhere. Those before CUDA 12.3 cannot capture
    /// one in a graph.
    #[doc(hidden)]
    pub const fn has_dependent_launch(&self) -> bool {
        !matches!(self.driver, Some(driver) if driver.is_older_than(CudaVersion::new(12, 3)))
    }

    /// Every described GPU.
    pub const DESCRIBED: &[Self] = &[
        Self::T4,
        Self::A100,
        Self::RTX3090,
        Self::ORIN,
        Self::ORIN_NX,
        Self::ORIN_NANO,
        Self::L4,
        Self::RTX4090,
        Self::H20,
        Self::H100,
        Self::H200,
        Self::B200,
        Self::RTX5090,
        Self::SPARK,
    ];

    const fn described(
        name: &'static &'static str,
        arch: Arch,
        [sms, l2_mib, clock_mhz, dram_gb_per_s]: [u32; 4],
    ) -> Self {
        let capability = arch.capability();
        let shared_bytes_per_block = arch.shared_bytes_per_block();
        let hardware = Hardware {
            capability,
            sms,
            shared_bytes_per_block,
            shared_bytes_per_sm: shared_bytes_per_block + reserved_shared_bytes(capability),
            threads_per_sm: arch.threads_per_sm(),
            l2_bytes: l2_mib << 20,
            clock_mhz,
            dram_gb_per_s,
        };
        Self { name: Some(name), hardware, driver: None }
    }

    #[doc(hidden)]
    pub const fn from_hardware(hardware: Hardware) -> Self {
        Self { name: None, hardware, driver: None }
    }

    getters! {
        #[doc(hidden)]
        fn hardware -> Hardware = hardware;
        /// The compute capability.
        fn capability -> Capability = hardware.capability;
        /// The number of streaming multiprocessors.
        fn sms -> u32 = hardware.sms;
        /// The driver's version, where it is known.
        fn driver -> Option<CudaVersion> = driver;
    }

    /// The described GPU with this name, such as `"h100"`, in any letter case.
    #[inline]
    pub fn from_name(name: &str) -> Option<Self> {
        let named = |device: &Self| device.name.is_some_and(|own| own.eq_ignore_ascii_case(name));
        Self::DESCRIBED.iter().copied().find(named)
    }

    /// Passes over kernels that this driver is too old to load.
    pub const fn with_driver(self, driver: CudaVersion) -> Self {
        Self { driver: Some(driver), ..self }
    }

    /// The name of a described GPU.
    pub const fn name(&self) -> Option<&'static str> {
        self.name.copied()
    }

    /// The same GPU with no more than this many SMs.
    pub(crate) const fn limited_to(mut self, sms: u32) -> Self {
        if sms < self.hardware.sms {
            self.hardware.sms = sms;
        }
        self
    }

    pub(crate) const fn label(&self) -> Label {
        Label { name: self.name, capability: self.capability() }
    }
}

/// The part of a [`Device`] that names it in a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    /// A thin pointer, which keeps the runtime's `Error` under 128 bytes.
    name: Option<&'static &'static str>,
    pub(crate) capability: Capability,
}

impl Label {
    pub(crate) const fn describe(&self, out: &mut Message) {
        out.text(match self.name {
            Some(name) => name,
            None => "this GPU",
        });
        out.text(" (sm").number(self.capability.0 as u64).text(")");
    }
}

display_as_described!(Device, label());

/// The shared memory that the driver keeps for itself in each resident block.
pub const fn reserved_shared_bytes(capability: Capability) -> u32 {
    if Arch::Sm80.runs_on(capability) { 1024 } else { 0 }
}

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
