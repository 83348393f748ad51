//! The figures of the cost model that no driver reports.

macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident = $value:literal,)*) => {
        /// Round figures from data sheets and published microbenchmarks. None has been fitted to
        /// timings; `tilebake report --fit` does that, given a sweep.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Constants {
            $($(#[$doc])* pub(crate) $name: f64,)*
        }

        impl Constants {
            /// Those that selection uses.
            pub const CURRENT: Self = Self { $($name: $value,)* };

            /// Each with its name.
            pub fn named(self) -> impl IntoIterator<Item = (&'static str, f64)> {
                [$((stringify!($name), self.$name),)*]
            }

            /// With the one of this name changed.
            #[must_use]
            pub fn with(self, name: &str, value: f64) -> Self {
                Self { $($name: if name == stringify!($name) { value } else { self.$name },)* }
            }
        }
    };
}

impl Constants {
    pub(crate) const fn start_ns(&self, starts_early: bool) -> f64 {
        if starts_early { self.dependent_launch_ns } else { self.launch_ns }
    }
}

constants! {
    /// With one wait for memory, this makes the 2.8 us of the shortest launch that has been published
    /// for an H100.
    launch_ns = 2200.0,
    /// What is left of that when the kernel starts while the one before it is ending.
    dependent_launch_ns = 1200.0,
    /// From asking for a line that is in DRAM to having it.
    memory_latency_cycles = 700.0,
    l2_latency_cycles = 280.0,
    /// The instructions that widen a quantised weight of 4 bits, as ptxas writes them. Other codes take
    /// half as many again.
    widening_instructions = 2.4,
    /// The same wait when DRAM is saturated. It takes this long's worth of bytes in flight to get there.
    loaded_latency_ns = 1200.0,
    /// From one `mma` to the next on the same accumulator.
    mma_latency_cycles = 32.0,
    /// The wait, barrier and first `ldmatrix` of a K step.
    step_overhead_cycles = 60.0,
    /// The divisions and masks before a tile's first load, which a declared shape folds away.
    indexing_cycles = 100.0,
    /// Setting up barriers and fetching tensor maps; with a cluster, also waiting for the peer.
    persistent_setup_cycles = 600.0,
    shared_bytes_per_cycle = 128.0,
    /// For one SM while all the others are reading too.
    l2_bytes_per_cycle = 45.0,
    /// The share of its rated bandwidth that DRAM sustains.
    dram_efficiency = 0.9,
    /// The share of their rated speed that `mma.sync` and the FMA units sustain.
    multiply_efficiency = 1.0,
    /// The share of its rated speed that a whole GPU sustains on `wgmma`, within its power limit. In NVIDIA's aiconfigurator data, cuBLAS
    /// never passes 816 TFLOP/s on an H100 that is rated at 1070 for its highest clock.
    wgmma_efficiency = 0.76,
    /// At that limit, the clock rises while the tensor cores wait. This share of each wait still shows.
    throttled_wait_share = 0.5,
    /// Passing a piece's sums on: the stores, their fence, the counter and the first reload. Such a
    /// chain is reported to take 2 to 5 us.
    split_ns = 2000.0,
    /// What TMA spends on 128 bytes of a row that lies outside the matrix, and that it fills with
    /// zeros. DeepGEMM's times in the same data fit about 4 ns.
    outside_row_cycles = 8.0,
    /// The instructions for a `cp.async` of a row that is not on 16 bytes, as ptxas 13.0 writes them.
    narrow_copy_instructions = 25.0,
    /// What an SpMV asks of L2 for each element of x, if its columns are scattered: a sector.
    gather_bytes = 32.0,
    /// No pipeline hides its lesser costs entirely; this share of them shows.
    exposed_share = 0.1,
    /// The elements of an unaligned operand that a thread loads for each wait on memory.
    elements_per_gather = 16.0,
}
