//! What a closure's parameters and results mean when it is a transform.

use std::sync::{Mutex, MutexGuard, PoisonError};

use proc_macro2::TokenStream;
use syn::Type;
use tilebake_dispatch::internal::{
    DType, Expression, OutputSpec, Parameter, Placement, Role, Transform,
};

use super::kinds::{self, Input};
use crate::expression::{Closure, Gather, Mistake, Pass, Program, Result, fnv1a};

/// A transform as it was written, for any `dtype`.
pub(super) struct Declaration {
    closure: Closure,
    pub(super) inputs: Vec<Input>,
    /// The position of the closure's `RowIndices`.
    row_indices: Option<usize>,
    outputs: Vec<OutputSpec>,
}

impl Declaration {
    pub(super) fn parse(tokens: TokenStream) -> Result<Self> {
        let closure = Closure::parse(tokens)?;
        let (inputs, row_indices) = kinds::inputs(&closure.parameters)?;
        let outputs = match &closure.result {
            Some(written) => {
                each_of(written).into_iter().map(kinds::output).collect::<Result<_>>()?
            }
            None => {
                vec![OutputSpec { dtype: None, placement: Placement::Dense }; closure.results()]
            }
        };
        if !(1..=Transform::MAX_OUTPUTS).contains(&outputs.len()) {
            let message = format!("a transform has from 1 to {} outputs", Transform::MAX_OUTPUTS);
            return Err(match &closure.result {
                Some(written) => Mistake::at(written, message),
                None => Mistake::at(&closure.body, message),
            });
        }
        let indexed = outputs.iter().position(|own| own.placement == Placement::Indexed);
        let declaration = Self { closure, inputs, row_indices, outputs };
        match (row_indices, indexed) {
            (None, Some(output)) => Err(declaration.blame_output(
                output,
                "an `Indexed` output needs a table of rows; add a parameter such as `slots: RowIndices`",
            )),
            (Some(position), None) => Err(Mistake::at(
                &declaration.closure.parameters[position].0,
                "no output goes by these rows; declare one as in `-> Indexed`",
            )),
            (None, None) | (Some(_), Some(_)) => Ok(declaration),
        }
    }

    /// For an output whose type is written.
    fn blame_output(&self, output: usize, message: &str) -> Mistake {
        Mistake::at(self.closure.result.as_ref().map(|written| each_of(written)[output]), message)
    }

    /// The one that `transform` was made from.
    pub(super) fn reread(transform: Transform) -> Result<Self> {
        Self::parse(syn::parse_str(transform.source())?)
    }

    /// Checks it for the types of one of its transforms.
    pub(super) fn compile(&self, transform: Transform) -> Result<Program> {
        let dtype = |input: &Input| match *input {
            Input::Given(role, dtype) => {
                transform.parameter_dtype(&Parameter::new(0, "", role, dtype)).sum_type()
            }
            Input::Index | Input::Row | Input::Column => DType::I64,
        };
        let parameters: Vec<_> = self.inputs.iter().map(dtype).collect();
        let results: Vec<_> = outputs(transform).map(DType::working_type).collect();
        let is_table =
            |position: &usize| matches!(self.inputs[*position], Input::Given(Role::Table, _));
        let tables: Vec<_> = (0..self.inputs.len()).filter(is_table).collect();
        let program = self.closure.compile(&parameters, &tables, &results)?;
        let is_uniform = program.uniform_results(|position| self.inputs[position].variation());
        let is_wrong = |&output: &usize| {
            self.outputs[output].placement == Placement::PerRow && !is_uniform[output]
        };
        match (0..self.outputs.len()).find(is_wrong) {
            Some(output) => Err(self.blame_output(
                output,
                "this output has one value for each row, and its expression differs from item to \
                 item; reduce it, as by `row_sum` or `row_max`",
            )),
            None => Ok(program),
        }
    }

