//! What a closure's parameters and results mean when it is a transform.

use std::sync::{Mutex, PoisonError};

use proc_macro2::{Ident, TokenStream};
use syn::Type;
use tilebake_dispatch::internal::{DType, Expression, Parameter, Role, Transform};

use crate::expression::{Closure, Mistake, Program, Result, element_type, fnv1a, kind_of};
use crate::spelling;

const KINDS: [&str; 7] = ["Scalar", "Index", "Table", "PerRow", "PerColumn", "Row", "Column"];
const SCALARS: &[DType] = &[DType::F32, DType::F64, DType::I32, DType::I64];

/// What one parameter stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Input {
    /// The next of the transform's [`Parameter`]s.
    Given(Role, Option<DType>),
    Index,
    Row,
    Column,
}

/// A transform as it was written, for any `dtype`.
pub(super) struct Declaration {
    closure: Closure,
    pub(super) inputs: Vec<Input>,
    outputs: Vec<Option<DType>>,
}

impl Declaration {
    pub(super) fn parse(tokens: TokenStream) -> Result<Self> {
        let closure = Closure::parse(tokens)?;
        let mut inputs = Vec::new();
        for (name, written) in &closure.parameters {
            inputs.push(input(name, written.as_ref(), &inputs)?);
        }
        let outputs = match &closure.result {
            Some(Type::Tuple(tuple)) => tuple.elems.iter().map(output).collect::<Result<_>>()?,
            Some(only) => vec![output(only)?],
            None => vec![None; closure.results()],
        };
        if !(1..=Transform::MAX_OUTPUTS).contains(&outputs.len()) {
            let message = format!("a transform has from 1 to {} outputs", Transform::MAX_OUTPUTS);
            return Err(match &closure.result {
                Some(written) => Mistake::at(written, message),
                None => Mistake::at(&closure.body, message),
            });
        }
        Ok(Self { closure, inputs, outputs })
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
        self.closure.compile(&parameters, &tables, &results)
    }

    /// Its transform for one `dtype`, checked.
    pub(super) fn transform(&self, name: &str, dtype: DType) -> Result<Transform> {
        let is_by_row = |input: &Input| {
            matches!(
                input,
                Input::Row | Input::Column | Input::Given(Role::PerRow | Role::PerColumn, _)
            )
        };
        // SAFETY: the id is a hash of the closure, from which all the rest follows. The guess at its
        // rows does not leave this function.
        let of = |has_rows| unsafe {
            Transform::from_expression(self.expression(name, has_rows), dtype)
        };
        let program = self.compile(of(false))?;
        let has_rows = program.has_reductions() || self.inputs.iter().any(is_by_row);
        Ok(of(has_rows))
    }

    /// What the dispatch table holds of it.
    ///
    /// That refers to statics, so each distinct expression is leaked, once in a process.
    fn expression(&self, name: &str, has_rows: bool) -> &'static Expression {
        static KNOWN: Mutex<Vec<&Expression>> = Mutex::new(Vec::new());
        let id = fnv1a(self.closure.source.bytes());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(same) = known
            .iter()
            .find(|known| (known.id, known.name, known.has_rows) == (id, name, has_rows))
        {
            return same;
        }
        let mut parameters = Vec::new();
        for ((name, _), input) in self.closure.parameters.iter().zip(&self.inputs) {
            if let Input::Given(role, dtype) = *input {
                let index = parameters.len() as u8;
                parameters.push(Parameter::new(index, name.to_string().leak(), role, dtype));
            }
        }
        let expression = Box::leak(Box::new(Expression {
            id,
            name: name.to_owned().leak(),
            source: self.closure.source.clone().leak(),
            parameters: parameters.leak(),
            outputs: self.outputs.clone().leak(),
            has_rows,
        }));
        known.push(expression);
        expression
    }
}

fn input(name: &Ident, written: Option<&Type>, earlier: &[Input]) -> Result<Input> {
    let input = written.map_or(Ok(Input::Given(Role::PerItem, None)), kind)?;
    let is_given = |input: &&Input| matches!(input, Input::Given(..));
    let given = earlier.iter().filter(is_given).count();
    if is_given(&&input) && given == Transform::MAX_PARAMETERS {
        return Err(Mistake::at(name, format!("a transform can take {given} inputs and scalars")));
    }
    Ok(input)
}

/// `bf16`, `Scalar<f64>`, `Index` and so on.
fn kind(written: &Type) -> Result<Input> {
    let Some(kind) = kind_of(written) else {
        let message = "expected the type of one item, such as `f32`, or `Scalar` or `Index`";
        return Err(Mistake::at(written, message));
    };
    let name = kind.0.ident.to_string();
    let is_plain = kind.0.arguments.is_none();
    match (name.as_str(), DType::from_name(&name)) {
        ("Scalar", _) => Ok(Input::Given(Role::Scalar, kind.element(SCALARS)?)),
        ("PerRow", _) => Ok(Input::Given(Role::PerRow, kind.element(DType::ALL)?)),
        ("PerColumn", _) => Ok(Input::Given(Role::PerColumn, kind.element(DType::ALL)?)),
        ("Table", _) => Ok(Input::Given(Role::Table, kind.element(DType::ALL)?)),
        ("Index" | "Row" | "Column", _) if !is_plain => {
            Err(Mistake::at(&kind.0.arguments, "the index is an i64; leave this out"))
        }
        ("Index", _) => Ok(Input::Index),
        ("Row", _) => Ok(Input::Row),
        ("Column", _) => Ok(Input::Column),
        (_, Some(dtype)) if is_plain => Ok(Input::Given(Role::PerItem, Some(dtype))),
        _ => {
            let known: Vec<_> = DType::ALL.iter().map(|dtype| dtype.name()).chain(KINDS).collect();
            Err(Mistake::at(written, spelling::unknown("type", &name, &known)))
        }
    }
}

/// `_` stands for the entry's `dtype`.
fn output(written: &Type) -> Result<Option<DType>> {
    if matches!(written, Type::Infer(_)) {
        Ok(None)
    } else {
        element_type(written, DType::ALL).map(Some)
    }
}

/// The type of each input that is loaded in vectors.
pub(super) fn inputs(transform: Transform) -> impl Iterator<Item = DType> {
    let is_run =
        |parameter: &&Parameter| matches!(parameter.role(), Role::PerItem | Role::PerColumn);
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
        || transform.expression().outputs.contains(&None)
}
