//! The time of a kernel on an attention, and the split that makes it least. Like the GEMM model, it
//! has not been fitted to a GPU.
//!
//! The lengths are on the device, so it takes every sequence to have the mean queries and the most
//! keys. The time is the greater of the bytes over DRAM's bandwidth, and the busiest SM's steps.

use super::{Attention, AttentionAlgorithm, AttentionKernel, Blocking};
use crate::compare::{greater, max, min};
use crate::estimate::{Bound, COUNTER_BYTES, Constants, Estimate, MAX_COUNT, Partition, Split};
use crate::hardware::{Arch, Hardware};
use crate::mismatch::Mismatch;

/// One block merges all parts of a tile, which soon takes longer than further parts save.
const MOST_PARTS: u64 = 64;
/// Of a launch that splits, for each SM. This bounds the workspace.
const MOST_SPLIT_BLOCKS_PER_SM: u64 = 8;
/// The multiply-adds of `wgmma` for one SM in one cycle.
const WGMMA_RATE: f64 = 2048.0;
/// The share of the tensor cores' time that the softmax leaves to the multiplies, in published
/// kernels of these designs.
const MULTIPLYING_SHARE: f64 = 0.7;
/// A block waits for its lengths, then for its pages, and then for its first keys.
const FIRST_LOADS: f64 = 3.0;
/// The threads that an SM's registers hold, at the most that one can have.
const RESIDENT_THREADS: u32 = 256;

impl AttentionKernel {
    const fn piece_bytes(&self) -> u64 {
        (self.blocking().rows * Blocking::piece_row_bytes(&self.variant())) as u64
    }

    /// Enough for any split that the model chooses.
    pub(super) const fn most_workspace_bytes(&self, gpu: &Hardware) -> u64 {
        if !self.blocking().splits() {
            return 0;
        }
        COUNTER_BYTES as u64 + MOST_SPLIT_BLOCKS_PER_SM * gpu.sms as u64 * self.piece_bytes()
    }
}

/// For an attention that is valid, and of the kernel's variant.
pub(super) const fn estimate(
    kernel: &AttentionKernel,
    gpu: &Hardware,
    attention: &Attention,
    starts_early: bool,
) -> Result<Estimate, Mismatch> {
    if attention.sequences() == 0 || attention.tokens() == 0 {
        return Ok(Estimate::NOTHING);
    }
    let blocking = kernel.blocking();
    let model = Model::new(kernel, gpu, attention);
    let slots = blocking.slots(attention) * attention.kv_heads() as u64;
    let has_counters = slots <= (COUNTER_BYTES as usize / size_of::<u32>()) as u64;
    let useful = min(model.steps.div_ceil(Blocking::LEAST_STEPS as u64), MOST_PARTS);
    let parts = match attention.split() {
        Split::Parts(1) => 1,
        Split::Parts(_) if !(blocking.splits() && has_counters) => return Err(Mismatch::Split),
        Split::Parts(parts) => min(parts as u64, MOST_PARTS),
        Split::Auto | Split::Stream if blocking.splits() && has_counters => {
            model.best_parts(min(useful, MOST_SPLIT_BLOCKS_PER_SM * gpu.sms as u64 / slots))
        }
        Split::Auto | Split::Stream => 1,
    };
    if slots * parts > MAX_COUNT {
        return Err(Mismatch::Grid);
    }
    let pieces_bytes = COUNTER_BYTES as u64 + slots * parts * kernel.piece_bytes();
    Ok(Estimate {
        nanoseconds: Constants::CURRENT.start_ns(starts_early) + model.nanoseconds(parts),
        roofline_nanoseconds: model.roofline_ns,
        bound: if model.dram_ns > model.busiest_sm_ns(parts) { Bound::Dram } else { model.bound },
        blocks: slots * parts,
        workspace_bytes: if parts > 1 { pieces_bytes } else { 0 },
        starts_early,
        partition: Partition { shared_tiles: 1, sharers: parts as u32, ..Partition::EMPTY },
        ..Estimate::NOTHING
    })
}

