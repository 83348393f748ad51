//! The cost model: how long a kernel should take, from the rates of the units that it keeps busy.
//!
//! Its [`Constants`] have not been fitted to timings, so an estimate ranks kernels and is no
//! measurement.

mod lower_bound;
mod split_search;
mod step;

pub use self::split_search::split_search;
pub(crate) use self::split_search::{reserved_workspace_bytes, search_below};
use self::step::{StepCycles, filling_cycles};
use super::{
    Gemm, GemmConfig, MOST_PIECES_IN_FLIGHT, Multiplier, Pipeline, Problem, SUMS_IN_FLIGHT,
    Schedule, Tiling,
};
use crate::compare::{greater, lesser, max, min};
use crate::estimate::{Bound, Constants, Estimate, Partition};
use crate::hardware::{Device, Hardware, reserved_shared_bytes};

/// Within the model's error, the kernel with the better evidence wins: one that does not split K, is
/// made for the GPU's architecture, and has a second block on its SM to cover its waits.
const SPLIT_PENALTY: f64 = 0.03;
const ARCH_PENALTY: f64 = 0.1;
const ALONE_PENALTY: f64 = 0.005;

/// The blocks that one SM holds at once.
const fn resident_blocks(schedule: &Schedule, gpu: &Hardware) -> u32 {
    let shared = schedule.shared_bytes + reserved_shared_bytes(gpu.capability);
    let mut blocks = schedule.blocks_per_sm;
    while blocks > 1
        && (blocks * shared > gpu.shared_bytes_per_sm
            || blocks * schedule.threads > gpu.threads_per_sm)
    {
        blocks -= 1;
    }
    blocks
}

/// The blocks, or clusters, that the GPU holds at once.
pub(crate) const fn wave(schedule: &Schedule, gpu: &Hardware) -> u64 {
    clusters(schedule, gpu.sms as u64 * resident_blocks(schedule, gpu) as u64)
}

const fn clusters(schedule: &Schedule, blocks: u64) -> u64 {
    match schedule.cluster_size() {
        1 => max(blocks, 1),
        size => max(blocks / size as u64, 1),
    }
}

/// How much work the busiest parts of the GPU get.
pub(crate) struct PeakLoad {
    /// The tiles or shares of one SM, and their K steps.
    pub(crate) tiles: f64,
    pub(crate) steps: f64,
    /// The same for one of that SM's resident blocks.
    pub(crate) rounds: f64,
    pub(crate) block_steps: f64,
    /// The blocks that share that SM.
    pub(crate) resident: u32,
    pub(crate) dram_ns: f64,
    /// In each step, for rows outside the matrices.
    pub(crate) filling_cycles: f64,
}

/// One kernel on one product, with what does not depend on the partition.
pub(crate) struct Model<'a> {
    pub(crate) config: &'a GemmConfig,
    pub(crate) problem: &'a Problem<'a>,
    pub(crate) tiling: Tiling<'a>,
    /// The SMs, or the sets of them that hold a cluster.
    pub(crate) sm_groups: u64,
    pub(crate) resident: u32,
    step: StepCycles,
    /// The cycles of writing a tile of D.
    store: f64,
}

impl<'a> Model<'a> {
    /// Nothing, if there are more tiles than a grid has blocks.
    #[inline(always)]
    pub(crate) const fn new(config: &'a GemmConfig, problem: &'a Problem<'a>) -> Option<Self> {
        let schedule = &config.schedule;
        let sms = problem.gpu.sms as u64;
        let resident = resident_blocks(schedule, &problem.gpu);
        let Some(tiling) =
            Tiling::new(schedule, problem, clusters(schedule, sms * resident as u64))
        else {
            return None;
        };
        let step = StepCycles::new(config, problem);
        let sm_groups = clusters(schedule, sms);
        let store = step.rows * step.columns * problem.output_bytes * problem.l2_cycles_per_byte;
        Some(Self { config, problem, tiling, sm_groups, resident, step, store })
    }

    pub(crate) const fn estimate(&self, partition: Partition) -> Estimate {
        let cluster_size = self.config.schedule.cluster_size() as u64;
        let blocks = partition.workers as u64 * cluster_size;
        if blocks == 0 {
            return Estimate::NOTHING;
        }
        let [tiles, steps] = busiest(&partition, self.sm_groups);
        let [rounds, block_steps] = busiest(&partition, self.tiling.wave);
        let running = min(partition.workers as u64, self.tiling.wave);
        let dram_bytes = self.problem.dram_bytes(self.reads(&partition, running));
        let (bound, nanoseconds) = self.time(&PeakLoad {
            tiles,
            steps,
            rounds,
            block_steps,
            resident: lesser(tiles, self.resident as f64) as u32,
            dram_ns: self.dram_ns(dram_bytes, block_steps),
            filling_cycles: filling_cycles(self.config, self.problem, &self.tiling),
        });
        Estimate {
            nanoseconds: nanoseconds + self.sharing_ns(&partition),
            roofline_nanoseconds: self.problem.roofline_ns,
            bound,
            blocks,
            workspace_bytes: partition.workspace_bytes(self.config),
            starts_early: self.starts_early(),
            penalty: self.penalty(&partition),
            partition,
        }
    }

