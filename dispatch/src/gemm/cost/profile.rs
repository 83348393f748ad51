//! The part of the cost model that no product or GPU changes.

use super::lower_bound::Reciprocals;
use super::step::StepWork;
use crate::compare::{greater, lesser};
use crate::estimate::Constants;
use crate::gemm::{FormFacts, GemmConfig, MOST_PIECES_IN_FLIGHT, Pipeline, SUMS_IN_FLIGHT};

/// A config with what follows from it alone. A baked kernel has one from when it was compiled.
#[derive(Clone, Copy)]
pub(crate) struct Profile {
    pub(crate) config: GemmConfig,
    pub(super) facts: FormFacts,
    pub(super) step: StepWork,
    /// Before a block's first K step. A persistent block spends them only once.
    pub(super) start_cycles: f64,
    pub(super) piece: Piece,
    pub(super) reciprocals: Reciprocals,
}

/// The sums that a block passes on, of a tile that it shares with others.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    /// Those of one warp. Warps that have no part of D have no sums to pass on.
    pub(super) least_rows: f64,
    pub(super) row_bytes: f64,
    /// The waits on L2 of whoever adds it to the others.
    pub(super) reloads: f64,
}

impl Profile {
    pub(crate) const fn new(config: GemmConfig, constants: &Constants) -> Self {
        Self {
            config,
            facts: config.schedule.form.facts(),
            step: StepWork::new(&config, constants),
            start_cycles: start_cycles(&config, constants),
            piece: Piece::new(&config),
            reciprocals: Reciprocals::of(&config.schedule),
        }
    }
}

const fn start_cycles(config: &GemmConfig, constants: &Constants) -> f64 {
    let schedule = &config.schedule;
    let folded = if config.shape.is_some() { 0.5 } else { 1.0 };
    // A kernel that could split has a loop around its main loop.
    let indexing = constants.indexing_cycles * folded * if schedule.splits { 1.5 } else { 1.0 };
    let start = constants.memory_latency_cycles + indexing;
    match schedule.form.facts().pipeline {
        // Its first wait is its first step.
        Pipeline::Skinny => indexing + constants.l2_latency_cycles,
        Pipeline::Multistage => start,
        Pipeline::Sm90 => {
            constants.persistent_setup_cycles * schedule.cluster_size() as f64 + start
        }
    }
}

impl Piece {
    const fn new(config: &GemmConfig) -> Self {
        let schedule = &config.schedule;
        let sums = (schedule.tile.m * schedule.tile.n) as f64 / (32 * schedule.tile_warps()) as f64;
        let sums = match schedule.form.facts().pipeline {
            // Four warps finish the tile that each has summed a part of.
            Pipeline::Skinny => sums / 4.0,
            Pipeline::Multistage | Pipeline::Sm90 => sums,
        };
        let reloads = greater(sums / SUMS_IN_FLIGHT as f64, 1.0 / MOST_PIECES_IN_FLIGHT as f64);
        Self {
            least_rows: (schedule.tile.m / schedule.warps[0]) as f64,
            row_bytes: (schedule.tile.n * config.signature.sum_bytes()) as f64,
            reloads: lesser(reloads, 1.0),
        }
    }
}
