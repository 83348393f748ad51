//! What one block's K step costs each unit of an SM.
//!
//! A *line* is a step's part of one row of A or one column of B. Pairs are for A and for the Bs.

use crate::compare::{greater, lesser};
use crate::estimate::Constants;
use crate::gemm::{
    GemmConfig, Loader, Multiplier, Pipeline, Problem, Schedule, WGMMA_RATE, mma_peak_arch,
    tensor_rate,
};
use crate::types::WeightCode;

/// A step on one product and GPU.
#[derive(Clone, Copy)]
pub(super) struct StepCycles {
    /// The rows of A that the block loads: those of its tile that lie inside D.
    pub(super) rows: f64,
    /// The same for the columns of one B.
    pub(super) columns: f64,
    /// On the units that multiply, if all of them are in use.
    pub(super) multiply: f64,
    /// On shared memory, which L1 is part of.
    pub(super) shared: f64,
    pub(super) l2: f64,
    /// From one step to the next, if the block had the SM and the memory to itself.
    pub(super) latency: f64,
}

/// A step on any product and GPU.
#[derive(Clone, Copy)]
pub(super) struct StepWork {
    /// The rows and columns of the tile.
    sides: [f64; 2],
    line_bytes: [f64; 2],
    pub(super) unit: Unit,
    multiplies: f64,
    /// In cycles, as is `latency`.
    widening: f64,
    latency: f64,
    shared: Traffic,
    l2: Traffic,
}

impl StepWork {
    pub(super) const fn new(config: &GemmConfig, constants: &Constants) -> Self {
        let Schedule { form, tile, cluster: [down, across], .. } = config.schedule;
        let (facts, products) = (form.facts(), config.signature.products());
        let line_bytes @ [a_bytes, b_bytes] = config.signature.line_bytes(tile.k);
        let multiplied_rows = match facts.multiplier {
            Multiplier::Warpgroup if !facts.swaps_factors => tile.m.next_multiple_of(64),
            Multiplier::Warpgroup | Multiplier::Warp => tile.m,
        };
        Self {
            sides: [tile.m as f64, tile.n as f64],
            line_bytes,
            unit: Unit::of(config),
            multiplies: (multiplied_rows * products * tile.n * tile.k) as f64,
            widening: widening(config, constants),
            latency: latency(config, a_bytes, constants),
            shared: shared_traffic(config, line_bytes),
            // A cluster's blocks each load a part of what they share.
            l2: Traffic {
                fixed: 0.0,
                per_row: a_bytes / across as f64,
                per_column: products as f64 * b_bytes / down as f64,
            },
        }
    }

    /// With aligned operands.
    #[inline(always)]
    pub(super) const fn cycles(&self, problem: &Problem<'_>) -> StepCycles {
        let rows = lesser(self.sides[0], problem.sides[0]);
        let columns = lesser(self.sides[1], problem.sides[1]);
        StepCycles {
            rows,
            columns,
            multiply: greater(self.multiplies / self.unit.rate(problem), self.widening),
            shared: self.shared.bytes(rows, columns) * problem.shared_cycles_per_byte,
            l2: self.l2.bytes(rows, columns) * problem.l2_cycles_per_byte,
            latency: self.latency,
        }
    }

    pub(super) const fn bytes_of(&self, [a_lines, b_lines]: [f64; 2]) -> f64 {
        a_lines * self.line_bytes[0] + b_lines * self.line_bytes[1]
    }
}

/// The bytes that a step moves. Rows and columns count only if they lie inside D.
#[derive(Clone, Copy)]
struct Traffic {
    fixed: f64,
    per_row: f64,
    per_column: f64,
}

impl Traffic {
    #[inline(always)]
    const fn bytes(&self, rows: f64, columns: f64) -> f64 {
        self.fixed + rows * self.per_row + columns * self.per_column
    }
}

