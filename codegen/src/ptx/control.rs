//! What happens at run time: variables, branches and loops.
//!
//! A method that takes a body is compiled again for each of its callers, so it leaves the work to one
//! that opens the block and one that closes it.

use std::fmt;
use std::ops::Range;

use super::{Builder, IntoValue, Pred, Scalar, U32, Value};

/// A register that can be written again.
#[derive(Clone, Copy)]
pub(crate) struct Var<'k, T>(pub(super) Value<'k, T>);

impl<'k, T: Scalar> Var<'k, T> {
    /// A copy of the present contents, which a later `set` leaves alone. ptxas removes the move.
    #[track_caller]
    pub(crate) fn get(self) -> Value<'k, T> {
        let copy = Var(self.0.k.register());
        copy.set(self.0);
        copy.0
    }

    #[track_caller]
    pub(crate) fn set(self, value: impl IntoValue<'k, T>) {
        let value = value.into_value(self.0.k);
        self.0.k.emit(format_args!("mov.{} {},{value}", T::TYPE, self.0));
    }
}

/// A place to jump to.
#[derive(Clone, Copy)]
pub(super) struct Label(u32);

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "$L{}", self.0)
    }
}

/// Code under a condition, while it is being written.
enum Branch {
    /// The condition is known to hold.
    Taken,
    SkippedTo(Label),
}

/// A loop is tested at the bottom, so that an iteration costs one branch.
struct LoopTail<'k> {
    top: Label,
    bottom: Label,
    counter: U32<'k>,
    step: U32<'k>,
    end: U32<'k>,
}

impl Builder {
    #[track_caller]
    pub(crate) fn var<'k, T: Scalar>(&'k self, initial: impl IntoValue<'k, T>) -> Var<'k, T> {
        let var = Var(self.register());
        var.set(initial);
        var
    }

    /// One that something will write before anything reads it.
    pub(crate) fn unset_var<T: Scalar>(&self) -> Var<'_, T> {
        Var(self.register())
    }

    #[track_caller]
    pub(crate) fn when(&self, condition: Pred<'_>, body: impl FnOnce()) {
        if let Some(branch) = self.open_branch(condition) {
            body();
            self.close_branch(branch);
        }
    }

    #[track_caller]
    pub(crate) fn if_else(
        &self,
        condition: Pred<'_>,
        then: impl FnOnce(),
        otherwise: impl FnOnce(),
    ) {
        if let Some(holds) = condition.known() {
            return if holds { then() } else { otherwise() };
        }
        let end = self.label();
        let skipped = self.skip_unless(condition);
        then();
        self.open_otherwise(skipped, end);
        otherwise();
        self.close_branch(Branch::SkippedTo(end));
    }

    /// A loop that stays one: unrolling is done in Rust. The end plus `step` must not wrap.
    #[track_caller]
    pub(crate) fn for_range<'k>(
        &'k self,
        range: Range<impl IntoValue<'k, u32>>,
        step: impl IntoValue<'k, u32>,
        body: impl FnOnce(U32<'k>),
    ) {
        let (start, end) = (range.start.into_value(self), range.end.into_value(self));
        if let Some((index, tail)) = self.open_loop(start..end, step.into_value(self)) {
            body(index);
            self.close_loop(tail);
        }
    }

    /// Runs `body` once, and again for as long as it returns true.
    #[track_caller]
    pub(crate) fn repeat<'k>(&'k self, body: impl FnOnce() -> Pred<'k>) {
        let top = self.label();
        self.place(top);
        self.open_block();
        self.emit_if(body(), format_args!("bra {top}"));
        self.close_block();
    }

    /// Nothing, if the condition never holds.
    #[track_caller]
    fn open_branch(&self, condition: Pred<'_>) -> Option<Branch> {
        match condition.known() {
            Some(holds) => holds.then_some(Branch::Taken),
            None => Some(self.skip_unless(condition)),
        }
    }

    #[track_caller]
    fn skip_unless(&self, condition: Pred<'_>) -> Branch {
        let end = self.label();
        self.emit(format_args!("@!{condition} bra {end}"));
        self.open_block();
        Branch::SkippedTo(end)
    }

    /// Ends a branch with a jump to `end`, and starts what runs in its place.
    #[track_caller]
    fn open_otherwise(&self, then: Branch, end: Label) {
        self.emit(format_args!("bra {end}"));
        self.close_branch(then);
        self.open_block();
    }

    #[track_caller]
    fn close_branch(&self, branch: Branch) {
        if let Branch::SkippedTo(end) = branch {
            self.close_block();
            self.place(end);
        }
    }

    /// The index, unless the range is known to be empty. A loop that runs only once has no tail.
    #[track_caller]
    fn open_loop<'k>(
        &'k self,
        Range { start, end }: Range<U32<'k>>,
        step: U32<'k>,
    ) -> Option<(U32<'k>, Option<LoopTail<'k>>)> {
        if let (Some(first), Some(end), Some(step)) = (start.known(), end.known(), step.known())
            && end.saturating_sub(first) <= step
        {
            return (first < end).then_some((start, None));
        }
        let (top, bottom, counter) = (self.label(), self.label(), self.var(start));
        let entered = start.lt(end);
        if entered.known().is_none() {
            self.emit(format_args!("@!{entered} bra {bottom}"));
        }
        self.place(top);
        self.emit(format_args!(".pragma \"nounroll\""));
        let index = counter.get();
        self.open_block();
        Some((index, Some(LoopTail { top, bottom, counter: counter.0, step, end })))
    }

    #[track_caller]
    fn close_loop(&self, tail: Option<LoopTail<'_>>) {
        let Some(LoopTail { top, bottom, counter, step, end }) = tail else { return };
        self.close_block();
        let again = self.register::<bool>();
        self.emit(format_args!("add.u32 {counter},{counter},{step}"));
        self.emit(format_args!("setp.lt.u32 {again},{counter},{end}"));
        self.emit(format_args!("@{again} bra {top}"));
        self.place(bottom);
    }

    pub(super) fn label(&self) -> Label {
        let labels = &mut self.body.borrow_mut().labels;
        *labels += 1;
        Label(*labels)
    }

    #[track_caller]
    pub(super) fn place(&self, label: Label) {
        self.push(format!("{label}:"));
    }
}
