//! Looking a product up among a table's tuned entries.

use super::evaluate;
use crate::compare::{max, min};
use crate::estimate::{Constants, Split};
use crate::gemm::{GemmConfig, Kernel, Problem, Workload, reserved_workspace_bytes, search_below};
use crate::hardware::{Device, GpuKey, Hardware};
use crate::table::{Basis, KernelTable, Selection, TunedEntry};

/// A tuned split may take this much workspace, even if the model's splits never would.
const TUNED_WORKSPACE_BYTES: u64 = 64 << 20;

impl TunedEntry<Workload> {
    /// What a table is sorted by.
    pub const fn order(&self) -> u64 {
        (self.workload.shape.n[0] as u64) << 32 | self.workload.shape.k[0] as u64
    }
}

/// The most workspace that a tuned entry may ask for.
pub const fn tuned_workspace_limit(config: &GemmConfig, gpu: &Hardware) -> u64 {
    max(reserved_workspace_bytes(config, gpu), TUNED_WORKSPACE_BYTES)
}

impl KernelTable<Kernel> {
    /// The most that the entries for this GPU need. Only a count of parts can exceed what is kept for
    /// its kernel anyway, and its need grows with m and the batch.
    pub(crate) const fn tuned_workspace_bytes(&self, device: &Device) -> u64 {
        let mut most = 0;
        const_for!(entry @ TunedEntry { workload, kernel, split, .. }, self.tuned, {
            if entry.is_for(&device.hardware) && matches!(split, Split::Parts(2..)) {
                let Kernel { profile, .. } = self.kernels[*kernel];
                let problem = &Problem::new(&Constants::CURRENT, device, &workload.largest());
                let needed = match search_below(profile, problem, *split, f64::INFINITY) {
                    Ok(estimate) => estimate.workspace_bytes,
                    Err(_) => u64::MAX,
                };
                most = max(most, min(needed, tuned_workspace_limit(&profile.config, &device.hardware)));
            }
        });
        most
    }

    pub(crate) const fn look_up(
        &self,
        problem: &Problem<'_>,
        class: Option<u8>,
    ) -> Option<Selection<Kernel>> {
        if !problem.is_ordinary {
            return None;
        }
        let gpu = GpuKey::of(&problem.gpu);
        let wanted = problem.n << 32 | problem.k;
        let (mut at, mut end) = (0, self.tuned.len());
        while at < end {
            let middle = at + (end - at) / 2;
            (at, end) =
                if self.tuned[middle].order() < wanted { (middle + 1, end) } else { (at, middle) };
        }
        while at < self.tuned.len() && self.tuned[at].order() == wanted {
            let TunedEntry { kernel, split, basis, .. } = self.tuned[at];
            if self.tuned[at].gpu.is(gpu)
                && self.tuned[at].workload.holds(problem)
                && let Some(selection) = follow(self.kernels[kernel], split, basis, problem, class)
            {
                return Some(selection);
            }
            at += 1;
        }
        None
    }
}

/// An entry's kernel, if it can run the product on the caller's terms, in the workspace that a set keeps.
const fn follow(
    kernel: &'static Kernel,
    split: Split,
    basis: Basis,
    problem: &Problem<'_>,
    class: Option<u8>,
) -> Option<Selection<Kernel>> {
    match evaluate(kernel, problem, class, split) {
        Ok(estimate)
            if estimate.workspace_bytes <= tuned_workspace_limit(kernel.config(), &problem.gpu)
                && (estimate.parts() == 1 || !problem.batch_invariant) =>
        {
            Some(Selection { kernel, estimate, split, basis })
        }
        _ => None,
    }
}
