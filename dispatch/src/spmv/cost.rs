//! The time of each method on a pattern. Like the GEMM model, it has not been fitted to a GPU.
//!
//! The time is the largest of five terms, and a share of the rest. Those are the bytes over DRAM's
//! bandwidth; those and the sectors of x over L2's; an SM's cycles to issue and to look up lines in L1; the waits of all warps, shared by as
//! many as are resident; and the waits of the one warp that has the longest row.

use super::steps::{self, STEP_ENTRIES, Task, WINDOWS};
use super::{Method, Pattern, Spmv};
use crate::compare::{greater, lesser, max};
use crate::estimate::{Bound, Constants, Estimate};
use crate::hardware::Hardware;

const WARP: f64 = 32.0;
const LINE_BYTES: f64 = 128.0;
/// The warp instructions that an SM issues in a cycle.
const SCHEDULERS: f64 = 4.0;
/// How many deviations above the mean the greatest of 1, 2, 4 .. 32 normal numbers lies.
const EXPECTED_MAXIMUM: [f64; 6] = [0.0, 0.56, 1.03, 1.42, 1.77, 2.07];

/// What all warps of a launch do together.
struct Totals {
    warps: u64,
    matrix_bytes: f64,
    busy_cycles: f64,
    waiting_cycles: f64,
    /// Those of the slowest warp.
    longest_cycles: f64,
    /// The share of an SM's threads that its registers allow.
    occupancy: f64,
}

pub(super) const fn estimate(
    gpu: &Hardware,
    spmv: &Spmv,
    method: Method,
    pattern: &Pattern,
    starts_early: bool,
) -> Estimate {
    if pattern.rows() == 0 {
        return Estimate::NOTHING;
    }
    let Constants { dram_efficiency, exposed_share, gather_bytes, l2_bytes_per_cycle, .. } =
        Constants::CURRENT;
    let value_bytes = spmv.storage.bytes() as f64;
    let (totals, workspace_bytes) = match method.lanes {
        Some(lanes) => (by_rows(lanes, method.loads(), value_bytes, pattern), 0),
        None => (balanced(value_bytes, pattern), steps::WORKSPACE_BYTES),
    };

    let vector_bytes =
        ((pattern.rows() as u64 + pattern.columns() as u64) * spmv.compute.bytes() as u64) as f64;
    let roofline = (totals.matrix_bytes + vector_bytes) / greater(gpu.dram_gb_per_s as f64, 1.0);
    let (sms, cycle_ns) = (greater(gpu.sms as f64, 1.0), 1e3 / greater(gpu.clock_mhz as f64, 1.0));
    let resident = sms * greater(totals.occupancy * gpu.threads_per_sm as f64 / WARP, 1.0);
    let (dram, busy) = (roofline / dram_efficiency, totals.busy_cycles / sms * cycle_ns);
    let waits = greater(totals.waiting_cycles / resident, totals.longest_cycles) * cycle_ns;

    // Nearby columns share the lines of x in L1.
    let gathered_bytes =
        if pattern.is_local() { 0.0 } else { pattern.entries() as f64 * gather_bytes };
    let l2 = (totals.matrix_bytes + gathered_bytes) / (sms * l2_bytes_per_cycle) * cycle_ns;

    let largest = greater(greater(dram, l2), greater(busy, waits));
    Estimate {
        nanoseconds: Constants::CURRENT.start_ns(starts_early)
            + largest
            + exposed_share * (dram + l2 + busy + waits - largest),
        roofline_nanoseconds: roofline,
        bound: match largest {
            _ if largest == dram => Bound::Dram,
            _ if largest == l2 => Bound::L2,
            _ if largest == busy => Bound::Instructions,
            _ => Bound::Latency,
        },
        blocks: totals.warps.div_ceil(Method::THREADS as u64 / 32),
        workspace_bytes,
        starts_early,
        ..Estimate::NOTHING
    }
}

/// Entries come from DRAM, and then x from L2.
const fn trip_cycles() -> f64 {
    Constants::CURRENT.memory_latency_cycles + Constants::CURRENT.l2_latency_cycles
}

