//! Choosing a few kernels that together are near the best at every size of a declared shape.
//!
//! They are ranked by the selector's own cost model, on a GPU that stands for the architecture.

use tilebake_dispatch::internal::{Coverage, GemmConfig, Schedule, Shape, Signature, split_search};
use tilebake_dispatch::{Arch, Form, Gemm, TileOrder};

use super::candidates;
use super::forms::{Overrides, fit, has_wgmma};

/// One more kernel must cut the modelled time at some size by this factor.
const WORTHWHILE: f64 = 1.04;
const RAGGED_ROWS: [usize; 4] = [65, 129, 257, 513];
/// The sizes that are tried. With several ranges, each gets its root of this.
const MOST_SAMPLES: usize = 32;

/// The ends of a range, and the powers of two and their halfway points between, thinned to `most`.
pub(crate) fn sample([least, greatest]: [u32; 2], most: usize) -> Vec<usize> {
    // Up to 128 only the height of the tile matters, and the powers of two are where that changes.
    let marks = (3..31)
        .flat_map(|power| [Some(1 << power), (power >= 7).then_some(3 << (power - 1))])
        .flatten();
    let between: Vec<u32> = marks.filter(|&size| least < size && size < greatest).collect();
    let thinned = between.iter().step_by(between.len().div_ceil(most.max(3) - 2).max(1));
    let mut sizes: Vec<_> =
        [&least].into_iter().chain(thinned).chain([&greatest]).map(|&size| size as usize).collect();
    sizes.dedup();
    sizes
}

fn samples(signature: Signature, shape: Shape, batch_invariant: bool) -> Vec<Gemm> {
    let ranges = [shape.m, shape.n, shape.k, shape.batch];
    let open = ranges.iter().filter(|[least, most]| least != most).count() as u32;
    let most = (1..=MOST_SAMPLES).rfind(|count| count.pow(open) <= MOST_SAMPLES).unwrap_or(1);
    let [mut ms, ns, ks, batches] = ranges.map(|range| sample(range, most));
    // One row more than a whole number of tiles is where a set of few kernels does worst.
    let [least_m, most_m] = shape.m.map(|m| m as usize);
    ms.extend(RAGGED_ROWS.into_iter().filter(|&m| open == 1 && least_m < m && m < most_m));
    let mut gemms = Vec::new();
    for &m in &ms {
        for &n in &ns {
            for k in ks.iter().map(|k| k.next_multiple_of(signature.block())) {
                let gemm =
                    signature.product([m, n, k]).row_major().with_batch_invariance(batch_invariant);
                gemms.extend(batches.iter().map(|&batch| gemm.with_batch(batch)));
            }
        }
    }
    gemms
}

/// One kernel's modelled time at each sample, and whether it splits K there.
struct Modelled {
    schedule: Schedule,
    outcomes: Vec<(f64, bool)>,
}

/// The kernels for one shape, in the order of their worth. `order` is that of their tiles.
pub(crate) fn cover(
    (arch, signature, order): (Arch, Signature, TileOrder),
    shape: Shape,
    overrides: &Overrides,
    batch_invariant: bool,
) -> Vec<Schedule> {
    let Coverage { device, most_kernels } = Coverage::of(arch);
    let gemms = samples(signature, shape, batch_invariant);
    // One main loop has to serve every m then, and it is the one that the selector will look for.
    let wgmma = has_wgmma(arch, signature) && overrides.form != Some(Form::Multistage);
    let allowed = |schedule: &Schedule| {
        !batch_invariant
            || (schedule.form != Form::Skinny && schedule.form.facts().uses_wgmma() == wgmma)
    };
    let model = |schedule| {
        let config = GemmConfig { arch, signature, schedule, order, shape: Some(shape) };
        let outcome = |gemm| match split_search(&config, &device, gemm) {
            Ok(cost) => (cost.ranked_ns(), cost.parts() > 1),
            // Too many tiles for a grid. It is finite, so that the other sizes still count.
            Err(_) => (f64::from(f32::MAX), false),
        };
        Modelled { schedule, outcomes: gemms.iter().map(outcome).collect() }
    };
    let candidates: Vec<_> = candidates::for_shape(arch, signature, shape, overrides)
        .into_iter()
        .filter(allowed)
        .map(model)
        .collect();

    // Decoding is most of a model's time, however few of the sizes it is. The first sample has the
    // fewest rows.
    let decoders = candidates.iter().filter(|own| shape.m[0] <= 8 && own.schedule.tile.m == 8);
    let decoder = decoders.min_by(|a, b| a.outcomes[0].0.total_cmp(&b.outcomes[0].0));
    let chosen = choose(&candidates, decoder, gemms.len(), most_kernels);
    let finish = |candidate: &&Modelled| {
        // Without the means to split, a kernel is shorter, and a GEMV can be unrolled.
        let wins_by_splitting = |sample: usize| {
            let (time, splits) = candidate.outcomes[sample];
            splits && time <= best_time(&chosen, sample)
        };
        let Schedule { form, tile, cluster, .. } = candidate.schedule;
        let plain = Overrides {
            form: Some(form),
            cluster: Some(cluster),
            splits: Some(false),
            ..*overrides
        };
        match fit(arch, signature, tile, &plain) {
            Ok(plain) if overrides.splits.is_none() && !(0..gemms.len()).any(wins_by_splitting) => {
                plain
            }
            _ => candidate.schedule,
        }
    };
    let mut schedules = Vec::new();
    for schedule in chosen.iter().map(finish) {
        if !schedules.contains(&schedule) {
            schedules.push(schedule);
        }
    }
    schedules
}

fn best_time(kernels: &[&Modelled], sample: usize) -> f64 {
    kernels.iter().map(|kernel| kernel.outcomes[sample].0).fold(f64::INFINITY, f64::min)
}

/// Adds whichever kernel helps most, for as long as one helps enough, and then drops those that the
/// later ones have made needless. `required` comes first, and stays.
fn choose<'a>(
    candidates: &'a [Modelled],
    required: Option<&'a Modelled>,
    samples: usize,
    most: usize,
) -> Vec<&'a Modelled> {
    let times = |kernels: &[&Modelled]| -> Vec<f64> {
        (0..samples).map(|sample| best_time(kernels, sample)).collect()
    };
    let helps = |kernel: &Modelled, times: &[f64]| {
        kernel.outcomes.iter().zip(times).any(|(&(own, _), &time)| own * WORTHWHILE < time)
    };
    let ideal = times(&candidates.iter().collect::<Vec<_>>());
    let mut chosen = Vec::from_iter(required);
    while chosen.len() < most {
        let present = times(&chosen);
        // Only the four basic operations, which give the same bits on every machine.
        let regret = |kernel: &&Modelled| -> f64 {
            (0..samples)
                .map(|sample| kernel.outcomes[sample].0.min(present[sample]) / ideal[sample])
                .sum()
        };
        let helpful = candidates.iter().filter(|kernel| helps(kernel, &present));
        match helpful.map(|kernel| (regret(&kernel), kernel)).min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, kernel)) => chosen.push(kernel),
            None => break,
        }
        let others = |index: usize| [&chosen[..index], &chosen[index + 1..]].concat();
        let needless = |&index: &usize| {
            let without = times(&others(index));
            chosen[index].outcomes.iter().zip(without).all(|(&(own, _), time)| own >= time)
        };
        if let Some(index) = (usize::from(required.is_some())..chosen.len()).find(needless) {
            chosen.remove(index);
        }
    }
    chosen
}
