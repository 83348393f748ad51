//! A program with reductions, as passes over a row that each have none.

use tilebake_dispatch::DType;

use super::{Operation, Program, Step};

/// What makes one number of a row's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reduction {
    Sum,
    Mean,
    Max,
    Min,
    /// The first column that has the maximum, or 0 if all are NaN. To a program it is an i32.
    ArgMax,
    ArgMin,
}

impl Reduction {
    pub(super) const ALL: [(Self, &str); 6] = [
        (Self::Sum, "row_sum"),
        (Self::Mean, "row_mean"),
        (Self::Max, "row_max"),
        (Self::Min, "row_min"),
        (Self::ArgMax, "row_argmax"),
        (Self::ArgMin, "row_argmin"),
    ];

    pub(crate) fn gives_column(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }
}

/// Its program gives a result for each reduction. Those of earlier passes are further parameters,
/// after the closure's own and in the order that they were made.
pub(crate) struct Pass {
    pub(crate) program: Program,
    /// With the type of its terms.
    pub(crate) reductions: Vec<(Reduction, DType)>,
}

impl Pass {
    /// The numbers that its reductions keep: a value each, and for some a column.
    pub(crate) fn slots(&self) -> u32 {
        self.reductions.iter().map(|(reduction, _)| 1 + u32::from(reduction.gives_column())).sum()
    }
}

impl Program {
    pub(crate) fn has_reductions(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.operation, Operation::Reduce(_)))
    }

    /// Whether it needs the value of a parameter.
    pub(crate) fn uses(&self, position: usize) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step.operation, Operation::Parameter(own) if own == position))
    }

    /// As few passes as can be, and the program that then gives the results.
    pub(crate) fn into_passes(mut self, mut parameters: usize) -> (Vec<Pass>, Self) {
        let mut passes = Vec::new();
        loop {
            self = self.giving(&self.results);
            // A reduction is ready once nothing that leads to it is another.
            let (mut waits, mut ready) = (Vec::new(), Vec::new());
            for (value, Step { operation, operands, .. }) in self.steps.iter().enumerate() {
                let is_waiting = operands.iter().any(|&operand| waits[operand]);
                waits.push(is_waiting || matches!(operation, Operation::Reduce(_)));
                if let Operation::Reduce(reduction) = *operation
                    && !is_waiting
                    && let Some(dtype) = self.steps[operands[0]].dtype
                {
                    ready.push((value, operands[0], (reduction, dtype)));
                }
            }
            if ready.is_empty() {
                return (passes, self);
            }
            let (terms, reductions): (Vec<_>, _) =
                ready.iter().map(|&(_, term, reduction)| (term, reduction)).unzip();
            passes.push(Pass { program: self.giving(&terms), reductions });
            for (value, ..) in ready {
                self.steps[value].become_parameter(parameters);
                parameters += 1;
            }
        }
    }

    /// With only the results whose numbers `is_kept` holds for.
    pub(crate) fn keeping(&self, is_kept: impl Fn(usize) -> bool) -> Self {
        let kept = (0..self.results.len()).filter(|&result| is_kept(result));
        self.giving(&kept.map(|result| self.results[result]).collect::<Vec<_>>())
    }

    /// For each step, whether it leads to these values.
    pub(super) fn needs(&self, results: &[usize]) -> Vec<bool> {
        let mut is_needed = vec![false; self.steps.len()];
        results.iter().for_each(|&result| is_needed[result] = true);
        for (value, step) in self.steps.iter().enumerate().rev() {
            if is_needed[value] {
                step.operands.iter().for_each(|&operand| is_needed[operand] = true);
            }
        }
        is_needed
    }

    /// Only the steps that lead to these values.
    pub(super) fn giving(&self, results: &[usize]) -> Self {
        let is_needed = self.needs(results);
        let renumber = |values: &[usize]| {
            values
                .iter()
                .map(|&value| is_needed[..value].iter().filter(|&&is| is).count())
                .collect()
        };
        let kept = self.steps.iter().zip(&is_needed).filter(|(_, is_needed)| **is_needed);
        Self {
            steps: kept
                .map(|(step, _)| Step { operands: renumber(&step.operands), ..*step })
                .collect(),
            results: renumber(results),
        }
    }
}
