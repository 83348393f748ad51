//! The cost model: how long a kernel should take, from the rates of the units that it keeps busy.
//!
//! The constants are round figures from data sheets and published microbenchmarks. They have not
//! been fitted to timings, so an estimate ranks kernels and is no measurement.

use core::fmt;

use crate::device::{Hardware, reserved_shared_bytes};
use crate::{Capability, Device, Gemm, Kernel, Operand, TileOrder};

const LAUNCH_NS: f64 = 2000.0;
/// From asking for a line that is in DRAM to having it.
const MEMORY_LATENCY_CYCLES: f64 = 700.0;
/// From one `mma` to the next on the same accumulator.
const MMA_LATENCY_CYCLES: f64 = 32.0;
/// The wait, barrier and first `ldmatrix` of a K step.
const STEP_OVERHEAD_CYCLES: f64 = 60.0;
const SHARED_BYTES_PER_CYCLE: f64 = 128.0;
/// For one SM while all the others are reading too.
const L2_BYTES_PER_CYCLE: f64 = 40.0;
/// The share of its rated bandwidth that DRAM sustains.
const DRAM_EFFICIENCY: f64 = 0.9;
/// No pipeline hides its lesser costs entirely; this share of them shows.
const EXPOSED_SHARE: f64 = 0.1;
/// The elements of an operand with odd alignment that a thread loads for each wait on memory.
const ELEMENTS_PER_GATHER: f64 = 16.0;

/// What limits a kernel's speed on a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bound {
    /// The rate of the tensor cores in the busiest SM.
    TensorCores,
    /// The bandwidth of shared memory.
    SharedMemory,
    /// The bandwidth between L2 and the busiest SM.
    L2,
    /// The bandwidth of device memory.
    Dram,
    /// Too little work in flight to cover the waits.
    Latency,
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::TensorCores => "tensor cores",
            Self::SharedMemory => "shared memory",
            Self::L2 => "L2",
            Self::Dram => "DRAM",
            Self::Latency => "latency",
        })
    }
}

/// The model's account of one kernel on one problem.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    nanoseconds: f64,
    blocks: u64,
    bound: Bound,
}

impl Estimate {
    #[doc(hidden)]
    pub const NOTHING: Self = Self { nanoseconds: 0.0, blocks: 0, bound: Bound::Latency };

    /// The modelled time. It ranks kernels; it is not a measurement.
    pub const fn microseconds(&self) -> f64 {
        self.nanoseconds / 1000.0
    }

    /// The blocks that are launched.
    pub const fn blocks(&self) -> u64 {
        self.blocks
    }

    /// The largest of the model's terms.
    pub const fn bound(&self) -> Bound {
        self.bound
    }
}

/// Dense 16-bit multiply-adds into f32 that `mma.sync` sustains, for one SM in one cycle.
const fn mma_rate(capability: Capability) -> f64 {
    match capability.0 {
        // The GeForce parts accumulate in f32 at half rate.
        86 | 120 | 121 => 256.0,
        ..=79 | 89 => 512.0,
        // About 60% of the rate of `wgmma`.
        90 => 1280.0,
        _ => 1024.0,
    }
}

const fn min(a: u64, b: u64) -> u64 {
    if a < b { a } else { b }
}

const fn at_least_one(count: u64) -> u64 {
    if count == 0 { 1 } else { count }
}

/// The blocks of `kernel` that one SM holds at once.
const fn resident_blocks(kernel: &Kernel, gpu: &Hardware) -> u64 {
    let shared = kernel.shared_bytes() + reserved_shared_bytes(gpu.capability);
    let by_shared = gpu.shared_bytes_per_sm as u64 / at_least_one(shared as u64);
    let by_threads = (gpu.threads_per_sm / kernel.threads()) as u64;
    at_least_one(min(min(by_shared, by_threads), kernel.0.blocks_per_sm as u64))
}

/// The bytes that cross the memory bus, given how many blocks run at once.
const fn dram_bytes(kernel: &Kernel, gpu: &Hardware, gemm: &Gemm, running: u64) -> f64 {
    let [down, across] = kernel.tiles(gemm);
    let (m, n) = (gemm.m() as f64, gemm.n() as f64);
    let line_bytes = gemm.k() as f64 * gemm.dtype().bytes() as f64;
    // The running blocks cover a patch of tiles, and share its rows of A and columns of B.
    let band = match kernel.order() {
        TileOrder::Rows => 1,
        TileOrder::Columns => down,
        TileOrder::Grouped(band) | TileOrder::Serpentine(band) => min(band as u64, down),
    };
    let patch_across = min(running.div_ceil(band), across);
    let patch_down = min(running.div_ceil(patch_across), down);
    // An operand is read again for each patch, unless it can stay in L2 beside the other.
    let kept = gpu.l2_bytes as f64 / 2.0;
    let (a, b) = (m * line_bytes, n * line_bytes);
    let a_reads = if a <= kept { 1.0 } else { across as f64 / patch_across as f64 };
    let b_reads = if b <= kept { 1.0 } else { down as f64 / patch_down as f64 };
    a * a_reads + b * b_reads + m * n * output_bytes_per_element(gemm)
}

