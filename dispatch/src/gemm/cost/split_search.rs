//! The best partition of one product for one kernel.

use super::{Model, wave};
use crate::compare::{lesser, max, min};
use crate::estimate::{Constants, Estimate, Partition, Split};
use crate::gemm::{Gemm, GemmConfig, Problem, slots_in, workspace_bytes};
use crate::hardware::{Device, Hardware};
use crate::mismatch::Mismatch;

/// Below this, a share of stream-K spends longer on its two pieces' sums than on its steps.
const LEAST_STREAM_STEPS: u64 = 4;

/// For a valid product, and a kernel that takes its types and sizes.
pub const fn split_search(
    config: &GemmConfig,
    device: &Device,
    gemm: &Gemm,
) -> Result<Estimate, Mismatch> {
    let problem = &Problem::new(&Constants::CURRENT, device, gemm);
    search_below(config, problem, gemm.split, f64::INFINITY)
}

/// The best partition that `split` allows. It may be missed if it takes longer than `ceiling_ns`.
pub(crate) const fn search_below(
    config: &GemmConfig,
    problem: &Problem<'_>,
    split: Split,
    ceiling_ns: f64,
) -> Result<Estimate, Mismatch> {
    let Some(model) = &Model::new(config, problem) else { return Err(Mismatch::Grid) };
    let tiling = &model.tiling;
    let forced = match split {
        Split::Auto if config.schedule.splits && !problem.batch_invariant => {
            return Ok(best_split(model, ceiling_ns));
        }
        Split::Auto => Some(tiling.whole()),
        Split::Parts(parts) => tiling.split(tiling.tiles, parts as u64),
        Split::Stream => tiling.stream(1),
    };
    let Some(partition) = forced else { return Err(Mismatch::Split) };
    let (needed, limit) = (partition.workspace_bytes(config), problem.workspace_limit);
    if needed > limit {
        return Err(Mismatch::Workspace { needed, limit });
    }
    Ok(model.estimate(partition))
}

/// Shares out the last wave, never to more workers than the GPU holds. That bounds the workspace.
const fn best_split(model: &Model<'_>, ceiling_ns: f64) -> Estimate {
    let tiling = &model.tiling;
    let limit = model.problem.workspace_limit;
    let mut best = model.estimate(tiling.whole());
    let tail = tiling.tail();
    if tail == 0 {
        return best;
    }
    // All that fit; the most and the fewest that give each SM about one; and half of that.
    let affordable = match limit {
        u64::MAX => tiling.wave,
        _ => slots_in(model.config, limit).saturating_sub(tail - 1),
    };
    let most = max(min(min(tiling.wave, affordable) / tail, tiling.steps), 1);
    let under = max(model.sm_groups / tail, 1);
    let over = min(model.sm_groups.div_ceil(tail), most);
    let least_steps = min(LEAST_STREAM_STEPS, max(tiling.steps / 8, 1));
    let candidates: [Option<Partition>; _] = [
        if most > 1 { tiling.split(tail, most) } else { None },
        if 1 < over && over < most { tiling.split(tail, over) } else { None },
        if 1 < under && under < over { tiling.split(tail, under) } else { None },
        if under > 3 && under / 2 < most { tiling.split(tail, under / 2) } else { None },
        // With one step to a worker, it would be the first again.
        if least_steps > 1 || most < tiling.steps { tiling.stream(least_steps) } else { None },
    ];
    let balanced_ns = model.balanced_ns();
    const_for!(candidate, &candidates, {
        if let Some(partition) = candidate
            && partition.shared_tiles > 0
            && balanced_ns + model.sharing_ns(partition) <= lesser(ceiling_ns, best.ranked_ns())
            && partition.workspace_bytes(model.config) <= limit
            && let estimate = model.estimate(*partition)
            && estimate.beats(&best)
        {
            best = estimate;
        }
    });
    best
}

/// The workspace that a set keeps for a kernel: there are fewer shared tiles than a wave, and no
/// more sharers, unless a split is forced.
pub(crate) const fn reserved_workspace_bytes(config: &GemmConfig, gpu: &Hardware) -> u64 {
    if !config.schedule.splits {
        return 0;
    }
    workspace_bytes(config, 2 * wave(&config.schedule, gpu))
}
