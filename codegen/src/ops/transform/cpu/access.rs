//! How each loop of a transform moves its items.

use std::ops::Range;

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::ROW_SHARES;

use super::Writer;
use crate::expression::{Program, Variation};
use crate::ops::transform::kinds::Input;

/// The steps of a program that rounding and storing an output is worth.
const STORE_STEPS: usize = 3;

pub(super) struct Access {
    /// Its program for a row that has room for the kept values.
    pub(super) keeping: Program,
    /// Whether it may take a group's items in any order of lanes.
    pub(super) is_unordered: bool,
    /// For each input, the shares of the next row that it prefetches.
    pub(super) shares: Vec<Range<usize>>,
}

impl Writer {
    /// One for each loop. If `outputs` has any types, the last loop writes items of those.
    ///
    /// The loops that read an input share its next row in proportion to their work, so that memory is
    /// equally busy in all of them.
    pub(super) fn accesses(&self, loops: &[&Program], outputs: &[DType]) -> Vec<Access> {
        let mut programs = Vec::new();
        let mut costs = Vec::new();
        for (nth, program) in loops.iter().enumerate() {
            let program = program.with_kept(nth, &self.kept, self.first_kept());
            let stores = if nth + 1 == loops.len() { outputs.len() } else { 0 };
            costs.push(program.cost(|position| self.variation(position)) + STORE_STEPS * stores);
            programs.push(program);
        }
        let shares_before = |end: usize, position: usize| {
            let work = |end| -> usize {
                (0..end).filter(|&nth| programs[nth].uses(position)).map(|nth| costs[nth]).sum()
            };
            let all = work(loops.len()).max(1);
            (ROW_SHARES * work(end) + all / 2) / all
        };
        let access = |nth: usize| Access {
            keeping: programs[nth].clone(),
            is_unordered: nth + 1 == loops.len() && self.has_only_bf16(loops[nth], outputs),
            shares: (0..self.declaration.inputs.len())
                .map(|position| shares_before(nth, position)..shares_before(nth + 1, position))
                .collect(),
        };
        (0..loops.len()).map(access).collect()
    }

    /// Whether all that differs between a loop's lanes comes from bf16 items, and goes to such items.
    /// Those are converted faster if they need not be in order.
    fn has_only_bf16(&self, program: &Program, outputs: &[DType]) -> bool {
        let suits = |position| {
            self.variation(position) == Variation::Uniform
                || matches!(self.declaration.inputs[position], Input::Given(..))
                    && self.parameter(position).1 == DType::Bf16
        };
        self.kept.is_empty()
            && !outputs.is_empty()
            && outputs.iter().all(|&dtype| dtype == DType::Bf16)
            && (0..self.parameters()).filter(|&position| program.uses(position)).all(suits)
    }
}
