//! Long calls of a costly closure that takes one 16-bit item to another.
//!
//! Such a closure has only 65,536 answers. The call has its loop work them all out, and then looks each
//! item up, so the bits are those that the loop would have written.

use std::array;

use tilebake_dispatch::internal::ROW_SHARES;

use super::Span;
use super::job::Job;
use super::span::Reductions;
use super::table::{Loop, run_loop};
use crate::threads::StandardMode;
use crate::vector::{Answers, Kernel, Unit};

/// The items of each thread that repay working out the answers, and bringing them into its cache.
const LEAST_ITEMS: usize = 1 << 19;

impl Job<'_> {
    pub(super) fn repays_tabulating(&self) -> bool {
        self.call.rows * self.call.columns / self.plan.executor.threads() >= LEAST_ITEMS
    }

    /// It is apart, so that only such calls have the answers in their frame.
    #[inline(never)]
    pub(super) fn run_tabulated(&self, items: Loop, input: usize) {
        let mut answers: Answers = array::from_fn(|bits| bits as u16);
        let reductions = Reductions::default();
        let _mode = StandardMode::enter();
        let mut span = self.call.span(&reductions, None);
        let start = answers.as_mut_ptr().cast();
        (span.targets[0].start, span.sources[input].start) = (start, start);
        span.columns = 0..answers.len();
        // SAFETY: the instructions were detected. Its only input and output are now the answers.
        unsafe { items(self.plan.isa, &span) };

        let call = self.call.answered_by(&answers, input);
        Job { plan: self.plan, call: &call, items: Some(run_loop::<LookUp>) }.run_loops();
    }
}

struct LookUp;

impl Kernel<Span<'_>> for LookUp {
    #[inline(always)]
    fn run(unit: impl Unit, span: &Span) {
        let Some((answers, input)) = span.answers else { unreachable!("the call is tabulated") };
        for group in span.groups() {
            let items = span.read::<u16>(unit, input, group, 0..ROW_SHARES);
            span.write(unit, 0, group, unit.look_up(answers, items));
        }
    }
}