const fn shared_traffic(config: &GemmConfig, [a_bytes, b_bytes]: [f64; 2]) -> Traffic {
    let Schedule { form, tile, warps: [down, across], .. } = config.schedule;
    let (facts, products) = (form.facts(), config.signature.products());
    let (m, n) = (tile.m, products * tile.n);
    let [a_lines, b_lines] = match facts.pipeline {
        Pipeline::Skinny => {
            let per_column = 2.0 * products as f64 * b_bytes;
            return Traffic { fixed: 0.0, per_row: 2.0 * a_bytes, per_column };
        }
        // A line is written once, and read by each warp that multiplies it.
        Pipeline::Multistage if config.uses_tensor_cores() => {
            [(m * (across + 1)) as f64, (n * (down + 1)) as f64]
        }
        // For FMAs, a value of A goes to four lanes and one of B to eight, and a read serves only two.
        Pipeline::Multistage => [(m * (2 * across + 1)) as f64, (n * (4 * down + 1)) as f64],
        // Each `wgmma` reads 64 lines of one factor and all of the other. TMA's writes mostly fit
        // between reads.
        Pipeline::Sm90 => {
            let [a, b] = if facts.swaps_factors {
                [n / 64 * m, n / 64 * 64]
            } else {
                [m.div_ceil(64) * 64, m.div_ceil(64) * n]
            };
            [a as f64 + m as f64 / 2.0, b as f64 + n as f64 / 2.0]
        }
    };
    Traffic { fixed: a_lines * a_bytes + b_lines * b_bytes, per_row: 0.0, per_column: 0.0 }
}

/// The cycles of issuing what widens a step's quantised weights, which each row of warps does again.
const fn widening(config: &GemmConfig, constants: &Constants) -> f64 {
    /// A warp's lanes, on each of four schedulers.
    const LANES_PER_CYCLE: f64 = 128.0;
    let Some(weights) = config.signature.weights else { return 0.0 };
    let Schedule { tile, warps: [down, _], .. } = config.schedule;
    let effort = if matches!(weights.encoding().code, WeightCode::Unsigned(4)) { 1.0 } else { 1.5 };
    let widened = (down * config.signature.products() * tile.n * tile.k) as f64;
    widened * effort * constants.widening_instructions / LANES_PER_CYCLE
}

/// With aligned operands.
const fn latency(config: &GemmConfig, a_line_bytes: f64, constants: &Constants) -> f64 {
    let Constants { memory_latency_cycles: memory, step_overhead_cycles: overhead, .. } =
        *constants;
    match config.schedule.form.facts().loader {
        Loader::Direct => memory + overhead,
        Loader::Threads | Loader::Tma => {
            // Each multiply takes 32 bytes of a line of A.
            let multiplies = a_line_bytes / 32.0;
            greater(
                memory / (config.schedule.stages - 1) as f64,
                multiplies * constants.mma_latency_cycles + overhead,
            )
        }
    }
}

/// What a kernel multiplies with.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    /// At this rate, on a GPU that has all of Hopper's.
    Wgmma {
        rate: f64,
    },
    Mma,
    /// With instructions half as large as those of later architectures.
    SmallMma,
    /// Of so many turns of a lane, so many are FMAs.
    Fma {
        turns: f64,
        fmas: f64,
    },
}

impl Unit {
    const fn of(config: &GemmConfig) -> Self {
        let GemmConfig { arch, signature, schedule, .. } = config;
        match schedule.form.facts().multiplier {
            Multiplier::Warpgroup => {
                // While one warpgroup promotes its sums, only another can keep the tensor cores busy.
                let busy = match (signature.promotes(), schedule.tile_warps() > 4) {
                    (false, _) => 1.0,
                    (true, true) => 1.0 / 1.1,
                    (true, false) => 1.0 / 1.6,
                };
                Self::Wgmma { rate: tensor_rate(WGMMA_RATE, signature.dtype) * busy }
            }
            Multiplier::Warp if !config.uses_tensor_cores() => {
                // Each load from shared memory takes the turn of an FMA, and brings a lane four values.
                let [rows, columns] = schedule.warp_tile();
                let fmas = (rows * columns / 32) as f64;
                let loads = (rows / 8 + columns / 4) as f64 / 4.0;
                Self::Fma { turns: fmas + 2.0 * loads, fmas }
            }
            Multiplier::Warp if arch.is_at_least(mma_peak_arch(signature.dtype)) => Self::Mma,
            Multiplier::Warp => Self::SmallMma,
        }
    }

    /// The multiply-adds that one SM sustains in one cycle.
    #[inline(always)]
    const fn rate(&self, problem: &Problem<'_>) -> f64 {
        match *self {
            Self::Wgmma { rate } => rate * problem.tensor_share,
            Self::Mma => problem.rates.mma,
            Self::SmallMma => problem.rates.small_mma,
            Self::Fma { turns, fmas } => problem.rates.fma * fmas / turns,
        }
    }
}
