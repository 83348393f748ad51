//! What happens at run time: variables, branches and loops.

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
        match condition.known() {
            Some(true) => body(),
            Some(false) => {}
            None => {
                let end = self.label();
                self.emit(format_args!("@!{condition} bra {end}"));
                self.block(body);
                self.push(format!("{end}:"));
            }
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
        self.when(condition, || {
            then();
            self.emit(format_args!("bra {end}"));
        });
        self.block(otherwise);
        self.push(format!("{end}:"));
    }

    /// A loop that stays one: unrolling is done in Rust. The end plus `step` must not wrap.
    #[track_caller]
    pub(crate) fn for_range<'k>(
        &'k self,
        range: Range<impl IntoValue<'k, u32>>,
        step: impl IntoValue<'k, u32>,
        body: impl FnOnce(U32<'k>),
    ) {
        let [start, end] = [range.start, range.end].map(|bound| bound.into_value(self));
        let step = step.into_value(self);
        if let (Some(first), Some(end), Some(step)) = (start.known(), end.known(), step.known())
            && end.saturating_sub(first) <= step
        {
            return self.when(self.constant(first < end), || body(start));
        }
        // Tested at the bottom, so that an iteration costs one branch.
        let (top, bottom, counter) = (self.label(), self.label(), self.var(start));
        let entered = start.lt(end);
        if entered.known().is_none() {
            self.emit(format_args!("@!{entered} bra {bottom}"));
        }
        self.push(format!("{top}:"));
        self.emit(format_args!(".pragma \"nounroll\""));
        let index = counter.get();
        self.block(|| body(index));
        let again = self.register::<bool>();
        self.emit(format_args!("add.u32 {0},{0},{step}", counter.0));
        self.emit(format_args!("setp.lt.u32 {again},{},{end}", counter.0));
        self.emit(format_args!("@{again} bra {top}"));
        self.push(format!("{bottom}:"));
    }

    /// Runs `body` once, and again for as long as it returns true.
    #[track_caller]
    pub(crate) fn repeat<'k>(&'k self, body: impl FnOnce() -> Pred<'k>) {
        let top = self.label();
        self.push(format!("{top}:"));
        self.block(|| self.emit_if(body(), format_args!("bra {top}")));
    }

    pub(super) fn label(&self) -> String {
        let labels = &mut self.body.borrow_mut().labels;
        *labels += 1;
        format!("$L{labels}")
    }
}
