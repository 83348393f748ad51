//! From the load on the GPU's busiest parts to a time. Estimates and their lower bounds both use it.

use super::profile::{Piece, Profile};
use super::ragged;
use super::step::{StepCycles, Unit};
use crate::compare::greater;
use crate::estimate::Bound;
use crate::gemm::{BEST_ALIGNMENT, Multiplier, Pipeline, Problem};

/// Within the model's error, the kernel with the better evidence wins: one that does not split K, is
/// made for the GPU's architecture, and has a second block on its SM to cover its waits.
const SPLIT_PENALTY: f64 = 0.03;
const ARCH_PENALTY: f64 = 0.1;
const ALONE_PENALTY: f64 = 0.005;

/// How much work the busiest parts of the GPU get.
pub(super) struct PeakLoad {
    /// The tiles or shares of one SM, and their K steps.
    pub(super) tiles: f64,
    pub(super) steps: f64,
    /// The same for one of that SM's resident blocks.
    pub(super) rounds: f64,
    pub(super) block_steps: f64,
    /// The blocks that share that SM.
    pub(super) resident: u32,
    pub(super) dram_ns: f64,
    /// In each step, for rows outside the matrices.
    pub(super) filling_cycles: f64,
}

/// One kernel on one product, with what does not depend on how many tiles there are.
pub(super) struct Formula<'a> {
    pub(super) profile: &'a Profile,
    pub(super) problem: &'a Problem<'a>,
    pub(super) step: StepCycles,
    /// The cycles of writing a tile of D.
    pub(super) store: f64,
}

impl<'a> Formula<'a> {
    pub(super) const fn new(profile: &'a Profile, problem: &'a Problem<'a>) -> Self {
        let mut formula = Self::aligned(profile, problem);
        if !matches!(problem.alignments, [BEST_ALIGNMENT, BEST_ALIGNMENT]) {
            let [copying, gathering] = ragged::unaligned_cycles(profile, problem);
            formula.step.multiply += copying;
            formula.step.latency += gathering;
        }
        formula
    }

    /// As if all rows of A and B were aligned.
    #[inline(always)]
    pub(super) const fn aligned(profile: &'a Profile, problem: &'a Problem<'a>) -> Self {
        let step = profile.step.cycles(problem);
        let store = step.rows * step.columns * problem.output_bytes * problem.l2_cycles_per_byte;
        Self { profile, problem, step, store }
    }

    /// Each penalty ranks a kernel as if it were a little slower.
    #[inline(always)]
    pub(super) const fn penalty(&self, is_split: bool, resident: u32) -> f64 {
        // The GPU's own is never sm90a, the one arch that is no newer than that before it.
        let is_for_an_older_arch = (self.profile.config.arch as u8) < self.problem.arch as u8;
        1.0 + SPLIT_PENALTY * is_split as u8 as f64
            + ARCH_PENALTY * is_for_an_older_arch as u8 as f64
            + ALONE_PENALTY * (resident == 1) as u8 as f64
    }

    #[inline(always)]
    pub(super) const fn starts_early(&self) -> bool {
        self.problem.dependent_launch && self.profile.config.arch.can_start_early()
    }

    /// The largest term, and the time without any sharing of tiles. It grows with each part of the load.
    #[inline(always)]
    pub(super) const fn time(&self, load: &PeakLoad) -> (Bound, f64) {
        let cycle_ns = self.problem.cycle_ns;
        let schedule = &self.profile.config.schedule;
        let step = &self.step;
        // Each of an SM's four quadrants needs a warp of its own.
        let warps = load.resident * schedule.threads / 32;
        let multiply = if warps < 4 { step.multiply * 4.0 / warps as f64 } else { step.multiply };
        let unit = match self.profile.step.unit {
            Unit::Wgmma { .. } | Unit::Mma | Unit::SmallMma => Bound::TensorCores,
            Unit::Fma { .. } => Bound::Fma,
        };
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
        (bound, self.combine(self.end_cycles(exposed_rounds), largest, total))
    }

    /// The time of a launch, from the largest of its terms and from their total.
    #[inline(always)]
    pub(super) const fn combine(&self, end_cycles: f64, largest_ns: f64, total_ns: f64) -> f64 {
        let Problem { constants, cycle_ns, .. } = *self.problem;
        let running =
            end_cycles * cycle_ns + largest_ns + (total_ns - largest_ns) * constants.exposed_share;
        constants.start_ns(self.starts_early()) + self.throttled(running)
    }

    /// What the power limit makes of a time at the highest clock. Only `wgmma` at its full rate reaches it.
    #[inline(always)]
    const fn throttled(&self, running_ns: f64) -> f64 {
        let Problem { constants, arithmetic_ns, throttled_ns, tensor_share, .. } = *self.problem;
        let reaches_limit = match self.profile.facts.multiplier {
            Multiplier::Warp => false,
            Multiplier::Warpgroup => tensor_share >= 1.0,
        };
        if !reaches_limit {
            return running_ns;
        }
        let waits = greater(running_ns - arithmetic_ns, 0.0) * constants.throttled_wait_share;
        greater(running_ns, throttled_ns + waits)
    }

    /// The cycles outside K steps that nothing hides, for a block that has `rounds` tiles in a row.
    #[inline(always)]
    const fn end_cycles(&self, rounds: f64) -> f64 {
        let Profile { facts, start_cycles: start, .. } = *self.profile;
        let store = self.store;
        match facts.pipeline {
            Pipeline::Skinny | Pipeline::Multistage => rounds * (start + store),
            // One warpgroup stores while the other multiplies.
            Pipeline::Sm90 if facts.takes_turns => start + 2.0 * store,
            // The producer runs ahead, and TMA stores half of a tile behind the next one's back.
            Pipeline::Sm90 => {
                start + (rounds + 1.0) * (store / 2.0 + self.problem.constants.step_overhead_cycles)
            }
        }
    }

    /// A shared tile has at least two pieces.
    #[inline(always)]
    pub(super) const fn least_reduction_ns(&self) -> f64 {
        self.reduction_ns(1.0, 2.0)
    }

    /// The time for a block to leave `written` pieces' sums in the workspace, and to add up the
    /// `pieces` of a tile.
    #[inline(always)]
    pub(super) const fn reduction_ns(&self, written: f64, pieces: f64) -> f64 {
        let Problem { constants, cycle_ns, l2_cycles_per_byte, .. } = *self.problem;
        let Piece { least_rows, row_bytes, reloads } = self.profile.piece;
        let piece = greater(self.step.rows, least_rows) * row_bytes * l2_cycles_per_byte;
        let cycles = (written + pieces) * piece + pieces * reloads * constants.l2_latency_cycles;
        written * constants.split_ns + cycles * cycle_ns
    }
}
