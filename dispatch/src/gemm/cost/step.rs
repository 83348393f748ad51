//! What one block's K step costs each unit of an SM, in cycles.

use crate::compare::{greater, min};
use crate::gemm::config::{Form, GemmConfig, Schedule};
use crate::gemm::partition::Work;
use crate::gemm::problem::{BEST_ALIGNMENT, Problem, WGMMA_RATE};
use crate::hardware::Arch;
use crate::types::DType;

#[derive(Clone, Copy)]
pub(crate) struct Step {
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

impl Step {
    #[inline(always)]
    pub(crate) const fn new(config: &GemmConfig, problem: &Problem<'_>) -> Self {
        let Schedule { form, tile, warps: [down, across], cluster, .. } = config.schedule;
        let products = problem.signature.products();
        let rows = min(tile.m as u64, problem.m) as u32 as f64;
        let columns = min(tile.n as u64, problem.n) as u32 as f64;
        let weights = columns * products as f64;
        let line_bytes = (tile.k * problem.signature.dtype.bytes() as u32) as f64;

        let (m, n) = (tile.m, products * tile.n);
        let shared_lines = match form {
            Form::Skinny => 2.0 * (rows + weights),
            // A line is written once, and read by each warp that multiplies it.
            Form::Multistage if config.uses_tensor_cores() => {
                (m * (across + 1) + n * (down + 1)) as f64
            }
            // For FMAs, a value of A goes to four lanes and one of B to eight, and a read serves only two.
            Form::Multistage => (m * (2 * across + 1) + n * (4 * down + 1)) as f64,
            Form::Swapped => (n / 64 * (64 + m)) as f64 + (m + n) as f64 / 2.0,
            // Each `wgmma` reads 64 rows of A and all the Bs. TMA's writes mostly fit between reads.
            _ => (m.div_ceil(64) * (64 + n)) as f64 + (m + n) as f64 / 2.0,
        };
        // A cluster's blocks each load a part of what they share.
        let l2_lines = match cluster {
            [1, 1] => rows + weights,
            [down, across] => rows / across as f64 + weights / down as f64,
        };
        let multiplied_rows = match form {
            Form::Cooperative | Form::PingPong => m.next_multiple_of(64),
            Form::Multistage | Form::Skinny | Form::Swapped => m,
        };
        Self {
            rows,
            columns,
            multiply: (multiplied_rows * n * tile.k) as f64 / rate(config, problem)
                + narrow_copies(config, problem, line_bytes),
            shared: shared_lines * line_bytes * problem.shared_cycles_per_byte,
            l2: l2_lines * line_bytes * problem.l2_cycles_per_byte,
            latency: latency(config, problem, line_bytes),
        }
    }
}

/// What TMA spends in a step on filling rows with zeros, on average over the busiest block's tiles.
pub(crate) const fn filling_cycles(
    config: &GemmConfig,
    problem: &Problem<'_>,
    work: &Work<'_>,
) -> f64 {
    let line_bytes = config.schedule.tile.k * config.signature.dtype.bytes() as u32;
    outside_rows(config, problem, work)
        * line_bytes as f64
        * (problem.constants.outside_row_cycles / 128.0)
}

/// Those of an A that is not shared are left out.
const fn outside_rows(config: &GemmConfig, problem: &Problem<'_>, work: &Work<'_>) -> f64 {
    /// In the last block of the last cluster, which may have no line at all.
    const fn past(extent: u64, side: u32, blocks: u32) -> u32 {
        let last = (extent as u32).saturating_sub(1) % (side * blocks) + 1;
        side - last.saturating_sub(side * (blocks - 1))
    }
    let Schedule { form, tile, cluster: [down, across], .. } = config.schedule;
    if !form.facts().uses_tma() {
        return 0.0;
    }
    let (layout, products) = (config.signature.layout, problem.signature.products());
    let of_a = if across > 1 && !layout.transposes_a() {
        past(problem.m, tile.m, down) / across
    } else {
        0
    };
    let of_b =
        if layout.transposes_b() { products * past(problem.n, tile.n, across) / down } else { 0 };
    if work.tiles <= work.wave {
        return (of_a + of_b) as f64;
    }
    of_a as f64 / work.down as u32 as f64 + of_b as f64 / work.across as u32 as f64
}

/// The cycles of issuing a step's copies, for operands that are aligned to less than 16 bytes.
const fn narrow_copies(config: &GemmConfig, problem: &Problem<'_>, line_bytes: f64) -> f64 {
    /// A copy of 4 bytes for each lane, on each of four schedulers.
    const BYTES_PER_ISSUE: f64 = 4.0 * 32.0 * 4.0;
    let (Schedule { form, tile, .. }, [a, b]) = (config.schedule, problem.alignments);
    let a_lines = if a < BEST_ALIGNMENT { tile.m } else { 0 };
    let b_lines = if b < BEST_ALIGNMENT { problem.signature.products() * tile.n } else { 0 };
    if !matches!(form, Form::Multistage) {
        return 0.0;
    }
    (a_lines + b_lines) as f64
        * line_bytes
        * (problem.constants.narrow_copy_instructions / BYTES_PER_ISSUE)
}

/// The multiply-adds that one SM sustains in one cycle.
const fn rate(config: &GemmConfig, problem: &Problem<'_>) -> f64 {
    let (own, dtype) = (problem.arch, config.signature.dtype);
    if config.schedule.form.facts().uses_wgmma() {
        // While one warpgroup promotes its sums, only another can keep the tensor cores busy.
        let busy = match (config.signature.promotes(), config.schedule.tile_warps() > 4) {
            (false, _) => 1.0,
            (true, true) => 1.0 / 1.1,
            (true, false) => 1.0 / 1.6,
        };
        let peak = ((2 * WGMMA_RATE) >> dtype.bytes().ilog2()) as f64;
        return peak * busy * problem.tensor_share;
    }
    let efficiency = problem.constants.multiply_efficiency;
    let (rates, is_f64) = (own.rates(), matches!(dtype, DType::F64));
    if !config.uses_tensor_cores() {
        // Each load from shared memory takes the turn of an FMA, and brings a lane four values.
        let [rows, columns] = config.schedule.warp_tile();
        let (fmas, loads) = ((rows * columns / 32) as f64, (rows / 8 + columns / 4) as f64 / 4.0);
        let peak = match (is_f64, own.has_f64_tensor_cores()) {
            (true, true) => rates.f64 / 2,
            (true, false) => rates.f64,
            _ => rates.f32,
        };
        return peak as f64 * efficiency * fmas / (fmas + 2.0 * loads);
    }
    let bytes = if dtype.is_fp8() && own.emulates_fp8_mma() { 2 } else { dtype.bytes() };
    let peak = if is_f64 { rates.f64 } else { (2 * rates.mma) >> bytes.ilog2() } as f64;
    let peak = peak * efficiency * problem.tensor_share;
    // An older kernel's instructions are half as large as those that reach the peak.
    let newest = if is_f64 { Arch::Sm90 } else { Arch::Sm80 };
    if own.is_at_least(newest) && !config.arch.is_at_least(newest) { peak / 2.0 } else { peak }
}

#[inline(always)]
const fn latency(config: &GemmConfig, problem: &Problem<'_>, line_bytes: f64) -> f64 {
    let (Schedule { form, tile, stages, .. }, constants) = (config.schedule, problem.constants);
    let (memory, overhead) = (constants.memory_latency_cycles, constants.step_overhead_cycles);
    let pipelined = match form {
        Form::Skinny => memory + overhead,
        _ => greater(
            memory / (stages - 1) as f64,
            line_bytes / 32.0 * constants.mma_latency_cycles + overhead,
        ),
    };
    let ([a, b], products) = (problem.alignments, problem.signature.products());
    let waits =
        gathers(config, problem, a, tile.m) + gathers(config, problem, b, products * tile.n);
    // What Hopper's producer gathers, it has prefetched into L2.
    let wait = if form.facts().uses_tma() { 1.5 * constants.l2_latency_cycles } else { memory };
    pipelined + waits * wait
}

/// The waits on memory for an operand that has to go through registers.
const fn gathers(config: &GemmConfig, problem: &Problem<'_>, alignment: u64, lines: u32) -> f64 {
    if alignment == BEST_ALIGNMENT {
        return 0.0;
    }
    let Schedule { form, tile, threads, .. } = config.schedule;
    let loaders = match form {
        Form::Multistage if alignment >= 4 && config.arch.is_at_least(Arch::Sm80) => return 0.0,
        Form::Multistage | Form::Skinny => threads,
        _ => 128,
    };
    ((lines * tile.k) as f64 / loaders as f64 / problem.constants.elements_per_gather).max(1.0)
}
