//! The balanced kernel's layout of a matrix, on which the planner and the generator agree.
//!
//! Entries lie in the order of CSR, in *steps* of 256, of which each lane has eight in a row. A bit
//! for each entry marks the end of a row, so there are no offsets. An empty row has one entry, whose
//! product a bit for each row cancels: x may be NaN there.
//!
//! A warp's *task* is a fixed number of steps. It ends with padding where a row ends near enough to its
//! end, and otherwise *cuts* a row, whose pieces meet in the workspace.

use super::pattern::Pattern;
use crate::compare::{max, min};
use crate::estimate::COUNTER_BYTES;

/// The entries of one lane in one step.
pub const LANE_ENTRIES: u32 = 8;
/// The entries of one step.
pub const STEP_ENTRIES: u32 = 32 * LANE_ENTRIES;
/// Each array of a step is in pieces of this size, with the lanes' first pieces together, then their
/// second ones, so that every load is of whole lines.
pub const PIECE_BYTES: u32 = 16;

/// Where columns have 16 bits, the upper three choose among the step's windows.
pub const WINDOWS: u32 = 8;
/// The others count from that window's start. What is stored of a window is what to add to all 16.
pub const WINDOW_BITS: u32 = 13;

/// A task has no more padding than one part in this many.
pub const PADDING_SHARE: u64 = 16;
/// Each has a counter in the workspace.
pub const MAX_TASKS: u64 = (COUNTER_BYTES / 4) as u64;
/// After the counters, each task has a sum for the cut row that it ends, and one for that which it
/// leaves open.
pub const WORKSPACE_BYTES: u64 = COUNTER_BYTES as u64 + MAX_TASKS * 2 * 8;

/// What a warp must know besides the entries. Tasks are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Task {
    /// The row of its first entry.
    pub first_row: u32,
    /// If that row is cut and ends here, the task where it starts. Otherwise this one.
    pub head_start: u32,
    /// If it leaves a row open, the tasks where that starts and ends. Otherwise this one.
    pub tail: [u32; 2],
}

/// The entries with those of empty rows, and without padding.
pub const fn slots(pattern: &Pattern) -> u64 {
    (pattern.entries() as u64)
        .saturating_add(min(pattern.empty_rows() as u64, pattern.rows() as u64))
}

/// The steps of each task. No GPU's figures enter, so that y has the same bits on all of them.
pub const fn steps_per_task(pattern: &Pattern) -> u64 {
    let steps = slots(pattern).div_ceil(STEP_ENTRIES as u64);
    // Long tasks cut fewer rows, in fewer pieces. Short ones fill the largest GPUs' 8000 warps.
    let wanted = max(steps / 8192, pattern.longest_row() as u64 / (1024 * STEP_ENTRIES as u64) + 1);
    let needed = (steps + steps / (PADDING_SHARE - 1) + 1).div_ceil(MAX_TASKS - 1);
    max(min(wanted, 8), needed)
}
