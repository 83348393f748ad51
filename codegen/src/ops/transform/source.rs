//! The Rust source of a transform's kernels and constants.

use tilebake_dispatch::Transform;
use tilebake_dispatch::internal::Expression;

use super::TransformConfig;
use crate::operation::source;

pub(super) fn constant(entry: &str, own: Transform) -> String {
    let body = format!("__generated!({})", transform(own));
    source::constant(entry, "Transform", "As it was declared, with the first of its types.", &body)
}

pub(super) fn kernel(config: TransformConfig, code: &str) -> String {
    let policy =
        format!("{:?}", config.policy).replace("algorithm: ", "algorithm: TransformAlgorithm::");
    format!("TransformKernel::from_parts({code}, {}, {policy})", transform(config.transform))
}

/// It calls an unsafe constructor.
fn transform(transform: Transform) -> String {
    let Expression { id, name, source, parameters, outputs, has_rows } = *transform.expression();
    let outputs: String = outputs.iter().map(|&own| source::optional_dtype(own) + ", ").collect();
    let shape = match transform.has_len() {
        true => format!(".with_shape({}, {})", transform.rows(), transform.columns()),
        false => String::new(),
    };
    format!(
        "Transform::from_expression(&const {{ Expression {{ id: {id}, name: {name:?}, source: {source:?}, \
         parameters: {}, outputs: &[{outputs}], has_rows: {has_rows} }} }}, DType::{:?}){shape}",
        source::parameters(parameters),
        transform.dtype(),
    )
}
