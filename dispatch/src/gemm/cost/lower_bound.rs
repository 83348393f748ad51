//! Times that no estimate can beat. They are quick to find, and spare the selector most estimates.
//!
//! Each is the cost model's own formula on a load that is nowhere above the real one, so it holds
//! whatever the constants are. A property test compares the selections with those of a full search.

use super::{Model, PeakLoad, each};
use crate::compare::{greater, lesser};
use crate::gemm::Tiling;

impl Model<'_> {
    /// For any partition.
    #[inline(always)]
    pub(crate) const fn lower_bound_ns(&self) -> f64 {
        let Tiling { tiles, steps, wave, .. } = self.tiling;
        let [tiles, rounds] = [each(tiles as u32, self.sm_groups), each(tiles as u32, wave)];
        let steps = steps as u32 as f64;
        let whole = self.ideal_ns([tiles, tiles * steps, rounds, rounds * steps]);
        if self.config.schedule.splits {
            // A shared tile has at least two pieces.
            lesser(whole, self.balanced_ns() + self.reduction_ns(1.0, 2.0))
        } else {
            whole
        }
    }

    /// No partition beats this plus its [`Self::sharing_ns`]: the K steps are spread perfectly evenly.
    #[inline(always)]
    pub(crate) const fn balanced_ns(&self) -> f64 {
        let Tiling { tiles, steps, wave, .. } = self.tiling;
        let (tiles, steps) = (tiles as u32 as f64, steps as u32 as f64);
        let (own, rounds) = (tiles / self.sm_groups as u32 as f64, tiles / wave as u32 as f64);
        self.ideal_ns([greater(own, 1.0), own * steps, greater(rounds, 1.0), rounds * steps])
    }

    /// With every SM full, DRAM saturated and nothing read twice.
    #[inline(always)]
    const fn ideal_ns(&self, [tiles, steps, rounds, block_steps]: [f64; 4]) -> f64 {
        let resident = self.resident;
        let dram_ns = self.problem.least_dram_ns;
        let load =
            PeakLoad { tiles, steps, rounds, block_steps, resident, dram_ns, filling_cycles: 0.0 };
        // A little less, since the estimates round differently.
        if self.tiling.tiles == 0 { 0.0 } else { self.time(&load).1 * (1.0 - 1e-9) }
    }
}
