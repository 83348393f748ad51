//! The selector's account of one kernel on one product.

mod constants;
mod partition;

pub use self::constants::Constants;
pub(crate) use self::partition::MAX_COUNT;
pub use self::partition::{COUNTER_BYTES, Partition, Split};

named_enum! {
    /// What limits a kernel's speed on a problem.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Bound {
        /// The rate of the tensor cores in the busiest SM.
        TensorCores = "tensor cores",
        /// The rate of the f32 or f64 units, for a kernel that does not use tensor cores.
        Fma = "FMA units",
        /// The bandwidth of shared memory.
        SharedMemory = "shared memory",
        /// The bandwidth between L2 and the busiest SM.
        L2 = "L2",
        /// The bandwidth of device memory.
        Dram = "DRAM",
        /// Too little work in flight to cover the waits.
        Latency = "latency",
        /// The rate at which an SM issues instructions, or looks up their addresses.
        Instructions = "instructions",
    }
}

/// The model's account of one kernel on one problem.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub(crate) nanoseconds: f64,
    pub(crate) roofline_nanoseconds: f64,
    pub(crate) bound: Bound,
    pub(crate) blocks: u64,
    pub(crate) workspace_bytes: u64,
    pub(crate) starts_early: bool,
    /// It ranks as if it took this many times as long, which is at least 1.
    pub(crate) penalty: f64,
    pub(crate) partition: Partition,
}

impl Estimate {
    #[doc(hidden)]
    pub const NOTHING: Self = Self {
        nanoseconds: 0.0,
        roofline_nanoseconds: 0.0,
        bound: Bound::Latency,
        blocks: 0,
        workspace_bytes: 0,
        starts_early: false,
        penalty: 1.0,
        partition: Partition::EMPTY,
    };

    /// The modelled time. It ranks kernels; it is not a measurement.
    pub const fn microseconds(&self) -> f64 {
        self.nanoseconds / 1000.0
    }

    /// The least time that the GPU's rated arithmetic and memory bandwidth allow.
    pub const fn roofline_microseconds(&self) -> f64 {
        self.roofline_nanoseconds / 1000.0
    }

    /// The modelled speed, from 0 to 1, as a share of the most that the GPU's rated arithmetic and
    /// memory bandwidth allow for this product. It is 0 for an empty one.
    pub const fn share_of_peak(&self) -> f64 {
        if self.blocks == 0 { 0.0 } else { self.roofline_nanoseconds / self.nanoseconds }
    }

    getters! {
        /// The blocks that are launched.
        fn blocks -> u64 = blocks;
        /// The largest of the model's terms.
        fn bound -> Bound = bound;
        /// The scratch memory that the launch needs on the device.
        fn workspace_bytes -> u64 = workspace_bytes;
        /// Whether it is launched as a dependent of the kernel before it.
        #[doc(hidden)]
        fn starts_early -> bool = starts_early;
        #[doc(hidden)]
        fn partition -> Partition = partition;
    }

    /// The most blocks that share the sums of one tile: 1 unless K is split.
    pub const fn parts(&self) -> u32 {
        self.partition.pieces()
    }

    /// Whether selection prefers it to `other`.
    #[doc(hidden)]
    pub const fn beats(&self, other: &Self) -> bool {
        self.ranked_ns() < other.ranked_ns()
    }

    /// The time that it is ranked by.
    #[doc(hidden)]
    pub const fn ranked_ns(&self) -> f64 {
        self.nanoseconds * self.penalty
    }
}
