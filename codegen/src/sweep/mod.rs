//! What the offline tuner tries: the workloads of a manifest, and the contenders for each.

mod knobs;

use std::collections::{HashSet, VecDeque};
use std::iter;

use tilebake_dispatch::internal::{
    GemmConfig, KernelTable, Shape, Workload, batch_bucket, m_bucket, rounding_class, split_search,
    tuned_workspace_limit,
};
use tilebake_dispatch::{Device, Estimate, Gemm, Kernel, SelectError, Split};

use crate::ops::gemm::{self, Plan};
use crate::set::{KernelSet, leak_kernel};

/// An entry has one n and one k, so a range of either is tuned at up to this many sizes.
const SIZES_OF_A_RANGE: usize = 5;
/// The model is not trusted to rank, but is trusted to see a kernel that is this many times slower.
const PLAUSIBLE: f64 = 3.0;
/// The knobs of this many kernels are turned side by side.
const VARIED_AT_ONCE: usize = 3;

/// A kernel that has not been generated yet, and how it deals out the product.
#[derive(Clone, Debug)]
pub struct Contender {
    plan: Plan,
    /// What to ask of it.
    pub split: Split,
    /// The model's account of it on the workload's largest product.
    pub estimate: Estimate,
    /// Whether the set would offer it, as it is, without any tuning.
    pub is_declared: bool,
}

impl Contender {
    /// All that decides its text.
    pub fn config(&self) -> GemmConfig {
        self.plan.config
    }

    /// The name that the kernel has once it is baked.
    pub fn name(&self) -> String {
        self.plan.name()
    }
}

/// Generates a contender's kernel, which this process keeps for good.
pub fn leak_config(config: GemmConfig) -> &'static Kernel {
    leak_kernel(&Plan::tuned(config))
}

/// A set's declarations, ready to be ranked.
pub struct Sweep {
    plans: Vec<Plan>,
    /// The same, with no text.
    outlines: KernelTable<Kernel>,
    shapes: Vec<Workload>,
}

impl Sweep {
    /// Any tuning that the set has is ignored.
    pub fn new(set: &KernelSet) -> Self {
        let outline = |plan: &Plan| &*Box::leak(Box::new(Kernel::without_code(plan.config)));
        let plans = set.declared().to_vec();
        let outlines = KernelTable::plain(plans.iter().map(outline).collect::<Vec<_>>().leak());
        Self { outlines, plans, shapes: set.shapes.clone() }
    }

    /// The declared shapes, cut into buckets.
    pub fn workloads(&self) -> Vec<Workload> {
        let mut workloads = Vec::new();
        for declared in &self.shapes {
            let sizes = |range| {
                gemm::sample(range, SIZES_OF_A_RANGE).into_iter().map(|size| [size as u32; 2])
            };
            for n in sizes(declared.shape.n) {
                for k in sizes(declared.shape.k) {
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

    /// Up to `count` contenders, each of which can run the workload. The set's own pick is the first.
    ///
    /// Five kinds take turns, so that a short list has some of each: the set's kernels; the model's
    /// best new ones; the first of those with one knob turned; the others likewise; and a spread of
    /// what the model likes less.
    pub fn contenders(
        &self,
        device: Device,
        workload: Workload,
        count: usize,
    ) -> Result<Vec<Contender>, SelectError> {
        let gemm = workload.largest();
        let mut ranking = self.outlines.rank(&device, &gemm)?;
        let declared: Vec<_> = iter::from_fn(|| ranking.next_best())
            .filter_map(|pick| {
                let plan =
                    self.plans.iter().find(|plan| plan.config == *pick.kernel.config())?.clone();
                Some(Contender {
                    plan,
                    split: Split::Auto,
                    estimate: pick.estimate,
                    is_declared: true,
                })
            })
            .collect();
        let first = declared[0].config();
        let alike =
            declared.iter().map(Contender::config).filter(|own| own.signature == first.signature);
        let arch = alike.map(|config| config.arch).max().unwrap_or(first.arch);
        let judge = Judge { device, gemm, first };

        let models =
            knobs::shapes_of_work(GemmConfig { arch, shape: Some(workload.shape), ..first });
        let mut models: Vec<_> = models.filter_map(|config| judge.simplest(config)).collect();
        models.sort_by(|a, b| a.estimate.microseconds().total_cmp(&b.estimate.microseconds()));
        let limit = PLAUSIBLE * declared[0].estimate.microseconds();
        let plausible = models.partition_point(|model| model.estimate.microseconds() <= limit);
        let (best, others) = models.split_at(models.len().min(1));
        let kinds: [Box<dyn Iterator<Item = Contender>>; _] = [
            Box::new(
                declared.iter().take_while(|own| own.estimate.microseconds() <= limit).cloned(),
            ),
            Box::new(models.iter().cloned()),
            Box::new(judge.vary(best)),
            Box::new(others.chunks(VARIED_AT_ONCE).flat_map(|models| judge.vary(models))),
            Box::new(spread(plausible).map(|index| models[index].clone())),
        ];
        let mut seen = HashSet::new();
        let is_new = |own: &Contender| seen.insert((own.config().id(), own.estimate.partition()));
        Ok(interleave(kinds.into()).filter(is_new).take(count).collect())
    }
}

/// Drops what cannot be, before any code is generated.
struct Judge {
    device: Device,
    gemm: Gemm,
    /// The set's own pick.
    first: GemmConfig,
}

impl Judge {
    fn admit(&self, config: GemmConfig, split: Split) -> Option<Contender> {
        let gpu = self.device.hardware();
        let estimate = split_search(&config, &self.device, &self.gemm.with_split(split)).ok()?;
        let keeps_the_bits =
            split == Split::Auto && rounding_class(&config) == rounding_class(&self.first);
        (config.schedule.shared_bytes <= gpu.shared_bytes_per_block
            && estimate.workspace_bytes() <= tuned_workspace_limit(&config, &gpu)
            && (keeps_the_bits || !self.gemm.is_batch_invariant()))
        .then(|| Contender { plan: Plan::tuned(config), split, estimate, is_declared: false })
    }

    /// Each of `models` with one knob turned. Overrides take turns, and each model starts with another.
    fn vary<'a>(&'a self, models: &'a [Contender]) -> impl Iterator<Item = Contender> + 'a {
        let variations = |(place, model): (usize, &Contender)| {
            let mut overrides = knobs::variations(model.config(), &model.estimate);
            overrides.rotate_left(2 * place);
            let admitted = overrides.map(|settings| {
                settings.into_iter().filter_map(|(config, split)| self.admit(config, split))
            });
            interleave(admitted.into())
        };
        interleave(models.iter().enumerate().map(variations).collect())
    }

    /// Without the means to split K, unless the model would use them.
    fn simplest(&self, config: GemmConfig) -> Option<Contender> {
        let contender = self.admit(config, Split::Auto)?;
        let plain = knobs::with_splits(config, false).filter(|_| contender.estimate.parts() == 1);
        plain.and_then(|plain| self.admit(plain, Split::Auto)).or(Some(contender))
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
