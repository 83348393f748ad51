//! How a program's values change along a row, and the reads of a table that go straight along one.

use tilebake_dispatch::DType;

use super::{Operation, Operator, Program, Step};

/// How a value changes from one item of a row to the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variation {
    /// Not at all.
    Uniform,
    /// It is an integer that goes up by one, unless it wraps.
    Counting,
    Any,
}

/// A read of a table at an index that counts up along a row, as in `table[token * width + c]`.
pub(crate) struct Gather {
    /// The position of the table among the parameters.
    pub(crate) table: usize,
    /// It gives the index, and has no reductions.
    pub(crate) index: Program,
}

impl Program {
    /// For each result, whether all the items of a row have the same.
    pub(crate) fn uniform_results(&self, parameter: impl Fn(usize) -> Variation) -> Vec<bool> {
        let variations = self.variations(parameter);
        self.results.iter().map(|&result| variations[result] == Variation::Uniform).collect()
    }

    /// Its gathers, and itself with a further parameter for each. They are numbered from `parameters`.
    pub(crate) fn without_gathers(
        &self,
        parameters: usize,
        parameter: impl Fn(usize) -> Variation,
    ) -> (Vec<Gather>, Self) {
        let whole = self.giving(&self.results);
        let variations = whole.variations(parameter);
        let mut steps = whole.steps.clone();
        let mut gathers = Vec::new();
        for step in &mut steps {
            if let Operation::Read(table) = step.operation
                && variations[step.operands[0]] == Variation::Counting
                && let index = whole.giving(&step.operands)
                && !index.has_reductions()
            {
                step.become_parameter(parameters + gathers.len());
                gathers.push(Gather { table, index });
            }
        }
        (gathers, Self { steps, results: whole.results })
    }

    /// For one that has no reductions: what it computes once for a whole row, and the rest, which takes
    /// those results as further parameters. They are numbered from `parameters`.
    pub(crate) fn hoisted(
        &self,
        parameters: usize,
        parameter: impl Fn(usize) -> Variation,
    ) -> [Self; 2] {
        let variations = self.variations(parameter);
        let is_worth_it = |&value: &usize| {
            let Step { operands, dtype, .. } = &self.steps[value];
            variations[value] == Variation::Uniform && dtype.is_some() && !operands.is_empty()
        };
        let mut rest = Self { steps: self.steps.clone(), results: self.results.clone() };
        let hoisted: Vec<_> = (0..self.steps.len()).filter(is_worth_it).collect();
        for (position, &value) in (parameters..).zip(&hoisted) {
            rest.steps[value].become_parameter(position);
        }
        [self.giving(&hoisted), rest.giving(&rest.results)]
    }

    pub(super) fn variations(&self, parameter: impl Fn(usize) -> Variation) -> Vec<Variation> {
        use Variation::{Any, Counting, Uniform};
        let mut all: Vec<Variation> = Vec::new();
        for step in &self.steps {
            let operands: Vec<_> = step.operands.iter().map(|&operand| all[operand]).collect();
            all.push(match (step.operation, &operands[..]) {
                (Operation::Parameter(position), _) => parameter(position),
                (Operation::Reduce(_), _) => Uniform,
                _ if operands.iter().all(|&operand| operand == Uniform) => Uniform,
                (Operation::Binary(Operator::Add), [Uniform, Counting] | [Counting, Uniform])
                | (Operation::Binary(Operator::Subtract), [Counting, Uniform])
                | (Operation::Select, [Uniform, Counting, Counting])
                // Widening would hide a wrap in the middle of a row.
                | (Operation::Cast(DType::I32), [Counting]) => Counting,
                _ => Any,
            });
        }
        all
    }
}
