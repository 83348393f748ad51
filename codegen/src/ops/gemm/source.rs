//! The Rust source of GEMM's kernels, tuned entries and constants.

use tilebake_dispatch::internal::{Epilogue, EpilogueSpec, GemmConfig, Signature, Workload};

use super::forms;
use crate::operation::source;

pub(super) fn signature(signature: Signature) -> String {
    let Signature {
        dtype,
        weights,
        groups,
        output,
        layout,
        math,
        scaling,
        epilogue: own,
        indexed_rows,
    } = signature;
    let weights =
        weights.map_or("None".to_owned(), |weights| format!("Some({})", source::weights(weights)));
    format!(
        "Signature {{ dtype: DType::{dtype:?}, weights: {weights}, groups: {groups:?}, output: DType::{output:?}, layout: Layout::{layout:?}, \
         math: Math::{math:?}, scaling: Scaling::{scaling:?}, epilogue: {}, indexed_rows: {indexed_rows} }}",
        epilogue(own)
    )
}

fn epilogue(epilogue: Epilogue) -> String {
    if epilogue.is_none() {
        return "Epilogue::NONE".to_owned();
    }
    let EpilogueSpec { id, name, source, products, takes_c, parameters, column_major } =
        epilogue.spec();
    let parameters = source::parameters(parameters);
    format!(
        "__generated!(Epilogue::from_spec(&const {{ EpilogueSpec {{ id: {id}, name: {name:?}, source: {source:?}, \
         products: {products}, takes_c: {takes_c}, parameters: {parameters}, \
         column_major: {column_major:?} }} }}))"
    )
}

pub(super) fn workload(workload: Workload) -> String {
    let Workload { signature: own, shape, batch_invariant } = workload;
    let own = signature(own);
    format!("Workload {{ signature: {own}, shape: {shape:?}, batch_invariant: {batch_invariant} }}")
}

pub(super) fn kernel(config: GemmConfig, code: &str) -> String {
    let GemmConfig { arch, order, shape, .. } = config;
    format!(
        "Kernel::from_parts({code}, GemmConfig {{ arch: Arch::{arch:?}, signature: {}, schedule: {}, \
         order: TileOrder::{order:?}, shape: {shape:?} }}, {:?})",
        signature(config.signature),
        format!("{:?}", config.schedule).replace("form: ", "form: Form::"),
        forms::boxes(&config),
    )
}
