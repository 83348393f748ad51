//! What one block's K step costs each unit of an SM, in cycles.
//!
//! A *line* is a step's part of one row of A or one column of B. Pairs are for A and for the Bs.

use crate::compare::{greater, min};
use crate::estimate::Constants;
use crate::gemm::{
    BEST_ALIGNMENT, GemmConfig, Loader, Multiplier, Pipeline, Problem, Schedule, Tiling,
    WGMMA_RATE, tensor_rate,
};
use crate::hardware::Arch;
use crate::types::DType;

#[derive(Clone, Copy)]
pub(crate) struct StepCycles {
    /// The rows of A that the block loads: those of its tile that lie inside D.
    pub(crate) rows: f64,
    /// The same for the columns of one B.
    pub(crate) columns: f64,
    /// On the units that multiply, if all of them are in use.
    pub(crate) multiply: f64,
    /// On shared memory, which L1 is part of.
    pub(crate) shared: f64,
    pub(crate) l2: f64,
    /// From one step to the next, if the block had the SM and the memory to itself.
    pub(crate) latency: f64,
}

impl StepCycles {
    #[inline(always)]
    pub(crate) const fn new(config: &GemmConfig, problem: &Problem<'_>) -> Self {
        let Schedule { form, tile, warps: [down, across], cluster, .. } = config.schedule;
        let facts = form.facts();
        let products = problem.signature.products();
        let rows = min(tile.m as u64, problem.m) as u32 as f64;
        let columns = min(tile.n as u64, problem.n) as u32 as f64;
        let weights = columns * products as f64;

        let (m, n) = (tile.m, products * tile.n);
        let shared_lines = match facts.pipeline {
            Pipeline::Skinny => [2.0 * rows, 2.0 * weights],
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
        // A cluster's blocks each load a part of what they share.
        let l2_lines = match cluster {
            [1, 1] => [rows, weights],
            [down, across] => [rows / across as f64, weights / down as f64],
        };
        let multiplied_rows = match facts.multiplier {
            Multiplier::Warpgroup if !facts.swaps_factors => m.next_multiple_of(64),
            Multiplier::Warpgroup | Multiplier::Warp => m,
        };
        Self {
            rows,
            columns,
            multiply: (multiplied_rows * n * tile.k) as f64 / rate(config, problem)
                + narrow_copies(config, problem),
            shared: bytes_of(shared_lines, config) * problem.shared_cycles_per_byte,
            l2: bytes_of(l2_lines, config) * problem.l2_cycles_per_byte,
            latency: latency(config, problem),
        }
    }
}

#[inline(always)]
const fn bytes_of([a_lines, b_lines]: [f64; 2], config: &GemmConfig) -> f64 {
    let [a_bytes, b_bytes] = config.signature.line_bytes(config.schedule.tile.k);
    a_lines * a_bytes + b_lines * b_bytes
}

/// What TMA spends in a step on filling rows with zeros, on average over the busiest block's tiles.
pub(crate) const fn filling_cycles(
    config: &GemmConfig,
    problem: &Problem<'_>,
    tiling: &Tiling<'_>,
) -> f64 {
    let lines = match config.schedule.form.facts().loader {
        Loader::Threads | Loader::Direct => return 0.0,
        Loader::Tma => outside_lines(config, problem, tiling),
    };
    bytes_of(lines, config) * (problem.constants.outside_row_cycles / 128.0)
}

const fn outside_lines(
    config: &GemmConfig,
    problem: &Problem<'_>,
    tiling: &Tiling<'_>,
) -> [f64; 2] {
    /// In the last block of the last cluster, which may have no line at all.
    const fn past(extent: u64, side: u32, blocks: u32) -> u32 {
        let last = (extent as u32).saturating_sub(1) % (side * blocks) + 1;
        side - last.saturating_sub(side * (blocks - 1))
    }
    let Schedule { tile, cluster: [down, across], .. } = config.schedule;
    let layout = config.signature.layout;
    let products = problem.signature.products();
    let of_a = if layout.transposes_a() || config.trims_a() {
        0
    } else {
        past(problem.m, tile.m, down) / across
    };
    let of_b =
        if layout.transposes_b() { products * past(problem.n, tile.n, across) / down } else { 0 };
    if tiling.tiles <= tiling.wave {
        return [of_a as f64, of_b as f64];
    }
    [of_a as f64 / tiling.down as u32 as f64, of_b as f64 / tiling.across as u32 as f64]
}

/// The cycles of issuing a step's copies, for operands that are aligned to less than 16 bytes.
const fn narrow_copies(config: &GemmConfig, problem: &Problem<'_>) -> f64 {
    /// A copy of 4 bytes for each lane, on each of four schedulers.
    const BYTES_PER_ISSUE: f64 = 4.0 * 32.0 * 4.0;
    let Schedule { form, tile, .. } = config.schedule;
    let [a, b] = problem.alignments;
    let a_lines = if a < BEST_ALIGNMENT { tile.m } else { 0 };
    let b_lines = if b < BEST_ALIGNMENT { problem.signature.products() * tile.n } else { 0 };
    match form.facts().loader {
        Loader::Direct | Loader::Tma => 0.0,
        Loader::Threads => {
            bytes_of([a_lines as f64, b_lines as f64], config)
                * (problem.constants.narrow_copy_instructions / BYTES_PER_ISSUE)
        }
    }
}

/// The multiply-adds that one SM sustains in one cycle.
const fn rate(config: &GemmConfig, problem: &Problem<'_>) -> f64 {
    match config.schedule.form.facts().multiplier {
        Multiplier::Warpgroup => wgmma_rate(config, problem),
        Multiplier::Warp if config.uses_tensor_cores() => mma_rate(config, problem),
        Multiplier::Warp => fma_rate(config, problem),
    }
}

const fn wgmma_rate(config: &GemmConfig, problem: &Problem<'_>) -> f64 {
    // While one warpgroup promotes its sums, only another can keep the tensor cores busy.
    let busy = match (config.signature.promotes(), config.schedule.tile_warps() > 4) {
        (false, _) => 1.0,
        (true, true) => 1.0 / 1.1,
        (true, false) => 1.0 / 1.6,
    };
    tensor_rate(WGMMA_RATE, config.signature.dtype) * busy * problem.tensor_share
}

const fn mma_rate(config: &GemmConfig, problem: &Problem<'_>) -> f64 {
    let own = problem.arch;
    let dtype = config.signature.dtype;
    let (peak, newest) = if matches!(dtype, DType::F64) {
        (own.rates().f64 as f64, Arch::Sm90)
    } else {
        let dtype = if dtype.is_fp8() && own.emulates_fp8_mma() { DType::F16 } else { dtype };
        (tensor_rate(own.rates().mma, dtype), Arch::Sm80)
    };
    let peak = peak * problem.constants.multiply_efficiency * problem.tensor_share;
    // An older kernel's instructions are half as large as those that reach the peak.
    if own.is_at_least(newest) && !config.arch.is_at_least(newest) { peak / 2.0 } else { peak }
}

const fn fma_rate(config: &GemmConfig, problem: &Problem<'_>) -> f64 {
    let rates = problem.arch.rates();
    let peak =
        match (matches!(config.signature.dtype, DType::F64), problem.arch.has_f64_tensor_cores()) {
            (true, true) => rates.f64 / 2,
            (true, false) => rates.f64,
            (false, _) => rates.f32,
        };
    // Each load from shared memory takes the turn of an FMA, and brings a lane four values.
    let [rows, columns] = config.schedule.warp_tile();
    let fmas = (rows * columns / 32) as f64;
    let loads = (rows / 8 + columns / 4) as f64 / 4.0;
    peak as f64 * problem.constants.multiply_efficiency * fmas / (fmas + 2.0 * loads)
}

#[inline(always)]
const fn latency(config: &GemmConfig, problem: &Problem<'_>) -> f64 {
    let Schedule { form, tile, stages, .. } = config.schedule;
    let Constants { memory_latency_cycles: memory, step_overhead_cycles: overhead, .. } =
        *problem.constants;
    let loader = form.facts().loader;
    let pipelined = match loader {
        Loader::Direct => memory + overhead,
        Loader::Threads | Loader::Tma => {
            // Each multiply takes 32 bytes of a line of A.
            let multiplies = config.signature.line_bytes(tile.k)[0] / 32.0;
            greater(
                memory / (stages - 1) as f64,
                multiplies * problem.constants.mma_latency_cycles + overhead,
            )
        }
    };
    let [a, b] = problem.alignments;
    let waits = gathers(config, problem, a, tile.m)
        + gathers(config, problem, b, problem.signature.products() * tile.n);
    let wait = match loader {
        Loader::Threads | Loader::Direct => memory,
        // What the producer gathers, it has prefetched into L2.
        Loader::Tma => 1.5 * problem.constants.l2_latency_cycles,
    };
    pipelined + waits * wait
}

/// The waits on memory for an operand that has to go through registers.
const fn gathers(config: &GemmConfig, problem: &Problem<'_>, alignment: u64, lines: u32) -> f64 {
    if alignment == BEST_ALIGNMENT {
        return 0.0;
    }
    let Schedule { form, tile, threads, .. } = config.schedule;
    let loaders = match form.facts().loader {
        Loader::Threads if alignment >= 4 && config.arch.is_at_least(Arch::Sm80) => return 0.0,
        Loader::Threads | Loader::Direct => threads,
        Loader::Tma => 128,
    };
    ((lines * tile.k) as f64 / loaders as f64 / problem.constants.elements_per_gather).max(1.0)
}
