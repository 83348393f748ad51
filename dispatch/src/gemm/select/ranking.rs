//! Every kernel that can run a product, best first, with no storage for the list.

use super::filter::covers;
use super::forced::Selection;
use super::{Ranked, Table, judge};
use crate::estimate::Constants;
use crate::gemm::Kernel;
use crate::gemm::problem::{Gemm, Problem};
use crate::hardware::Device;
use crate::mismatch::Mismatch;
use crate::select::SelectError;

/// Each step looks for the best of those that come after the last one.
#[derive(Clone, Copy)]
pub struct Ranking<'a> {
    table: Table<'a>,
    problem: Problem<'static>,
    class: Option<u8>,
    tuned: Option<Selection>,
    started: bool,
    last: Option<Ranked>,
}

impl<'a> Table<'a> {
    /// The order in which selection would take them. It is never empty.
    pub const fn rank(self, device: &Device, gemm: &Gemm) -> Result<Ranking<'a>, SelectError> {
        if let Err(error) = self.select(device, gemm) {
            return Err(error);
        }
        let problem = Problem::new(&Constants::CURRENT, device, gemm);
        let class = self.invariant_class(&problem);
        let tuned = self.look_up(&problem, class);
        Ok(Ranking { table: self, problem, class, tuned, started: false, last: None })
    }
}

impl Ranking<'_> {
    /// The tuned kernel if there is one, and then the others as the model ranks them.
    pub const fn next_best(&mut self) -> Option<Selection> {
        if !core::mem::replace(&mut self.started, true) && self.tuned.is_some() {
            return self.tuned;
        }
        let (table, problem) = (&self.table, &self.problem);
        let (mut best, mut matches) = (None, table.matches(problem));
        while let Some(place) = matches.next() {
            if let Ok(estimate) = judge(table.kernels[place], problem, self.class, problem.split)
                && let ranked = (Ranked { place, estimate })
                && !matches!(&self.last, Some(last) if !table.precedes(last, &ranked))
                && !matches!(&best, Some(leader) if table.precedes(leader, &ranked))
                && !self.is_tuned(table.kernels[place])
            {
                best = Some(ranked);
            }
        }
        let Some(ranked) = &best else { return None };
        self.last = best;
        Some(table.pick(ranked, problem))
    }

    const fn is_tuned(&self, kernel: &Kernel) -> bool {
        matches!(&self.tuned, Some(tuned) if tuned.kernel.id() == kernel.id())
    }

    /// Each declared kernel that is not in the ranking, and why.
    pub fn passed_over(&self) -> impl Iterator<Item = (&'static Kernel, Mismatch)> {
        let Self { table, problem, class, .. } = self;
        table.kernels[..table.declared].iter().filter_map(move |&kernel| {
            let mismatch = judge(kernel, problem, *class, problem.split).err()?;
            // Given the right types, its shape says more than whatever else is wrong.
            let is_for_others = kernel.config().shape.is_some_and(|shape| !covers(&shape, problem));
            let is_near = mismatch.is_nearer_than(Mismatch::IndexedRows);
            Some((kernel, if is_near && is_for_others { Mismatch::Shape } else { mismatch }))
        })
    }
}