struct Model {
    sms: u64,
    tiles: u64,
    /// Of the mean tile.
    steps: u64,
    /// The blocks that share an SM.
    resident: u64,
    /// What one step takes of an SM, and of which of its units.
    step_ns: f64,
    bound: Bound,
    /// The least that a step takes a block, given how few are on their way to it.
    wait_ns: f64,
    first_loads_ns: f64,
    dram_ns: f64,
    roofline_ns: f64,
}

impl Model {
    const fn new(kernel: &AttentionKernel, gpu: &Hardware, attention: &Attention) -> Self {
        let constants = Constants::CURRENT;
        let (blocking, variant) = (kernel.blocking(), kernel.variant());
        let cycle_ns = 1e3 / greater(gpu.clock_mhz as f64, 1.0);
        let sms = max(gpu.sms as u64, 1);
        let heads = attention.sequences() as u64 * variant.kv_heads as u64;

        let step_bytes =
            (2 * blocking.keys * variant.head_dim) as f64 * variant.dtype.bytes() as f64;
        let is_wgmma = matches!(blocking.algorithm, AttentionAlgorithm::Wgmma);
        let mma_rate = Arch::newest_for(gpu.capability).rates().mma as f64;
        let rate = gpu.tensor_share() * if is_wgmma { WGMMA_RATE } else { mma_rate };
        let multiplying = (2 * blocking.rows * blocking.keys * variant.head_dim) as f64
            / (rate * MULTIPLYING_SHARE);
        let readers = if is_wgmma { blocking.warps / 4 } else { blocking.row_warps() };
        let reading = (readers + 1) as f64 * step_bytes / constants.shared_bytes_per_cycle;
        let fetching = step_bytes / constants.l2_bytes_per_cycle;
        let step_cycles = greater(multiplying, greater(reading, fetching));

        let by_memory = gpu.shared_bytes_per_sm / (kernel.shared_bytes() + 1024);
        let memory_ns = attention.traffic_bytes() / greater(gpu.dram_gb_per_s as f64, 1.0);
        Self {
            sms,
            tiles: heads * blocking.tiles_per_sequence(attention),
            steps: max((attention.mean_visible_keys() as u64).div_ceil(blocking.keys as u64), 1),
            resident: max(min(by_memory as u64, (RESIDENT_THREADS / kernel.threads()) as u64), 1),
            step_ns: step_cycles * cycle_ns,
            bound: match step_cycles {
                _ if step_cycles == multiplying => Bound::TensorCores,
                _ if step_cycles == reading => Bound::SharedMemory,
                _ => Bound::L2,
            },
            wait_ns: constants.loaded_latency_ns * 2.0 / (blocking.stages - 1) as f64,
            first_loads_ns: FIRST_LOADS * constants.memory_latency_cycles * cycle_ns,
            dram_ns: memory_ns / constants.dram_efficiency,
            roofline_ns: greater(
                memory_ns,
                attention.flops() / 2.0 / (rate * sms as f64) * cycle_ns,
            ),
        }
    }

    const fn busiest_sm_ns(&self, parts: u64) -> f64 {
        let blocks = (self.tiles * parts).div_ceil(self.sms);
        let steps = self.steps.div_ceil(parts) as f64;
        let waves = blocks.div_ceil(self.resident) as f64;
        greater(blocks as f64 * steps * self.step_ns, waves * steps * self.wait_ns)
            + (waves - 1.0) * self.first_loads_ns
    }

    const fn nanoseconds(&self, parts: u64) -> f64 {
        let Constants { split_ns, exposed_share, .. } = Constants::CURRENT;
        let busy = self.busiest_sm_ns(parts);
        let largest = greater(busy, self.dram_ns);
        // The merge has 16 pieces in flight.
        let merge_ns = if parts > 1 { split_ns * (1.0 + parts as f64 / 64.0) } else { 0.0 };
        self.first_loads_ns + largest + exposed_share * (busy + self.dram_ns - largest) + merge_ns
    }

    const fn best_parts(&self, most: u64) -> u64 {
        let mut best = 1;
        let mut parts = 2;
        while parts <= most {
            if self.nanoseconds(parts) < self.nanoseconds(best) {
                best = parts;
            }
            parts += 1;
        }
        best
    }
}
