//! Times that no estimate ranks below. They are quick to find, and spare the selector most estimates.
//!
//! Each is [`Formula::time`] on a load that is nowhere above the real one: each SM holds all the blocks
//! that its registers allow, DRAM is saturated, nothing is read twice, and only one tile's ends show.
//! Every term but DRAM's is then in proportion to an SM's tiles. A property test compares the selections
//! with those of a full search.

use super::Profile;
use super::formula::Formula;
use crate::compare::{greater, lesser};
use crate::gemm::{Problem, Schedule};

/// Keeps a figure below the true one, however each of them was rounded.
const SLACK: f64 = 1.0 - 1e-9;

/// For any partition. Selection asks it of every kernel that might run a product.
#[inline(always)]
pub(crate) const fn lower_bound_ns(profile: &Profile, problem: &Problem<'_>) -> f64 {
    let formula = &Formula::aligned(profile, problem);
    let (ideal, Schedule { splits, blocks_per_sm, .. }) =
        (Ideal::new(formula), profile.config.schedule);
    let whole = ideal.time_ns(round_up(ideal.tiles)) * formula.penalty(false, blocks_per_sm);
    if ideal.tiles == 0.0 {
        0.0
    } else if splits {
        let split = ideal.time_ns(ideal.tiles) + formula.least_reduction_ns();
        lesser(whole, split * formula.penalty(true, blocks_per_sm))
    } else {
        whole
    }
}

/// For the partitions that share tiles, before the cost of that and any penalty.
pub(super) const fn balanced_ns(formula: &Formula<'_>) -> f64 {
    let ideal = Ideal::new(formula);
    ideal.time_ns(ideal.tiles)
}

/// What a bound divides a product by, as factors.
#[derive(Clone, Copy)]
pub(super) struct Reciprocals {
    /// Of the m, n and k that a cluster covers in a step.
    sides: [f64; 3],
    blocks_per_sm: f64,
}

impl Reciprocals {
    pub(super) const fn of(schedule: &Schedule) -> Self {
        let Schedule { tile, cluster: [down, across], blocks_per_sm, .. } = *schedule;
        let [m, n, k] = [(tile.m * down) as f64, (tile.n * across) as f64, tile.k as f64];
        Self { sides: [SLACK / m, SLACK / n, SLACK / k], blocks_per_sm: 1.0 / blocks_per_sm as f64 }
    }
}

struct Ideal<'a> {
    formula: &'a Formula<'a>,
    /// Those of one SM, if they could be spread perfectly evenly.
    tiles: f64,
    /// The cycles of a tile on the busiest unit, and on all of them together.
    largest: f64,
    total: f64,
}

impl<'a> Ideal<'a> {
    #[inline(always)]
    const fn new(formula: &'a Formula<'a>) -> Self {
        let Formula { profile: Profile { config, reciprocals, .. }, problem, step, store } =
            formula;
        let ([m, n, k], [per_m, per_n, per_k]) = (problem.extents, reciprocals.sides);
        let [down, across, steps] = [round_up(m * per_m), round_up(n * per_n), round_up(k * per_k)];
        let down = match problem.busy_groups {
            0 => down,
            busy => greater(down - 1.0, busy as u32 as f64),
        };
        // A cluster runs even if it is larger than the limit on SMs.
        let share = lesser(config.schedule.cluster_size() as f64 * problem.share_of_an_sm, 1.0);
        let latency = step.latency * reciprocals.blocks_per_sm;
        Self {
            formula,
            tiles: down * across * (problem.products * SLACK) * share,
            largest: greater(greater(step.multiply, step.shared), greater(step.l2, latency))
                * steps,
            total: (step.multiply + step.shared + step.l2 + latency) * steps + *store,
        }
    }

    /// If the busiest SM has so many tiles.
    #[inline(always)]
    const fn time_ns(&self, tiles: f64) -> f64 {
        let Formula { profile, problem, store, .. } = *self.formula;
        let Problem { cycle_ns, least_dram_ns: dram, .. } = *problem;
        let largest = greater(tiles * cycle_ns * self.largest, dram);
        let total = tiles * cycle_ns * self.total + dram;
        self.formula.combine(profile.start_cycles + store, largest, total) * SLACK
    }
}

/// The least whole number above `x`, or `x` itself if that is 0. Whatever is rounded here has
/// [`SLACK`] in it, so this is no more than the true figure's ceiling.
///
/// Unless a build asks for SSE4.1, `f64::ceil` is a call on x86-64.
#[inline(always)]
const fn round_up(x: f64) -> f64 {
    /// From here on, an f64 has no fraction.
    const WHOLE: f64 = (1u64 << 52) as f64;
    x + 0.5 + WHOLE - WHOLE
}