const fn by_rows(
    lanes: u32,
    [pack, loads]: [u32; 2],
    value_bytes: f64,
    pattern: &Pattern,
) -> Totals {
    let (rows, warps) = (32 / lanes, (pattern.rows() as u64 * lanes as u64).div_ceil(32));
    let (mean, longest) = (pattern.mean(), pattern.longest_row() as f64);
    // A warp goes on until its longest row is done. A packed row starts part of the way into a load.
    let usual = mean + EXPECTED_MAXIMUM[rows.ilog2() as usize] * pattern.deviation();
    let slowest = lesser(usual, lesser(longest, rows as f64 * mean)) + (pack - 1) as f64 / 2.0;
    let span = (lanes * pack * loads) as f64;
    let trips = greater(ceiling(slowest / span), 1.0);

    // Each load of a warp touches a line for each of its rows, unless they are short enough to share.
    let (rows, run) = (rows as f64, (lanes * pack) as f64);
    let lines = lines_per_load(rows, mean, run, 4.0) + lines_per_load(rows, mean, run, value_bytes);
    let lookups = lesser(trips * loads as f64, ceiling(slowest / run)) * lines;
    let instructions = 30.0 + 2.0 * lanes.ilog2() as f64 + trips * (10 * pack * loads) as f64;

    let offsets_cycles = Constants::CURRENT.memory_latency_cycles;
    Totals {
        warps,
        matrix_bytes: pattern.entries() as f64 * (4.0 + value_bytes) + pattern.rows() as f64 * 4.0,
        busy_cycles: warps as f64 * greater(instructions / SCHEDULERS, lookups),
        waiting_cycles: warps as f64 * (offsets_cycles + trips * trip_cycles()),
        longest_cycles: offsets_cycles + ceiling(longest / span) * trip_cycles(),
        occupancy: if pack > 1 { 0.75 } else { 1.0 },
    }
}

const fn lines_per_load(rows: f64, mean: f64, run: f64, bytes: f64) -> f64 {
    lesser(rows * ceiling(run * bytes / LINE_BYTES), 1.0 + rows * mean * bytes / LINE_BYTES)
}

const fn balanced(value_bytes: f64, pattern: &Pattern) -> Totals {
    /// Of one step, and the chain of shuffles and shared memory that ends it.
    const INSTRUCTIONS: f64 = 230.0;
    const SCAN_CYCLES: f64 = 400.0;
    let Constants { l2_latency_cycles, .. } = Constants::CURRENT;

    let (steps, per_task) =
        (steps::slots(pattern) as f64 / STEP_ENTRIES as f64, steps::steps_per_task(pattern));
    let task_entries = per_task * STEP_ENTRIES as u64;
    let tasks = max(steps::slots(pattern).div_ceil(task_entries), 1);
    let column_bytes =
        if pattern.is_local() { 2.0 + (4 * WINDOWS) as f64 / STEP_ENTRIES as f64 } else { 4.0 };
    // Each step but a task's first has been prefetched.
    let task_cycles = trip_cycles()
        + SCAN_CYCLES
        + (per_task - 1) as f64 * (2.0 * l2_latency_cycles + SCAN_CYCLES);
    // A piece is published, counted, and read with 255 others.
    let longest = pattern.longest_row() as u64;
    let pieces =
        if longest * steps::PADDING_SHARE > task_entries { longest / task_entries + 2 } else { 0 };
    let joining =
        if pieces > 0 { (2 + pieces.div_ceil(256)) as f64 * l2_latency_cycles } else { 0.0 };
    Totals {
        warps: tasks,
        matrix_bytes: steps::slots(pattern) as f64 * (column_bytes + value_bytes + 0.125)
            + (tasks * size_of::<Task>() as u64) as f64,
        busy_cycles: steps * INSTRUCTIONS / SCHEDULERS,
        waiting_cycles: tasks as f64 * task_cycles,
        longest_cycles: task_cycles + joining,
        occupancy: 0.6,
    }
}

const fn ceiling(number: f64) -> f64 {
    let whole = number as u64 as f64;
    if whole < number { whole + 1.0 } else { whole }
}
