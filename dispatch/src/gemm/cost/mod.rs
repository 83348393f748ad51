//! The cost model: how long a kernel should take, from the rates of the units that it keeps busy.
//!
//! Its [`Constants`] have not been fitted to timings, so an estimate ranks kernels and is no
//! measurement.

mod formula;
mod lower_bound;
mod profile;
mod ragged;
mod split_search;
mod step;

use self::formula::{Formula, PeakLoad};
pub(crate) use self::lower_bound::lower_bound_ns;
pub(crate) use self::profile::Profile;
pub use self::split_search::split_search;
pub(crate) use self::split_search::{reserved_workspace_bytes, search_below};
use super::{Gemm, GemmConfig, Pipeline, Problem, Schedule, Tiling};
use crate::compare::{greater, lesser, max, min};
use crate::estimate::{Constants, Estimate, Partition};
use crate::hardware::{Device, Hardware, reserved_shared_bytes};

/// The blocks that one SM holds at once.
const fn resident_blocks(schedule: &Schedule, gpu: &Hardware) -> u32 {
    let shared = schedule.shared_bytes + reserved_shared_bytes(gpu.capability);
    let blocks = fitting(schedule.blocks_per_sm, shared, gpu.shared_bytes_per_sm);
    fitting(blocks, schedule.threads, gpu.threads_per_sm)
}

/// Up to `blocks` that each take `need` of an SM's `supply`, and at least one.
const fn fitting(blocks: u32, need: u32, supply: u32) -> u32 {
    if blocks * need <= supply { blocks } else { max((supply / need) as u64, 1) as u32 }
}

/// The blocks, or clusters, that the GPU holds at once.
const fn wave(schedule: &Schedule, gpu: &Hardware) -> u32 {
    clusters(schedule, gpu.sms.saturating_mul(resident_blocks(schedule, gpu)))
}

const fn clusters(schedule: &Schedule, blocks: u32) -> u32 {
    // A cluster's size is a power of two.
    max((blocks >> schedule.cluster_size().trailing_zeros()) as u64, 1) as u32
}

/// One kernel on one product, with what does not depend on the partition.
struct Model<'a> {
    formula: Formula<'a>,
    tiling: Tiling<'a>,
    /// The SMs, or the sets of them that hold a cluster.
    sm_groups: u32,
    resident: u32,
}

impl<'a> Model<'a> {
    /// Nothing, if there are more tiles than a grid has blocks.
    #[inline(never)]
    const fn new(profile: &'a Profile, problem: &'a Problem<'a>) -> Option<Self> {
        let schedule = &profile.config.schedule;
        let sms = problem.gpu.sms;
        let resident = resident_blocks(schedule, &problem.gpu);
        let Some(tiling) =
            Tiling::new(schedule, problem, clusters(schedule, sms.saturating_mul(resident)))
        else {
            return None;
        };
        let sm_groups = clusters(schedule, sms);
        Some(Self { formula: Formula::new(profile, problem), tiling, sm_groups, resident })
    }

    #[inline(never)]
    const fn estimate(&self, partition: Partition) -> Estimate {
        let Formula { profile, problem, .. } = self.formula;
        let cluster_size = profile.config.schedule.cluster_size() as u64;
        let blocks = partition.workers as u64 * cluster_size;
        if blocks == 0 {
            return Estimate::NOTHING;
        }
        let missing = (self.tiling.tiles - self.tiling.likely_tiles) as u32;
        let likely =
            Partition { whole_tiles: partition.whole_tiles.saturating_sub(missing), ..partition };
        let [tiles, steps] = busiest(&likely, self.sm_groups);
        let [rounds, block_steps] = busiest(&likely, self.tiling.wave);
        let running = min(partition.workers as u64, self.tiling.wave as u64) as u32;
        let dram_bytes = problem.dram_bytes(self.reads(&partition, running));
        let (bound, nanoseconds) = self.formula.time(&PeakLoad {
            tiles,
            steps,
            rounds,
            block_steps,
            resident: lesser(tiles, self.resident as f64) as u32,
            dram_ns: self.dram_ns(dram_bytes, block_steps),
            filling_cycles: ragged::filling_cycles(profile, problem, &self.tiling),
        });
        Estimate {
            nanoseconds: nanoseconds + self.sharing_ns(&partition),
            roofline_nanoseconds: problem.roofline_ns,
            bound,
            blocks,
            workspace_bytes: partition.workspace_bytes(&profile.config),
            starts_early: self.formula.starts_early(),
            penalty: self.formula.penalty(partition.shared_tiles > 0, self.resident),
            partition,
        }
    }

