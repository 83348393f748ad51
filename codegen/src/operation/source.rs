//! Rust source for the values that several operations have.

use tilebake_dispatch::{DType, Parameter, Weights};

/// An entry's constant, of the runtime's type `kind`. It is evaluated even if nothing uses it.
pub(crate) fn constant(entry: &str, kind: &str, doc: &str, body: &str) -> String {
    let name = entry.to_ascii_uppercase();
    format!(
        "/// {doc}
pub const {name}: ::tilebake::{kind} = {{
    use ::tilebake::__private::*;
    {body}
}};
const _: () = _ = {name};
"
    )
}

pub(crate) fn parameters(parameters: &[Parameter]) -> String {
    let parameter = |(index, parameter): (usize, &Parameter)| {
        format!(
            "Parameter::new({index}, {name:?}, Role::{role:?}, {dtype}), ",
            name = parameter.name(),
            role = parameter.role(),
            dtype = optional_dtype(parameter.declared_dtype()),
        )
    };
    format!("&const {{ [{}] }}", parameters.iter().enumerate().map(parameter).collect::<String>())
}

pub(crate) fn weights(weights: Weights) -> String {
    format!("Weights::{weights:?}").replace('(', "(Group::")
}

pub(crate) fn optional_dtype(dtype: Option<DType>) -> String {
    dtype.map_or("None".to_owned(), |dtype| format!("Some(DType::{dtype:?})"))
}
