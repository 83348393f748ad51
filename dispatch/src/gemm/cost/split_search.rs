//! The best partition of one product for one kernel.

use super::formula::Formula;
use super::lower_bound::balanced_ns;
use super::{Model, Profile, wave};
use crate::compare::{lesser, max, min};
use crate::estimate::{Constants, Estimate, Split};
use crate::gemm::{Gemm, GemmConfig, Problem, Sharing, slots_in, workspace_bytes};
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
    search_below(&Profile::new(*config, problem.constants), problem, gemm.split, f64::INFINITY)
}

/// The best partition that `split` allows. It may be missed if it takes longer than `ceiling_ns`.
#[inline(never)]
pub(crate) const fn search_below(
    profile: &Profile,
    problem: &Problem<'_>,
    split: Split,
    ceiling_ns: f64,
) -> Result<Estimate, Mismatch> {
    let Some(model) = &Model::new(profile, problem) else { return Err(Mismatch::Grid) };
    let (config, tiling) = (&profile.config, &model.tiling);
    let forced = match split {
        Split::Auto if config.schedule.splits && !problem.batch_invariant => {
            return Ok(best_split(model, ceiling_ns));
        }
        Split::Auto => Some(tiling.whole()),
        Split::Parts(parts) => tiling.share(tiling.tiles, Sharing::Parts(parts as u64)),
        Split::Stream => tiling.share(tiling.tail(), Sharing::Stream { least_steps: 1 }),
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
    let Model { formula: formula @ Formula { profile, problem, .. }, tiling, .. } = model;
    let (config, limit) = (&profile.config, problem.workspace_limit);
    let mut best = model.estimate(tiling.whole());
    let (tail, balanced_ns) = (tiling.tail(), balanced_ns(formula));
    let penalty = formula.penalty(true, model.resident);
    let least_ns = (balanced_ns + formula.least_reduction_ns()) * penalty;
    if tail == 0 || least_ns > lesser(ceiling_ns, best.ranked_ns()) {
        return best;
    }
    // All that fit; the most and the fewest that give each SM about one; and half of that.
    let (wave, sm_groups) = (tiling.wave as u64, model.sm_groups as u64);
    let affordable = match limit {
        u64::MAX => wave,
        _ => slots_in(config, limit).saturating_sub(tail - 1),
    };
    let most = max(min(min(wave, affordable) / tail, tiling.steps), 1);
    let under = max(sm_groups / tail, 1);
    let over = min(sm_groups.div_ceil(tail), most);
    let least_steps = min(LEAST_STREAM_STEPS, max(tiling.steps / 8, 1));
    let candidates = [
        (most > 1, Sharing::Parts(most)),
        (1 < over && over < most, Sharing::Parts(over)),
        (1 < under && under < over, Sharing::Parts(under)),
        (under > 3 && under / 2 < most, Sharing::Parts(under / 2)),
        // With one step to a worker, it would be the first again.
        (least_steps > 1 || most < tiling.steps, Sharing::Stream { least_steps }),
    ];
    rolled_for!(&(is_new, sharing), &candidates, {
        if is_new
            && let Some(partition) = tiling.share(tail, sharing)
            && partition.shared_tiles > 0
            && (balanced_ns + model.sharing_ns(&partition)) * penalty
                <= lesser(ceiling_ns, best.ranked_ns())
            && partition.workspace_bytes(config) <= limit
            && let estimate = model.estimate(partition)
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
    workspace_bytes(config, 2 * wave(&config.schedule, gpu) as u64)
}