    /// Its transform for one `dtype`, checked.
    pub(super) fn transform(&self, name: &str, dtype: DType) -> Result<Transform> {
        // SAFETY: the id is a hash of the closure, from which all the rest follows. The guess at its
        // rows and passes does not leave this function.
        let of = |expression| unsafe { Transform::from_expression(intern(expression), dtype) };
        let guess = self.expression(name);
        let program = self.compile(of(guess))?;
        let has_rows = program.has_reductions()
            || self.inputs.iter().any(|input| input.tells_rows_apart())
            || self.outputs.iter().any(|output| output.placement != Placement::Dense);

        let gathered = self.without_gathers(&program).0.into_iter().filter(|_| has_rows);
        let gathers = self.bits(gathered.map(|gather| gather.table));
        let (passes, last) = program.into_passes(self.inputs.len());
        let items = last.keeping(|output| self.outputs[output].placement.has_items());
        let programs: Vec<_> = passes.iter().map(|pass| &pass.program).chain([&items]).collect();
        let is_reread = |position| {
            matches!(self.inputs[position], Input::Given(Role::PerItem | Role::Matrix, _))
                && programs.iter().filter(|program| program.uses(position)).count() > 1
        };
        let rereads = (0..self.inputs.len()).filter(|&position| is_reread(position));
        Ok(of(Expression {
            has_rows,
            passes: passes.len() as u32 + u32::from(guess.writes_items()),
            rereads: self.bits(rereads),
            gathers,
            slots: passes.iter().map(Pass::slots).sum(),
            ..guess
        }))
    }

    /// Its program's gathers, and what is left of it. They follow the closure's own parameters.
    pub(super) fn without_gathers(&self, program: &Program) -> (Vec<Gather>, Program) {
        program.without_gathers(self.inputs.len(), |position| self.inputs[position].variation())
    }

    /// A bit for the [`Parameter`] at each of these positions in the closure.
    fn bits(&self, positions: impl Iterator<Item = usize>) -> u32 {
        positions.fold(0, |bits, position| bits | 1 << self.given_before(position))
    }

    /// The number, among the transform's [`Parameter`]s, of the closure's at this position.
    pub(super) fn given_before(&self, position: usize) -> usize {
        self.inputs[..position].iter().filter(|input| matches!(input, Input::Given(..))).count()
    }

    /// What the dispatch table holds of it, as far as its signature says.
    ///
    /// That refers to statics, so each distinct expression is leaked, once in a process.
    fn expression(&self, name: &str) -> Expression {
        let id = fnv1a(self.closure.source.bytes());
        if let Some(same) = known().iter().find(|known| (known.id, known.name) == (id, name)) {
            return **same;
        }
        let mut parameters = Vec::new();
        for ((name, _), input) in self.closure.parameters.iter().zip(&self.inputs) {
            if let Input::Given(role, dtype) = *input {
                let index = parameters.len() as u8;
                parameters.push(Parameter::new(index, name.to_string().leak(), role, dtype));
            }
        }
        Expression {
            id,
            name: name.to_owned().leak(),
            source: self.closure.source.clone().leak(),
            parameters: parameters.leak(),
            outputs: self.outputs.clone().leak(),
            row_indices: self.row_indices.map(|position| self.given_before(position)),
            ..Expression::CONSTANT
        }
    }
}

fn known() -> MutexGuard<'static, Vec<&'static Expression>> {
    static KNOWN: Mutex<Vec<&Expression>> = Mutex::new(Vec::new());
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn intern(expression: Expression) -> &'static Expression {
    let key = |own: &Expression| {
        (own.id, own.name, own.has_rows, [own.passes, own.rereads, own.gathers, own.slots])
    };
    let mut known = known();
    known.iter().copied().find(|own| key(own) == key(&expression)).unwrap_or_else(|| {
        let leaked = Box::leak(Box::new(expression));
        known.push(leaked);
        leaked
    })
}

/// The type of each output.
fn each_of(written: &Type) -> Vec<&Type> {
    if let Type::Tuple(tuple) = written { tuple.elems.iter().collect() } else { vec![written] }
}

/// The type of each input that is loaded in vectors.
pub(super) fn inputs(transform: Transform) -> impl Iterator<Item = DType> {
    let is_run = |parameter: &&Parameter| {
        matches!(parameter.role(), Role::PerItem | Role::Matrix | Role::PerColumn)
    };
    transform.parameters().iter().filter(is_run).map(move |input| transform.parameter_dtype(input))
}

pub(super) fn outputs(transform: Transform) -> impl Iterator<Item = DType> {
    (0..).map_while(move |output| transform.output_dtype(output))
}

/// The type of every parameter and output.
pub(super) fn types(transform: Transform) -> impl Iterator<Item = DType> {
    transform
        .parameters()
        .iter()
        .map(move |parameter| transform.parameter_dtype(parameter))
        .chain(outputs(transform))
}

/// Whether any of its buffers takes its type from `dtype`.
pub(super) fn is_generic(transform: Transform) -> bool {
    let mut inputs =
        transform.parameters().iter().filter(|parameter| parameter.role() != Role::Scalar);
    inputs.any(|input| input.declared_dtype().is_none())
        || transform.expression().outputs.iter().any(|output| output.dtype.is_none())
}
