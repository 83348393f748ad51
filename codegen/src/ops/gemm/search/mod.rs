//! What the offline tuner tries: the workloads of a manifest, and the candidates for each.

mod variations;

use std::collections::{HashSet, VecDeque};
use std::iter;

use tilebake_dispatch::internal::{
    GemmConfig, Shape, Workload, batch_bucket, m_bucket, rounding_class, split_search,
    tuned_workspace_limit,
};
use tilebake_dispatch::{Device, Gemm, SelectError, Split};

use super::cover;
use super::tuning::ranges;
use crate::operation::search::{self, Search};
use crate::operation::{Declared, Plan};

type Candidate = search::Candidate<Gemm>;

/// An entry has one n and one k, so a range of either is tuned at up to this many sizes.
const SIZES_OF_A_RANGE: usize = 5;
/// The model is not trusted to rank, but is trusted to see a kernel that is this many times slower.
const PLAUSIBLE: f64 = 3.0;
/// The settings of this many kernels are changed side by side.
const VARIED_AT_ONCE: usize = 3;

impl Search for Gemm {
    /// The declared shapes, cut into buckets.
    fn workloads(shapes: &[Workload]) -> Vec<Workload> {
        let mut workloads = Vec::new();
        for declared in shapes {
            let sizes = |range| {
                cover::sample(range, SIZES_OF_A_RANGE).into_iter().map(|size| [size as u32; 2])
            };
            for n in sizes(declared.shape.n) {
                for k in sizes(declared.shape.k) {
                    let k = k.map(|k| k.next_multiple_of(declared.signature.block() as u32));
                    for batch in cut(declared.shape.batch, batch_bucket) {
                        let workload =
                            |m| Workload { shape: Shape { m, n, k, batch }, ..*declared };
                        workloads.extend(cut(declared.shape.m, m_bucket).map(workload));
                    }
                }
            }
        }
        let mut seen = HashSet::new();
        workloads.retain(|&workload| seen.insert(workload));
        workloads
    }

    /// Up to `count` candidates, each of which can run the workload. The set's own selection is the first.
    ///
    /// Five kinds take turns, so that a short list has some of each: the set's kernels; the model's
    /// best new ones; the first of those with one setting changed; the others likewise; and a spread of
    /// what the model likes less.
    fn candidates(
        set: &Declared<Gemm>,
        device: Device,
        workload: Workload,
        count: usize,
    ) -> Result<Vec<Candidate>, SelectError> {
        let gemm = workload.largest();
        let mut ranking = set.without_code().rank(&device, &gemm)?;
        let declared: Vec<_> = iter::from_fn(|| ranking.next_best())
            .filter_map(|selection| {
                let plan =
                    set.plans.iter().find(|plan| plan.config == *selection.kernel.config())?;
                Some(Candidate::declared(plan, selection.estimate))
            })
            .collect();
        let first = declared[0].config;
        let alike =
            declared.iter().map(|own| own.config).filter(|own| own.signature == first.signature);
        let arch = alike.map(|config| config.arch).max().unwrap_or(first.arch);
        let filter = Filter { device, gemm, first };

        let models = variations::tilings(GemmConfig { arch, shape: Some(workload.shape), ..first });
        let mut models: Vec<_> = models.filter_map(|config| filter.simplest(config)).collect();
        models.sort_by(|a, b| a.estimate.microseconds().total_cmp(&b.estimate.microseconds()));
        let limit = PLAUSIBLE * declared[0].estimate.microseconds();
        let plausible = models.partition_point(|model| model.estimate.microseconds() <= limit);
        let (best, others) = models.split_at(models.len().min(1));
        let kinds: [Box<dyn Iterator<Item = Candidate>>; _] = [
            Box::new(
                declared.iter().take_while(|own| own.estimate.microseconds() <= limit).cloned(),
            ),
            Box::new(models.iter().cloned()),
            Box::new(filter.vary(best)),
            Box::new(others.chunks(VARIED_AT_ONCE).flat_map(|models| filter.vary(models))),
            Box::new(spread(plausible).map(|index| models[index].clone())),
        ];
        let mut seen = HashSet::new();
        let is_new = |own: &Candidate| seen.insert((own.config.id(), own.estimate.partition()));
        Ok(interleave(kinds.into()).filter(is_new).take(count).collect())
    }
}

