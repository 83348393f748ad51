//! A product that is ready to run.

use std::sync::Arc;

use tilebake_dispatch::{Gemm, Operand};

use super::job::{GroupedJob, Job, OnTile};
use super::{
    Call, Context, Finished, Inputs, Packed, Problem, Schedule, ScheduleTuning, Tile, Weights,
};
use crate::element::Slice;
use crate::{Element, Error, Workspace};

/// A product with its schedule. It borrows no slice, and can be shared between threads.
#[derive(Clone, Debug)]
pub struct Plan {
    context: Context,
    /// For a B as it is stored, and for a packed one.
    pub(crate) variants: [Variant; 2],
    /// The one that it was planned with. Without it, each group has the one that suits its rows.
    pub(crate) demanded: Option<Schedule>,
}

#[derive(Clone, Debug)]
pub(crate) struct Variant {
    pub(crate) problem: Problem,
    schedule: Schedule,
    pub(crate) tuning: Option<Arc<ScheduleTuning>>,
}

impl Plan {
    pub(crate) fn new(context: Context, choose: impl Fn(&Problem) -> Schedule) -> Self {
        let problem = context.problem();
        let variants = [false, true].map(|is_packed| {
            let problem = Problem { is_packed, ..problem };
            Variant { problem, schedule: choose(&problem), tuning: None }
        });
        Self { context, variants, demanded: None }
    }

    /// The product that it computes.
    pub fn gemm(&self) -> Gemm {
        self.context.gemm
    }

    /// How it runs on quantised weights, or on a B that is not packed. Under a tuner, that is the winner
    /// once there is one. For a grouped product, it is that of groups with equal rows.
    pub fn schedule(&self) -> Schedule {
        let is_packed = self.gemm().weights().is_some();
        let Variant { problem, schedule, tuning } = &self.variants[usize::from(is_packed)];
        let winner = tuning.as_deref().and_then(ScheduleTuning::winner);
        winner.map_or(*schedule, |winner| winner.fitted(problem))
    }

    fn panel_width(&self) -> usize {
        self.variants[0].problem.panel_width()
    }

    /// Copies B into the order in which the micro-kernels read it, so that no call has to.
    ///
    /// # Errors
    ///
    /// If B does not suit the plan, the product is column-major, or memory has run out.
    pub fn pack<T: Element>(&self, b: &[T]) -> Result<Packed, Error> {
        Packed::dense(&self.context.gemm, Operand::B, Slice::new(b), self.panel_width())
    }

    /// The same for the second B, which may have a pitch and strides of its own.
    ///
    /// # Errors
    ///
    /// As for [`Self::pack`].
    pub fn pack_second<T: Element>(&self, b: &[T]) -> Result<Packed, Error> {
        Packed::dense(&self.context.gemm, Operand::SecondB, Slice::new(b), self.panel_width())
    }

    /// Computes D = alpha A B + beta D. With a 16-bit B, A may also be f32 or bf16.
    ///
    /// # Errors
    ///
    /// If a slice has the wrong type or is too short, or the product takes more operands.
    pub fn run<A: Element, D: Element>(
        &self,
        scratch: &mut Workspace,
        a: &[A],
        b: &(impl Weights + ?Sized),
        d: &mut [D],
    ) -> Result<(), Error> {
        self.run_with(scratch, Inputs::new(a, b), d)
    }

    /// Computes D = alpha A B + beta C, leaving C as it is.
    ///
    /// # Errors
    ///
    /// As for [`Self::run`].
    pub fn run_with_c<A: Element, D: Element>(
        &self,
        scratch: &mut Workspace,
        a: &[A],
        b: &(impl Weights + ?Sized),
        c: &[D],
        d: &mut [D],
    ) -> Result<(), Error> {
        self.run_with(scratch, Inputs::new(a, b).with_c(c), d)
    }

    /// Computes a product that has more inputs: those of an epilogue, or a table of rows or groups.
    ///
    /// # Errors
    ///
    /// If the inputs are not exactly those that the product takes, each of its type and length.
    pub fn run_with<D: Element>(
        &self,
        scratch: &mut Workspace,
        inputs: Inputs<'_>,
        d: &mut [D],
    ) -> Result<(), Error> {
        self.execute(scratch, &inputs, Slice::writable(d), None)
    }

    /// As [`Self::run_with`], and calls `then` on each tile of D, on the thread that has finished it.
    ///
    /// # Errors
    ///
    /// As for [`Self::run_with`].
    ///
    /// # Panics
    ///
    /// If `then` does. D is then partly written.
    pub fn run_then<D: Element>(
        &self,
        scratch: &mut Workspace,
        inputs: Inputs<'_>,
        d: &mut [D],
        then: impl Fn(Tile<'_, D>) + Sync,
    ) -> Result<(), Error> {
        // SAFETY: the blocks are those of `d`.
        let then = |block: Finished<'_>| then(unsafe { Tile::new(block) });
        self.execute(scratch, &inputs, Slice::writable(d), Some(&then))
    }

    pub(crate) fn execute(
        &self,
        scratch: &mut Workspace,
        inputs: &Inputs<'_>,
        d: Slice<'_>,
        then: Option<&OnTile<'_>>,
    ) -> Result<(), Error> {
        let call = Call::new(&self.context.gemm, inputs, d, self.panel_width())?;
        let Variant { problem, schedule, tuning } = &self.variants[usize::from(call.is_packed())];
        if [problem.m, problem.n, problem.count].contains(&0) {
            return Ok(());
        } else if let Some(groups) = call.groups {
            let Self { ref context, demanded, .. } = *self;
            return GroupedJob { context, problem, demanded, call: &call, groups, then }
                .run(scratch);
        }
        let turn = tuning.as_deref().map(ScheduleTuning::turn);
        let schedule = turn.as_ref().map_or(*schedule, |turn| turn.schedule.fitted(problem));
        let job = Job::new(&self.context, problem, schedule, &call, scratch, then)?;
        match turn {
            Some(turn) => turn.time(problem, || job.run()),
            None => job.run(),
        }
        Ok(())
    }
}
