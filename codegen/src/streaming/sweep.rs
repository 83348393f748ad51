//! The offline tuner's candidates for a transform or an SpMV.

use tilebake_dispatch::internal::{KernelTable, Method, Policy, Selection, TransformOverrides};
use tilebake_dispatch::{
    Arch, Device, SelectError, Spmv, SpmvAlgorithm, Transform, TransformAlgorithm,
};

use super::{Blueprint, Kind, Plan, Task};
use crate::KernelSet;
use crate::ops::transform;

/// A kernel that is to be timed.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Entrant {
    pub name: String,
    pub blueprint: Blueprint,
    /// Whether the set offers it without tuning.
    pub is_declared: bool,
}

impl KernelSet {
    /// Each declared transform, in each of its types, at each of its lengths.
    pub fn transform_tasks(&self) -> Vec<Task> {
        self.lengths.iter().copied().map(Task::Transform).collect()
    }

    /// Each pairing of types that has SpMV kernels.
    pub fn spmv_types(&self) -> Vec<Spmv> {
        let mut types = Vec::new();
        for plan in self.spmvs.declared() {
            if let Kind::Spmv(spmv, _) = plan.blueprint.kind
                && !types.contains(&spmv)
            {
                types.push(spmv);
            }
        }
        types
    }

    /// Up to `most` kernels for a task: the set's own pick, its other kernels, and then new ones for
    /// the newest declared arch. With them comes the microseconds that the model gives the first.
    pub fn entrants(
        &self,
        device: Device,
        task: Task,
        most: usize,
    ) -> Result<(Vec<Entrant>, f64), SelectError> {
        let (rack, (pick, estimate)) = match task {
            Task::Transform(transform) => {
                let table = KernelTable { tuned: &[], ..self.leak_transforms() };
                let Selection { kernel, estimate, .. } = table.select(&device, transform)?;
                (&self.transforms, (kernel.name(), estimate))
            }
            Task::Spmv(spmv, pattern) => {
                let table = KernelTable { tuned: &[], ..self.leak_spmvs() };
                let Selection { kernel, estimate, .. } = table.select(&device, spmv, pattern)?;
                (&self.spmvs, (kernel.name(), estimate))
            }
        };
        let mut plans: Vec<_> = rack.rivals(task, device.capability()).cloned().collect();
        plans.sort_by_key(|plan| plan.name() != pick);
        let (declared, own) = (plans.len(), plans[0].blueprint);
        let arch = plans.iter().map(|plan| plan.blueprint.arch).fold(own.arch, Arch::max);

        let kinds = match own.kind {
            Kind::Transform(transform, _) => policies(arch, transform)
                .into_iter()
                .map(|policy| Kind::Transform(transform, policy))
                .collect(),
            Kind::Spmv(spmv, _) => {
                methods().map(|method| Kind::Spmv(spmv, method)).collect::<Vec<_>>()
            }
        };
        for blueprint in kinds.into_iter().map(|kind| Blueprint { arch, kind }) {
            if plans.iter().all(|plan| plan.blueprint != blueprint) {
                plans.push(Plan::tuned(blueprint));
            }
        }
        let entrant = |(place, plan): (usize, &Plan)| Entrant {
            name: plan.name(),
            blueprint: plan.blueprint,
            is_declared: place < declared,
        };
        Ok((plans.iter().enumerate().take(most).map(entrant).collect(), estimate.microseconds()))
    }
}

fn methods() -> impl Iterator<Item = Method> {
    SpmvAlgorithm::ALL.iter().copied().flat_map(Method::all)
}

/// Every combination of the knobs that can be built, those that change the fewest first.
fn policies(arch: Arch, transform: Transform) -> Vec<Policy> {
    let (usual, widest) = (arch.bytes_in_flight(), transform.footprint().widest_vector());
    let mut all = vec![TransformOverrides::NONE];
    let mut vary = |values: &[u32], knob: fn(&mut TransformOverrides) -> &mut Option<u32>| {
        for (base, &value) in
            all.clone().into_iter().flat_map(|base| values.iter().map(move |value| (base, value)))
        {
            let mut wishes = base;
            *knob(&mut wishes) = Some(value);
            all.push(wishes);
        }
    };
    vary(&[2 * usual, usual / 2, 4 * usual], |wishes| &mut wishes.bytes_in_flight);
    vary(&[128, 256, 512], |wishes| &mut wishes.threads);
    vary(&[1, 2, 4, 8], |wishes| &mut wishes.unroll);
    vary(&[widest.div_ceil(2)], |wishes| &mut wishes.vector);
    vary(&[64, 256], |wishes| &mut wishes.prefetch_stride);
    all.sort_by_key(|wishes| {
        [
            wishes.bytes_in_flight,
            wishes.threads,
            wishes.unroll,
            wishes.vector,
            wishes.prefetch_stride,
        ]
        .iter()
        .flatten()
        .count()
    });

    let with_algorithms = |wishes: TransformOverrides| {
        // The others prefetch only at their edges.
        let is_felt = move |&&algorithm: &&_| {
            wishes.prefetch_stride.is_none() || algorithm == TransformAlgorithm::Prefetch
        };
        TransformAlgorithm::ALL
            .iter()
            .filter(is_felt)
            .map(move |&algorithm| TransformOverrides { algorithm: Some(algorithm), ..wishes })
    };
    all.into_iter()
        .flat_map(with_algorithms)
        .filter_map(|wishes| transform::fit(arch, transform, &wishes).ok())
        .collect()
}