impl Declared<Gemm> {
    /// The name of the first entry whose `shapes` hold a workload.
    pub fn entry_of(&self, workload: Workload) -> Option<&str> {
        let found = self.plans.iter().find(|Plan { config, .. }| {
            config.signature == workload.signature
                && config.shape.is_some_and(|shape| contains(shape, workload.shape))
        });
        found.map(|plan| plan.entry.as_str())
    }
}

fn contains(outer: Shape, inner: Shape) -> bool {
    ranges(outer, inner).all(|(outer, inner)| outer[0] <= inner[0] && inner[1] <= outer[1])
}

/// Drops what cannot be, before any code is generated.
struct Filter {
    device: Device,
    gemm: Gemm,
    /// The set's own selection.
    first: GemmConfig,
}

impl Filter {
    fn admit(&self, config: GemmConfig, split: Split) -> Option<Candidate> {
        let gpu = self.device.hardware();
        let estimate = split_search(&config, &self.device, &self.gemm.with_split(split)).ok()?;
        let keeps_the_bits =
            split == Split::Auto && rounding_class(&config) == rounding_class(&self.first);
        (config.schedule.shared_bytes <= gpu.shared_bytes_per_block
            && estimate.workspace_bytes() <= tuned_workspace_limit(&config, &gpu)
            && (keeps_the_bits || !self.gemm.is_batch_invariant()))
        .then(|| Candidate::tuned(config, split, estimate))
    }

    /// Each of `models` with one setting changed. Settings take turns, and each model starts with another.
    fn vary<'a>(&'a self, models: &'a [Candidate]) -> impl Iterator<Item = Candidate> + 'a {
        let of_model = |(place, model): (usize, &Candidate)| {
            let mut changed = variations::of(model.config, &model.estimate);
            changed.rotate_left(2 * place);
            let admitted = changed.map(|settings| {
                settings.into_iter().filter_map(|(config, split)| self.admit(config, split))
            });
            interleave(admitted.into())
        };
        interleave(models.iter().enumerate().map(of_model).collect())
    }

    /// Without the means to split K, unless the model would use them.
    fn simplest(&self, config: GemmConfig) -> Option<Candidate> {
        let candidate = self.admit(config, Split::Auto)?;
        let plain =
            variations::with_splits(config, false).filter(|_| candidate.estimate.parts() == 1);
        plain.and_then(|plain| self.admit(plain, Split::Auto)).or(Some(candidate))
    }
}

/// The parts of a range that lie in one bucket each.
fn cut([least, most]: [u32; 2], bucket: fn(u32) -> [u32; 2]) -> impl Iterator<Item = [u32; 2]> {
    let from = move |start: u32| (start <= most).then(|| [start, bucket(start)[1].min(most)]);
    iter::successors(from(least), move |&[_, end]| from(end + 1))
}

/// One from each in turn, until all have run out.
fn interleave<I: Iterator>(iterators: Vec<I>) -> impl Iterator<Item = I::Item> {
    let mut queue = VecDeque::from(iterators);
    iter::from_fn(move || {
        loop {
            let mut iterator = queue.pop_front()?;
            if let Some(item) = iterator.next() {
                queue.push_back(iterator);
                return Some(item);
            }
        }
    })
}

/// The numbers below `count`, in an order whose every start is spread evenly over them.
fn spread(count: usize) -> impl Iterator<Item = usize> {
    let span = count.next_power_of_two().max(2);
    let reversed = (0..span).map(move |index| index.reverse_bits() >> (usize::BITS - span.ilog2()));
    reversed.filter(move |&index| index < count)
}
