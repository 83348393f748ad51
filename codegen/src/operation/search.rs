//! What the offline tuner tries. A build only reads its results, and so does not compile this.

use std::sync::OnceLock;

use tilebake_dispatch::internal::KernelTable;
use tilebake_dispatch::{Arch, Device, Estimate, SelectError, Split};

use super::plan::empty_code;
use super::{Declared, Operation, Plan};

pub(super) type LazyTable<O> = OnceLock<KernelTable<<O as Operation>::Kernel>>;

/// An operation that can be tuned.
pub trait Search: Operation {
    /// What to tune, given the sizes that the entries name.
    fn workloads(declared: &[Self::Workload]) -> Vec<Self::Workload> {
        declared.to_vec()
    }

    /// See [`Declared::candidates`].
    fn candidates(
        declared: &Declared<Self>,
        device: Device,
        workload: Self::Workload,
        count: usize,
    ) -> Result<Vec<Candidate<Self>>, SelectError>;
}

impl<O: Search> Declared<O> {
    /// What to tune, as far as a manifest can say.
    pub fn workloads(&self) -> Vec<O::Workload> {
        O::workloads(&self.workloads)
    }

    /// Up to `count` kernels to time on a workload. The selection without tuning is the first.
    pub fn candidates(
        &self,
        device: Device,
        workload: O::Workload,
        count: usize,
    ) -> Result<Vec<Candidate<O>>, SelectError> {
        O::candidates(self, device, workload, count)
    }

    /// A table for the selector to rank.
    pub(crate) fn without_code(&self) -> KernelTable<O::Kernel> {
        let kernels = || self.plans.iter().map(leak_without_code::<O>).collect();
        *self.without_code.get_or_init(|| KernelTable::plain(Vec::leak(kernels())))
    }
}

/// A kernel with an empty module, which is enough to select it. This process keeps it for good.
fn leak_without_code<O: Operation>(plan: &Plan<O::Config>) -> &'static O::Kernel {
    // SAFETY: there is no code to load.
    Box::leak(Box::new(unsafe { O::kernel(plan.config, empty_code::<O>(plan)) }))
}

/// A kernel that is to be timed. It has not been generated yet.
#[derive(Clone, Debug)]
pub struct Candidate<O: Operation> {
    /// The name that it has once it is baked.
    pub name: String,
    /// All that decides its text.
    pub config: O::Config,
    /// What to ask of it.
    pub split: Split,
    /// The model's account of it on the workload's largest call. Where the model cannot rank an
    /// operation's kernels, it is that of the first candidate.
    pub estimate: Estimate,
    /// Whether the set offers it, as it is, without any tuning.
    pub is_declared: bool,
}

impl<O: Operation> Candidate<O> {
    pub(crate) fn declared(plan: &Plan<O::Config>, estimate: Estimate) -> Self {
        let name = O::kernel_name(plan);
        Self { name, config: plan.config, split: Split::Auto, estimate, is_declared: true }
    }

    /// One that only tuning would add to the set.
    pub(crate) fn tuned(config: O::Config, split: Split, estimate: Estimate) -> Self {
        let name = O::kernel_name(&O::tuned_plan(config, &config));
        Self { name, config, split, estimate, is_declared: false }
    }

    /// Up to `count`, where the model cannot rank them: the `selected` kernel, the set's others,
    /// and then what `vary` makes of the first for the newest declared arch.
    pub(crate) fn unranked(
        declared: &Declared<O>,
        device: Device,
        workload: O::Workload,
        count: usize,
        (selected, estimate): (&str, Estimate),
        vary: impl FnOnce(O::Config, Arch) -> Vec<O::Config>,
    ) -> Vec<Self> {
        let rivals = declared.rivals(workload, device.capability());
        let mut candidates: Vec<_> = rivals.map(|plan| Self::declared(plan, estimate)).collect();
        candidates.sort_by_key(|candidate| candidate.name != selected);
        let arch = |candidate: &Self| O::resources(&candidate.config).arch;
        let newest = candidates.iter().map(arch).fold(arch(&candidates[0]), Arch::max);
        for config in vary(candidates[0].config, newest) {
            if candidates.iter().all(|candidate| candidate.config != config) {
                candidates.push(Self::tuned(config, Split::Auto, estimate));
            }
        }
        candidates.truncate(count);
        candidates
    }
}
