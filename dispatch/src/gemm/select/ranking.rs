//! Every kernel that can run a product, best first, with no storage for the list.

use super::{Ranked, evaluate};
use crate::estimate::Constants;
use crate::gemm::{Gemm, Kernel, Problem};
use crate::hardware::Device;
use crate::mismatch::Mismatch;
use crate::table::{KernelTable, Selection};

/// Each step looks for the best of those that come after the last one.
#[derive(Clone, Copy)]
pub struct Ranking {
    table: KernelTable<Kernel>,
    problem: Problem<'static>,
    class: Option<u8>,
    tuned: Option<Selection<Kernel>>,
    started: bool,
    last: Option<Ranked>,
}

impl Ranking {
    /// For a valid product.
    pub(crate) const fn new(table: KernelTable<Kernel>, device: &Device, gemm: &Gemm) -> Self {
        let problem = Problem::new(&Constants::CURRENT, device, gemm);
        let class = table.invariant_class(&problem);
        let tuned = table.look_up(&problem, class);
        Self { table, problem, class, tuned, started: false, last: None }
    }

    /// The tuned kernel if there is one, and then the others as the model ranks them.
    pub const fn next_best(&mut self) -> Option<Selection<Kernel>> {
        if !core::mem::replace(&mut self.started, true) && self.tuned.is_some() {
            return self.tuned;
        }
        let table = &self.table;
        let problem = &self.problem;
        let mut best = None;
        let mut matches = table.matches(problem);
        while let Some(place) = matches.next() {
            if let Ok(estimate) = evaluate(table.kernels[place], problem, self.class, problem.split)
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
        Some(table.selection(ranked, problem))
    }

    const fn is_tuned(&self, kernel: &Kernel) -> bool {
        matches!(&self.tuned, Some(tuned) if tuned.kernel.id() == kernel.id())
    }

    /// Each declared kernel that is not in the ranking, and why.
    pub fn passed_over(&self) -> impl Iterator<Item = (&'static Kernel, Mismatch)> {
        let Self { table, problem, class, .. } = self;
        table.declared_kernels().iter().filter_map(move |&kernel| {
            let mismatch = evaluate(kernel, problem, *class, problem.split).err()?;
            // Given the right types, its shape says more than whatever else is wrong.
            let is_for_others =
                kernel.config().shape.is_some_and(|shape| !problem.is_within(&shape));
            let is_near = mismatch.is_nearer_than(Mismatch::IndexedRows);
            Some((kernel, if is_near && is_for_others { Mismatch::Shape } else { mismatch }))
        })
    }
}