    /// How many times A and B cross the memory bus, given how many tiles are in work at once.
    const fn reads(&self, partition: &Partition, running: u32) -> [f64; 2] {
        let Formula { profile, problem, .. } = self.formula;
        // An operand is read again for each patch, unless it can stay in L2 beside the other.
        let [a, b] = problem.input_bytes;
        let kept = problem.gpu.l2_bytes as f64 / 2.0;
        if problem.busy_groups > 0 || a <= kept && (b <= kept || partition.down == 1) {
            return [1.0; 2];
        }
        // The running blocks cover a patch of tiles, and share its rows of A and columns of B.
        let Partition { down, across, .. } = *partition;
        let band = profile.config.order.band_rows(down);
        let patch_across = min(running.div_ceil(band) as u64, across as u64) as u32;
        let patch_down = min(running.div_ceil(patch_across) as u64, down as u64) as u32;
        [
            if a <= kept { 1.0 } else { across as f64 / patch_across as f64 },
            if b <= kept { 1.0 } else { down as f64 / patch_down as f64 },
        ]
    }

    /// The time of DRAM, or by Little's law that of the waits for it: a ring holds only so many steps.
    ///
    /// What other blocks load too comes from L2 and adds nothing to the bytes in flight, since each
    /// step waits for its slowest byte. That wait grows as DRAM gets busier.
    const fn dram_ns(&self, bytes: f64, block_steps: f64) -> f64 {
        let Formula { profile, problem, .. } = self.formula;
        let Problem { constants, cycle_ns, sustained_bytes_per_ns, .. } = *problem;
        let busy_ns = bytes / sustained_bytes_per_ns;
        let waits = block_steps / max(profile.config.schedule.stages as u64 - 1, 1) as u32 as f64;
        let idle = waits * constants.memory_latency_cycles * cycle_ns;
        let loaded = greater(waits * constants.loaded_latency_ns, idle);
        let queueing = (loaded - idle) * lesser(1.0, busy_ns / greater(loaded, 1.0));
        let first = match profile.facts.pipeline {
            Pipeline::Skinny => constants.memory_latency_cycles * cycle_ns,
            // These count the wait for their first byte among their ends.
            Pipeline::Multistage | Pipeline::Sm90 => 0.0,
        };
        greater(first + busy_ns, idle + queueing)
    }

    /// What it costs that a partition's tiles are summed in pieces.
    #[inline(never)]
    const fn sharing_ns(&self, partition: &Partition) -> f64 {
        let written = match partition.shared_tiles {
            0 => return 0.0,
            1 => 1.0,
            _ if partition.divides_tiles() => 1.0,
            _ => 2.0,
        };
        self.formula.reduction_ns(written, partition.pieces() as f64)
    }
}

/// The tiles or shares, and the K steps, of the busiest of `sm_groups` that take the work in turn.
const fn busiest(partition: &Partition, sm_groups: u32) -> [f64; 2] {
    let (whole, shares) =
        (each(partition.whole_tiles, sm_groups), each(partition.sharers, sm_groups));
    [whole + shares, whole * partition.steps as f64 + shares * partition.share as f64]
}

/// The most that one of `sm_groups` gets of `count`.
const fn each(count: u32, sm_groups: u32) -> f64 {
    count.div_ceil(sm_groups) as f64
}

/// What the model, with these constants, makes of a launch that was timed.
pub const fn estimate_launch(
    constants: &Constants,
    (config, partition): (&GemmConfig, Partition),
    device: &Device,
    gemm: &Gemm,
) -> Option<Estimate> {
    match Model::new(&Profile::new(*config, constants), &Problem::new(constants, device, gemm)) {
        Some(model) if model.tiling.is_covered_by(&partition) => Some(model.estimate(partition)),
        _ => None,
    }
}