    /// Each penalty ranks a kernel as if it were a little slower.
    const fn penalty(&self, partition: &Partition) -> f64 {
        let is_split = partition.shared_tiles > 0;
        let is_for_an_older_arch = !self.config.arch.is_at_least(self.problem.arch);
        let is_alone = self.resident == 1;
        1.0 + SPLIT_PENALTY * is_split as u8 as f64
            + ARCH_PENALTY * is_for_an_older_arch as u8 as f64
            + ALONE_PENALTY * is_alone as u8 as f64
    }

    const fn starts_early(&self) -> bool {
        self.problem.dependent_launch && self.config.arch.can_start_early()
    }

    /// The largest term, and the time without any sharing of tiles. It grows with each part of the load.
    #[inline(always)]
    pub(crate) const fn time(&self, load: &PeakLoad) -> (Bound, f64) {
        let Problem { constants, cycle_ns, .. } = *self.problem;
        let schedule = &self.config.schedule;
        let step = &self.step;
        // Each of an SM's four quadrants needs a warp of its own.
        let warps = load.resident * schedule.threads / 32;
        let multiply = if warps < 4 { step.multiply * 4.0 / warps as f64 } else { step.multiply };
        let unit = if self.config.uses_tensor_cores() { Bound::TensorCores } else { Bound::Fma };
        let multiply = multiply * load.steps * cycle_ns;
        let shared = step.shared * load.steps * cycle_ns;
        let l2 =
            ((step.l2 + load.filling_cycles) * load.steps + self.store * load.tiles) * cycle_ns;
        let dram = load.dram_ns;
        let latency = step.latency * load.block_steps * cycle_ns;
        let largest = greater(greater(greater(multiply, shared), greater(l2, dram)), latency);
        let total = (multiply + shared) + (l2 + dram) + latency;
        let bound = match largest {
            _ if largest == multiply => unit,
            _ if largest == shared => Bound::SharedMemory,
            _ if largest == l2 => Bound::L2,
            _ if largest == dram => Bound::Dram,
            _ => Bound::Latency,
        };

        // While one block starts or stores, the others on its SM keep the units busy.
        let exposed_rounds = 1.0 + (load.rounds - 1.0) / load.resident as f64;
        let ends = self.end_cycles(exposed_rounds);
        let launch = constants.start_ns(self.starts_early());
        let running = ends * cycle_ns + largest + (total - largest) * constants.exposed_share;
        (bound, launch + self.throttled(running))
    }

    /// What the power limit makes of a time at the highest clock. Only `wgmma` at its full rate reaches it.
    #[inline(always)]
    const fn throttled(&self, running_ns: f64) -> f64 {
        let Problem { constants, arithmetic_ns, throttled_ns, tensor_share, .. } = *self.problem;
        let reaches_limit = match self.config.schedule.form.facts().multiplier {
            Multiplier::Warp => false,
            Multiplier::Warpgroup => tensor_share >= 1.0,
        };
        if !reaches_limit {
            return running_ns;
        }
        let waits = greater(running_ns - arithmetic_ns, 0.0) * constants.throttled_wait_share;
        greater(running_ns, throttled_ns + waits)
    }

    /// How many times A and B cross the memory bus, given how many tiles are in work at once.
    const fn reads(&self, partition: &Partition, running: u64) -> [f64; 2] {
        // An operand is read again for each patch, unless it can stay in L2 beside the other.
        let [a, b] = self.problem.input_bytes;
        let kept = self.problem.gpu.l2_bytes as f64 / 2.0;
        if a <= kept && (b <= kept || partition.down == 1) {
            return [1.0; 2];
        }
        // The running blocks cover a patch of tiles, and share its rows of A and columns of B.
        let (down, across) = (partition.down as u64, partition.across as u64);
        let band = self.config.order.band_rows(partition.down) as u64;
        let patch_across = min(running.div_ceil(band), across);
        let patch_down = min(running.div_ceil(patch_across), down);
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
        let Problem { constants, cycle_ns, sustained_bytes_per_ns, .. } = *self.problem;
        let busy_ns = bytes / sustained_bytes_per_ns;
        let waits = block_steps / max(self.config.schedule.stages as u64 - 1, 1) as u32 as f64;
        let idle = waits * constants.memory_latency_cycles * cycle_ns;
        let loaded = greater(waits * constants.loaded_latency_ns, idle);
        let queueing = (loaded - idle) * lesser(1.0, busy_ns / greater(loaded, 1.0));
        let first = match self.config.schedule.form.facts().pipeline {
            Pipeline::Skinny => constants.memory_latency_cycles * cycle_ns,
            // These count the wait for their first byte among their ends.
            Pipeline::Multistage | Pipeline::Sm90 => 0.0,
        };
        greater(first + busy_ns, idle + queueing)
    }

