//! The types that a transform's closure gives its parameters and results.

use proc_macro2::Ident;
use syn::Type;
use tilebake_dispatch::internal::{OutputSpec, Placement};
use tilebake_dispatch::{DType, Role, Transform};

use crate::expression::{Mistake, Result, Variation, element_type, kind_of};
use crate::spelling;

const KINDS: [&str; 9] =
    ["Scalar", "Index", "Table", "PerRow", "PerColumn", "Row", "Column", "Matrix", "RowIndices"];
const OUTPUT_KINDS: [(&str, Placement); 3] =
    [("PerRow", Placement::PerRow), ("Matrix", Placement::Matrix), ("Indexed", Placement::Indexed)];
const SCALARS: &[DType] = &[DType::F32, DType::F64, DType::I32, DType::I64];
const INDICES: &[DType] = &[DType::I32, DType::I64];

/// What one parameter stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Input {
    /// The next of the transform's [`Parameter`]s.
    Given(Role, Option<DType>),
    Index,
    Row,
    Column,
}

impl Input {
    pub(super) fn tells_rows_apart(self) -> bool {
        matches!(
            self,
            Self::Row
                | Self::Column
                | Self::Given(Role::PerRow | Role::PerColumn | Role::Matrix, _)
        )
    }

    pub(super) fn variation(self) -> Variation {
        match self {
            Self::Index | Self::Column => Variation::Counting,
            Self::Row | Self::Given(Role::Scalar | Role::PerRow | Role::Table, _) => {
                Variation::Uniform
            }
            Self::Given(..) => Variation::Any,
        }
    }
}

/// One for each parameter, and the position of any `RowIndices`.
pub(super) fn inputs(parameters: &[(Ident, Option<Type>)]) -> Result<(Vec<Input>, Option<usize>)> {
    let mut inputs = Vec::new();
    let mut row_indices = None;
    for (name, written) in parameters {
        let is_indices =
            written.as_ref().and_then(kind_of).is_some_and(|kind| kind.0.ident == "RowIndices");
        if is_indices && row_indices.replace(inputs.len()).is_some() {
            return Err(Mistake::at(
                name,
                "a transform can have one `RowIndices`, which its outputs share",
            ));
        }
        inputs.push(written.as_ref().map_or(Ok(Input::Given(Role::PerItem, None)), input)?);
        let most = Transform::MAX_PARAMETERS;
        if inputs.iter().filter(|input| matches!(input, Input::Given(..))).count() > most {
            return Err(Mistake::at(
                name,
                format!("a transform can take {most} inputs and scalars"),
            ));
        }
    }
    Ok((inputs, row_indices))
}

/// `bf16`, `Scalar<f64>`, `Index` and so on.
fn input(written: &Type) -> Result<Input> {
    let Some(kind) = kind_of(written) else {
        return Err(Mistake::at(
            written,
            "expected the type of one item, such as `f32`, or `Scalar` or `Index`",
        ));
    };
    let name = kind.0.ident.to_string();
    let is_plain = kind.0.arguments.is_none();
    match (name.as_str(), DType::from_name(&name)) {
        ("Scalar", _) => Ok(Input::Given(Role::Scalar, kind.element(SCALARS)?)),
        ("PerRow", _) => Ok(Input::Given(Role::PerRow, kind.element(DType::ALL)?)),
        ("PerColumn", _) => Ok(Input::Given(Role::PerColumn, kind.element(DType::ALL)?)),
        ("Matrix", _) => Ok(Input::Given(Role::Matrix, kind.element(DType::ALL)?)),
        ("RowIndices", _) => {
            Ok(Input::Given(Role::PerRow, kind.element(INDICES)?.or(Some(DType::I32))))
        }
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

/// `f32`, `PerRow<i32>` and so on. `_` stands for the entry's `dtype`.
pub(super) fn output(written: &Type) -> Result<OutputSpec> {
    let dense = |dtype| OutputSpec { dtype, placement: Placement::Dense };
    if matches!(written, Type::Infer(_)) {
        return Ok(dense(None));
    } else if let Some(kind) = kind_of(written) {
        let name = kind.0.ident.to_string();
        if let Some(&(_, placement)) = OUTPUT_KINDS.iter().find(|(own, _)| *own == name) {
            return Ok(OutputSpec { dtype: kind.element(DType::ALL)?, placement });
        } else if DType::from_name(&name).is_none() {
            let dtypes = DType::ALL.iter().map(|dtype| dtype.name());
            let known: Vec<_> = dtypes.chain(OUTPUT_KINDS.map(|(own, _)| own)).collect();
            return Err(Mistake::at(written, spelling::unknown("type", &name, &known)));
        }
    }
    element_type(written, DType::ALL).map(Some).map(dense)
}
