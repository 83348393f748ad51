//! A set's kernels of one kind, before they are generated.

use tilebake_dispatch::Split;
use tilebake_dispatch::internal::{BakedKernel, KernelTable, TunedEntry};

use super::{Blueprint, Leaked, Plan, Task};
use crate::manifest::{MAX_KERNELS, TaskRecord};

#[derive(Debug, Default)]
pub(crate) struct Rack {
    pub(crate) plans: Vec<Plan>,
    /// How many plans, at the end, are there for `hints` alone.
    tuned_plans: usize,
    pub(super) hints: Vec<TunedEntry<u64>>,
}

impl Rack {
    pub(crate) fn declared(&self) -> &[Plan] {
        &self.plans[..self.plans.len() - self.tuned_plans]
    }

    /// The declared kernels that run a task on a GPU.
    pub(crate) fn rivals(
        &self,
        task: Task,
        gpu: tilebake_dispatch::Capability,
    ) -> impl Iterator<Item = &Plan> {
        self.declared().iter().filter(move |plan| {
            task.is_done_by(plan.blueprint.kind) && plan.blueprint.arch.runs_on(gpu)
        })
    }

    /// Adds an entry of the tuning results, and its kernel if need be.
    pub(crate) fn add_hint(&mut self, record: &TaskRecord) -> Result<(), String> {
        let (TaskRecord { gpu, workload: task, .. }, Blueprint { arch, kind }) =
            (record, record.kernel.config()?);
        if !arch.runs_on(gpu.capability) {
            return Err(format!("a GPU of capability {} does not run {arch}", gpu.capability));
        }
        // Only those are known to have the expression's types.
        let Some(rival) =
            self.rivals(*task, gpu.capability).find(|rival| arch.is_at_least(rival.blueprint.arch))
        else {
            return Err(format!("{arch} is older than any arch that it is declared for"));
        };
        let blueprint = Blueprint { arch, kind: kind.named_as(rival.blueprint.kind) };
        let kernel = self
            .plans
            .iter()
            .position(|plan| plan.blueprint == blueprint)
            .unwrap_or(self.plans.len());
        if kernel == MAX_KERNELS {
            return Err(format!("the set has reached its limit of {MAX_KERNELS} kernels"));
        } else if kernel == self.plans.len() {
            self.plans.push(Plan::tuned(blueprint));
            self.tuned_plans += 1;
        }
        self.hints.push(TunedEntry {
            gpu: *gpu,
            workload: task.class(),
            kernel,
            split: Split::Auto,
            basis: record.clock.basis(),
        });
        Ok(())
    }

    /// As if it had been baked into this process. `own` picks out the kind that it has.
    pub(crate) fn leak<K: BakedKernel<Workload = u64>>(
        &self,
        own: fn(Leaked) -> Option<&'static K>,
    ) -> KernelTable<K> {
        let kernels: Vec<_> = self.plans.iter().map(Plan::leak).filter_map(own).collect();
        KernelTable {
            kernels: kernels.leak(),
            declared: self.declared().len(),
            index: &[],
            tuned: self.hints.clone().leak(),
        }
    }
}
