//! Costly values that several passes over a row need, and that the first can keep for the others.

use tilebake_dispatch::DType;

use super::{Function, Operation, Program, Step, Variation};

/// The plain steps that a costly one is worth.
const COSTLY_STEPS: usize = 12;

/// One that a pass keeps.
pub(crate) struct Kept {
    /// The first pass that needs it.
    pub(crate) pass: usize,
    pub(crate) dtype: DType,
    /// It gives the value. Passes number their parameters alike, so in each it has these steps.
    program: Program,
}

impl Step {
    /// Whether it is done for each item, and takes much longer than a store and a load.
    fn is_costly(&self, variation: Variation) -> bool {
        use Function::{
            Cos, Erf, Exp, Exp2, Gelu, GeluTanh, Ln, Log2, Powf, Sigmoid, Silu, Sin, Tanh,
        };
        let costly =
            [Powf, Exp, Exp2, Ln, Log2, Sin, Cos, Tanh, Erf, Sigmoid, Silu, Gelu, GeluTanh];
        variation != Variation::Uniform
            && matches!(self.operation, Operation::Call(function) if costly.contains(&function))
    }
}

impl Kept {
    /// Those of some passes, in order.
    pub(crate) fn among(
        passes: &[&Program],
        parameter: impl Fn(usize) -> Variation + Copy,
    ) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for (later, program) in passes.iter().enumerate() {
            let variations = program.variations(parameter);
            let mut rest = (*program).clone();
            // From the results back, since what only leads to a kept value is not needed again.
            for (value, step) in program.steps.iter().enumerate().rev() {
                if step.is_costly(variations[value])
                    && rest.needs(&rest.results)[value]
                    && let Some(dtype) = step.dtype
                    && let own = program.giving(&[value])
                    && let Some(pass) =
                        passes[..later].iter().position(|pass| pass.find(&own).is_some())
                {
                    rest.steps[value].operands.clear();
                    if all.iter().all(|kept| !kept.program.is_same(&own)) {
                        all.push(Self { pass, dtype, program: own });
                    }
                }
            }
        }
        all
    }
}

impl Program {
    /// Whether it calls a costly function for each item.
    pub(crate) fn is_costly(&self, parameter: impl Fn(usize) -> Variation) -> bool {
        self.steps.iter().zip(self.variations(parameter)).any(|(step, own)| step.is_costly(own))
    }

    /// Roughly the instructions that it takes for each item.
    pub(crate) fn cost(&self, parameter: impl Fn(usize) -> Variation) -> usize {
        let cost = |(step, own): (&Step, _)| {
            if step.is_costly(own) { COSTLY_STEPS } else { usize::from(own != Variation::Uniform) }
        };
        self.steps.iter().zip(self.variations(parameter)).map(cost).sum()
    }

    /// This pass with a further result for each value that it keeps, and with a parameter for each that
    /// an earlier pass has kept. Those are numbered from `parameters`, as all the kept values are.
    pub(crate) fn with_kept(&self, pass: usize, all: &[Kept], parameters: usize) -> Self {
        let mut program = self.clone();
        for (position, kept) in (parameters..).zip(all) {
            match self.find(&kept.program) {
                Some(value) if kept.pass == pass => program.results.push(value),
                Some(value) => program.steps[value].become_parameter(position),
                None => {}
            }
        }
        program.giving(&program.results)
    }

    /// Whether it has the same steps. Literals are compared by their bits.
    fn is_same(&self, other: &Self) -> bool {
        let key = |step: &Step| match step.operation {
            Operation::Constant(value) => {
                Step { operation: Operation::Whole(value.to_bits() as i64), ..step.clone() }
            }
            _ => step.clone(),
        };
        self.steps.iter().map(key).eq(other.steps.iter().map(key))
    }

    /// The value that another program gives.
    fn find(&self, other: &Self) -> Option<usize> {
        let last = other.steps.last()?.operation;
        (0..self.steps.len()).find(|&value| {
            self.steps[value].operation == last && self.giving(&[value]).is_same(other)
        })
    }
}