const fn output_bytes_per_element(gemm: &Gemm) -> f64 {
    gemm.output().bytes() as f64 * if gemm.beta() == 0.0 { 1.0 } else { 2.0 }
}

/// The waits on memory in each K step for an operand whose rows `cp.async` cannot take.
const fn gathers(kernel: &Kernel, gemm: &Gemm, operand: Operand, tile_side: f64) -> f64 {
    if gemm.storage(operand).effective_pitch().is_multiple_of(2) {
        return 0.0;
    }
    let per_thread = tile_side * kernel.tile().k as f64 / kernel.threads() as f64;
    (per_thread / ELEMENTS_PER_GATHER).max(1.0)
}

/// Models a kernel that can run `gemm` on `device`.
pub(crate) const fn estimate(kernel: &Kernel, device: &Device, gemm: &Gemm) -> Estimate {
    let (gpu, blocks) = (&device.hardware, kernel.blocks(gemm));
    if blocks == 0 {
        return Estimate::NOTHING;
    }
    let (sms, resident) = (at_least_one(gpu.sms as u64), resident_blocks(kernel, gpu));
    let busiest_sm_blocks = blocks.div_ceil(sms);
    let waves = busiest_sm_blocks.div_ceil(resident) as f64;
    let steps = (gemm.k() as u64).div_ceil(kernel.tile().k as u64) as f64;

    // Cycles of one block's K step on each unit.
    let tile = kernel.tile();
    let (tile_m, tile_n, tile_k) = (tile.m as f64, tile.n as f64, tile.k as f64);
    let [warps_m, warps_n] = kernel.0.warps;
    let line_bytes = tile_k * gemm.dtype().bytes() as f64;
    // Each of an SM's four tensor cores needs a warp of its own.
    let cores = min(min(busiest_sm_blocks, resident) * (warps_m * warps_n) as u64, 4) as f64;
    let tensor = tile_m * tile_n * tile_k / (mma_rate(gpu.capability) * cores / 4.0);
    // A line is written once, and read by each warp that multiplies it.
    let shared_lines = tile_m * (warps_n + 1) as f64 + tile_n * (warps_m + 1) as f64;
    let shared = shared_lines * line_bytes / SHARED_BYTES_PER_CYCLE;
    let (rows, columns) = (tile_m.min(gemm.m() as f64), tile_n.min(gemm.n() as f64));
    let l2 = (rows + columns) * line_bytes / L2_BYTES_PER_CYCLE;
    let waits =
        gathers(kernel, gemm, Operand::A, tile_m) + gathers(kernel, gemm, Operand::B, tile_n);
    let latency = (MEMORY_LATENCY_CYCLES / (kernel.stages() - 1) as f64)
        .max(tile_k / 16.0 * MMA_LATENCY_CYCLES + STEP_OVERHEAD_CYCLES)
        + waits * MEMORY_LATENCY_CYCLES;

    let cycle_ns = 1000.0 / at_least_one(gpu.clock_mhz as u64) as f64;
    let sm_steps_ns = busiest_sm_blocks as f64 * steps * cycle_ns;
    let dram_bytes_per_ns = at_least_one(gpu.dram_gb_per_s as u64) as f64 * DRAM_EFFICIENCY;
    let dram = dram_bytes(kernel, gpu, gemm, min(blocks, sms * resident)) / dram_bytes_per_ns;
    let terms = [
        (Bound::TensorCores, tensor * sm_steps_ns),
        (Bound::SharedMemory, shared * sm_steps_ns),
        (Bound::L2, l2 * sm_steps_ns),
        (Bound::Dram, dram),
        (Bound::Latency, latency * waves * steps * cycle_ns),
    ];
    let (mut largest, mut total, mut index) = (terms[0], 0.0, 0);
    while index < terms.len() {
        total += terms[index].1;
        if terms[index].1 > largest.1 {
            largest = terms[index];
        }
        index += 1;
    }

    // Nothing overlaps a wave's first loads, and little its stores.
    let store = rows * columns * output_bytes_per_element(gemm) / L2_BYTES_PER_CYCLE;
    let ends = waves * (MEMORY_LATENCY_CYCLES + store) * cycle_ns;
    let nanoseconds = LAUNCH_NS + ends + largest.1 + (total - largest.1) * EXPOSED_SHARE;
    Estimate { nanoseconds, blocks, bound: largest.0 }
}
