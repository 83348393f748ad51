//! The Rust source of a transform's kernels and constants.

use tilebake_dispatch::Transform;
use tilebake_dispatch::internal::{Expression, OutputSpec, Policy};

use super::TransformConfig;
use crate::operation::source;

pub(super) fn constant(entry: &str, own: Transform) -> String {
    let body = format!("__generated!({})", transform(own));
    source::constant(entry, "Transform", "As it was declared, with the first of its types.", &body)
}

pub(super) fn kernel(config: TransformConfig, code: &str) -> String {
    let Policy { algorithm, threads, vector, unroll, items, prefetch_stride } = config.policy;
    format!(
        "TransformKernel::from_parts({code}, {}, Policy {{ algorithm: TransformAlgorithm::{algorithm:?}, \
         threads: {threads}, vector: {vector}, unroll: {unroll}, items: {items}, \
         prefetch_stride: {prefetch_stride} }})",
        transform(config.transform)
    )
}

/// It calls an unsafe constructor.
fn transform(transform: Transform) -> String {
    let Expression {
        id,
        name,
        source,
        parameters,
        outputs,
        row_indices,
        has_rows,
        passes,
        rereads,
        gathers,
        slots,
    } = *transform.expression();
    let output = |&OutputSpec { dtype, placement }: &OutputSpec| {
        let dtype = source::optional_dtype(dtype);
        format!("OutputSpec {{ dtype: {dtype}, placement: Placement::{placement:?} }}, ")
    };
    let outputs: String = outputs.iter().map(output).collect();
    let shape = match transform.has_len() {
        true => format!(".with_shape({}, {})", transform.rows(), transform.columns()),
        false => String::new(),
    };
    format!(
        "Transform::from_expression(&const {{ Expression {{ id: {id}, name: {name:?}, source: {source:?}, \
         parameters: {}, outputs: &[{outputs}], row_indices: {row_indices:?}, has_rows: {has_rows}, \
         passes: {passes}, rereads: {rereads}, gathers: {gathers}, slots: {slots} }} }}, DType::{:?}){shape}",
        source::parameters(parameters),
        transform.dtype(),
    )
}
