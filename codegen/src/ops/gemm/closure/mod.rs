//! What a closure's parameters mean when it is a GEMM's epilogue.

pub(crate) mod chain;

use std::sync::{Mutex, PoisonError};

use proc_macro2::{Ident, TokenStream};
use syn::Type;
use tilebake_dispatch::internal::{DType, Epilogue, EpilogueSpec, Parameter, Role};

use crate::expression::{Closure, Mistake, Program, Result, fnv1a, kind_of};
use crate::spelling;

const KINDS: [&str; 7] = ["PerColumn", "PerRow", "Matrix", "Scalar", "Row", "Column", "C"];

/// All but i64, u8 and u32.
const ELEMENTS: &[DType] = DType::ALL.split_at(DType::I64 as usize).0;

/// What one parameter stands for, in the terms that it was declared in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Input {
    Product,
    /// The element of C, which lies where D's does.
    C,
    /// The next of the epilogue's [`Parameter`]s.
    Given(Role, Option<DType>),
    Row,
    Column,
}

/// An epilogue as it was written, for any types.
pub(crate) struct Declaration {
    closure: Closure,
    pub(crate) inputs: Vec<Input>,
}

impl Declaration {
    pub(crate) fn parse(tokens: TokenStream) -> Result<Self> {
        let closure = Closure::parse(tokens.clone())?;
        if let Some(written) = &closure.result {
            return Err(Mistake::at(written, "the kernel decides the result's type; leave it out"));
        } else if closure.parameters.is_empty() {
            let message = "an epilogue's first parameter is the product, as in `|acc| acc`";
            return Err(Mistake::at(tokens, message));
        }
        let mut inputs = Vec::new();
        for (name, written) in &closure.parameters {
            inputs.push(input(name, written.as_ref(), &inputs)?);
        }
        Ok(Self { closure, inputs })
    }

    /// The one that `epilogue` was made from.
    pub(crate) fn reread(epilogue: Epilogue) -> Result<Self> {
        Self::parse(syn::parse_str(epilogue.source())?)
    }

    /// Checks it for a product with this output.
    pub(crate) fn compile(&self, output: DType) -> Result<Program> {
        let dtype = |input: &Input| match *input {
            Input::Product => output.working_type(),
            Input::C => output.sum_type(),
            Input::Given(role, dtype) => {
                Parameter::new(0, "", role, dtype).dtype(output).sum_type()
            }
            Input::Row | Input::Column => DType::I32,
        };
        let parameters: Vec<_> = self.inputs.iter().map(dtype).collect();
        let program = self.closure.compile(&parameters, &[], &[output.working_type()])?;
        if program.has_i64() {
            let message = "an epilogue has no i64, since its indices fit i32";
            return Err(Mistake::at(&self.closure.body, message));
        }
        if program.has_reductions() {
            let message = "an epilogue sees one tile, and not a whole row; reduce in a transform";
            return Err(Mistake::at(&self.closure.body, message));
        }
        Ok(program)
    }

    /// What the dispatch table holds of it.
    ///
    /// Those types refer to statics, so each distinct epilogue is leaked, once in a process.
    pub(crate) fn epilogue(&self, name: &str, column_major: bool) -> Epilogue {
        static KNOWN: Mutex<Vec<Epilogue>> = Mutex::new(Vec::new());
        let is_oriented = |input: &Input| {
            matches!(
                input,
                Input::Row | Input::Column | Input::Given(Role::PerRow | Role::PerColumn, _)
            )
        };
        let column_major = self.inputs.iter().any(is_oriented).then_some(column_major);
        let id = fnv1a(self.closure.source.bytes().chain([u8::from(column_major == Some(true))]));

        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&same) =
            known.iter().find(|known| known.spec().id == id && known.name() == name)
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
        let spec = Box::leak(Box::new(EpilogueSpec {
            id,
            name: name.to_owned().leak(),
            source: self.closure.source.clone().leak(),
            products: self.inputs.iter().filter(|&&input| input == Input::Product).count() as u32,
            takes_c: self.inputs.contains(&Input::C),
            parameters: parameters.leak(),
            column_major,
        }));
        // SAFETY: the id is a hash of the closure, from which all the rest follows.
        let epilogue = unsafe { Epilogue::from_spec(spec) };
        known.push(epilogue);
        epilogue
    }
}

fn input(name: &Ident, written: Option<&Type>, earlier: &[Input]) -> Result<Input> {
    let refuse = |message: String| Err(Mistake::at(name, message));
    let given = earlier.iter().filter(|input| matches!(input, Input::Given(..))).count();
    match (written, earlier) {
        (None, [] | [Input::Product]) => Ok(Input::Product),
        (None, _) => refuse(format!(
            "only the first two parameters can be products; give `{name}` one of the types {}",
            KINDS.join(", ")
        )),
        (Some(written), []) => Err(Mistake::at(
            written,
            "the first parameter is the product, whose type the kernel decides; leave it out",
        )),
        (Some(written), _) => match kind(written)? {
            Input::Given(..) if given == Epilogue::MAX_PARAMETERS => {
                refuse(format!("an epilogue can take {given} buffers and scalars"))
            }
            Input::Given(..) if name == "_" => {
                refuse("a call gives this by its name, so it needs one".to_owned())
            }
            Input::C if earlier.contains(&Input::C) => {
                refuse("an earlier parameter is C already".to_owned())
            }
            input @ (Input::Product | Input::C | Input::Given(..) | Input::Row | Input::Column) => {
                Ok(input)
            }
        },
    }
}

/// `PerColumn`, `Matrix<f32>` and so on.
fn kind(written: &Type) -> Result<Input> {
    let Some(kind) = kind_of(written) else {
        return Err(Mistake::at(written, format!("expected one of {}", KINDS.join(", "))));
    };
    let segment = kind.0;
    let element = |allowed| kind.element(allowed);
    match segment.ident.to_string().as_str() {
        "PerColumn" => Ok(Input::Given(Role::PerColumn, element(ELEMENTS)?)),
        "PerRow" => Ok(Input::Given(Role::PerRow, element(ELEMENTS)?)),
        "Matrix" => Ok(Input::Given(Role::Matrix, element(ELEMENTS)?)),
        "Scalar" => Ok(Input::Given(Role::Scalar, element(&[DType::F32, DType::F64, DType::I32])?)),
        "Row" | "Column" if !segment.arguments.is_none() => {
            Err(Mistake::at(&segment.arguments, "an index is an i32; leave this out"))
        }
        "C" if !segment.arguments.is_none() => {
            Err(Mistake::at(&segment.arguments, "C has the type of the output; leave this out"))
        }
        "C" => Ok(Input::C),
        "Row" => Ok(Input::Row),
        "Column" => Ok(Input::Column),
        other => {
            Err(Mistake::at(&segment.ident, spelling::unknown("kind of parameter", other, &KINDS)))
        }
    }
}
