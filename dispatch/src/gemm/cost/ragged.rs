//! What a K step costs besides, if an operand ends inside a tile or its rows are not aligned.

use super::Profile;
use crate::gemm::{BEST_ALIGNMENT, Loader, Problem, Schedule, Tiling};
use crate::hardware::Arch;

/// What TMA spends in a step on filling rows with zeros, on average over the busiest block's tiles.
pub(super) const fn filling_cycles(
    profile: &Profile,
    problem: &Problem<'_>,
    tiling: &Tiling<'_>,
) -> f64 {
    let lines = match profile.facts.loader {
        Loader::Threads | Loader::Direct => return 0.0,
        Loader::Tma => outside_lines(profile, problem, tiling),
    };
    profile.step.bytes_of(lines) * (problem.constants.outside_row_cycles / 128.0)
}

const fn outside_lines(
    Profile { config, .. }: &Profile,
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
    let of_a = if layout.transposes_a() || config.trims_a() {
        0
    } else {
        past(problem.m, tile.m, down) / across
    };
    let of_b = if layout.transposes_b() && config.signature.weights.is_none() {
        config.signature.products() * past(problem.n, tile.n, across) / down
    } else {
        0
    };
    if tiling.tiles <= tiling.wave as u64 {
        return [of_a as f64, of_b as f64];
    }
    [of_a as f64 / tiling.down as u32 as f64, of_b as f64 / tiling.across as u32 as f64]
}

/// The cycles of issuing a step's narrow copies, and of waiting for what goes through registers.
#[inline(never)]
pub(super) const fn unaligned_cycles(profile: &Profile, problem: &Problem<'_>) -> [f64; 2] {
    /// A copy of 4 bytes for each lane, on each of four schedulers.
    const BYTES_PER_ISSUE: f64 = 4.0 * 32.0 * 4.0;
    let (config, constants) = (&profile.config, problem.constants);
    let [a, b] = problem.alignments;
    let tile = config.schedule.tile;
    let a_lines = if a < BEST_ALIGNMENT { tile.m } else { 0 };
    let b_lines = if b < BEST_ALIGNMENT { config.signature.products() * tile.n } else { 0 };
    let copying = match profile.facts.loader {
        Loader::Direct | Loader::Tma => 0.0,
        Loader::Threads => {
            profile.step.bytes_of([a_lines as f64, b_lines as f64])
                * (constants.narrow_copy_instructions / BYTES_PER_ISSUE)
        }
    };
    let waits = gathers(profile, problem, a, a_lines) + gathers(profile, problem, b, b_lines);
    let wait = match profile.facts.loader {
        Loader::Threads | Loader::Direct => constants.memory_latency_cycles,
        // What the producer gathers, it has prefetched into L2.
        Loader::Tma => 1.5 * constants.l2_latency_cycles,
    };
    [copying, waits * wait]
}

/// The waits on memory for an operand that has to go through registers.
const fn gathers(profile: &Profile, problem: &Problem<'_>, alignment: u64, lines: u32) -> f64 {
    if alignment == BEST_ALIGNMENT {
        return 0.0;
    }
    let Schedule { tile, threads, .. } = profile.config.schedule;
    let loaders = match profile.facts.loader {
        Loader::Threads if alignment >= 4 && profile.config.arch.is_at_least(Arch::Sm80) => {
            return 0.0;
        }
        Loader::Threads | Loader::Direct => threads,
        Loader::Tma => 128,
    };
    ((lines * tile.k) as f64 / loaders as f64 / problem.constants.elements_per_gather).max(1.0)
}