    /// The cycles outside K steps that nothing hides, for a block that has `rounds` tiles in a row.
    const fn end_cycles(&self, rounds: f64) -> f64 {
        let schedule = &self.config.schedule;
        let constants = self.problem.constants;
        let folded = if self.config.shape.is_some() { 0.5 } else { 1.0 };
        // A kernel that could split has a loop around its main loop.
        let indexing = constants.indexing_cycles * folded * if schedule.splits { 1.5 } else { 1.0 };
        let start = constants.memory_latency_cycles + indexing;
        let store = self.store;
        let setup = constants.persistent_setup_cycles * schedule.cluster_size() as f64;
        let facts = schedule.form.facts();
        match facts.pipeline {
            // Its first wait is its first step.
            Pipeline::Skinny => rounds * (indexing + constants.l2_latency_cycles + store),
            Pipeline::Multistage => rounds * (start + store),
            // One warpgroup stores while the other multiplies.
            Pipeline::Sm90 if facts.takes_turns => setup + start + 2.0 * store,
            // The producer runs ahead, and TMA stores half of a tile behind the next one's back.
            Pipeline::Sm90 => {
                setup + start + (rounds + 1.0) * (store / 2.0 + constants.step_overhead_cycles)
            }
        }
    }

    /// What it costs that a partition's tiles are summed in pieces.
    #[inline(always)]
    pub(crate) const fn sharing_ns(&self, partition: &Partition) -> f64 {
        match partition.shared_tiles {
            0 => 0.0,
            1 => self.reduction_ns(1.0, partition.sharers as f64),
            _ if partition.divides_tiles() => self.reduction_ns(1.0, partition.pieces() as f64),
            _ => self.reduction_ns(2.0, partition.pieces() as f64),
        }
    }

    /// The time for a block to leave `written` pieces' sums in the workspace, and to add up the
    /// `pieces` of a tile.
    #[inline(always)]
    pub(crate) const fn reduction_ns(&self, written: f64, pieces: f64) -> f64 {
        let schedule = &self.config.schedule;
        let constants = self.problem.constants;
        // Warps that have no part of D have no sums to pass on.
        let rows = greater(self.step.rows, (schedule.tile.m / schedule.warps[0]) as f64);
        let row_bytes = (schedule.tile.n * self.config.signature.sum_bytes()) as f64;
        let piece = rows * row_bytes * self.problem.l2_cycles_per_byte;
        let sums = (schedule.tile.m * schedule.tile.n) as f64 / (32 * schedule.tile_warps()) as f64;
        let sums = match schedule.form.facts().pipeline {
            // Four warps finish the tile that each has summed a part of.
            Pipeline::Skinny => sums / 4.0,
            Pipeline::Multistage | Pipeline::Sm90 => sums,
        };
        let reloads_per_piece =
            greater(sums / SUMS_IN_FLIGHT as f64, 1.0 / MOST_PIECES_IN_FLIGHT as f64);
        let reloads = pieces * lesser(reloads_per_piece, 1.0);
        let cycles = (written + pieces) * piece + reloads * constants.l2_latency_cycles;
        written * constants.split_ns + cycles * self.problem.cycle_ns
    }
}

/// The tiles or shares, and the K steps, of the busiest of `sm_groups` that take the work in turn.
const fn busiest(partition: &Partition, sm_groups: u64) -> [f64; 2] {
    let (whole, shares) =
        (each(partition.whole_tiles, sm_groups), each(partition.sharers, sm_groups));
    [whole + shares, whole * partition.steps as f64 + shares * partition.share as f64]
}

/// The most that one of `sm_groups` gets of `count`.
pub(crate) const fn each(count: u32, sm_groups: u64) -> f64 {
    (if count as u64 <= sm_groups { (count > 0) as u32 } else { count.div_ceil(sm_groups as u32) })
        as f64
}

/// What the model, with these constants, makes of a launch that was timed.
pub const fn estimate_launch(
    constants: &Constants,
    (config, partition): (&GemmConfig, Partition),
    device: &Device,
    gemm: &Gemm,
) -> Option<Estimate> {
    match Model::new(config, &Problem::new(constants, device, gemm)) {
        Some(model) if model.tiling.is_covered_by(&partition) => Some(model.estimate(partition)),
        _ => None,
    }
}
