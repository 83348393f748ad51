//! A `[[transform]]` of a tuning file.

use std::fmt::{self, Display, Formatter};

use tilebake_dispatch::internal::{Policy, Quoted, Subject, TransformOverrides};
use tilebake_dispatch::{DType, Transform};

use super::{TransformConfig, declare};
use crate::manifest::{Fields, Node, Result, values};
use crate::operation::Operation;

/// A transform at a length.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TransformWorkload(pub Transform);

impl Subject for TransformWorkload {
    fn table(&self) -> &'static str {
        Transform::NAME
    }
}

/// As an inline table.
impl Display for TransformWorkload {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(transform) = self;
        let source = Quoted(transform.source());
        let len = match transform.has_rows() && transform.rows() > 1 {
            true => format!("\"{}x{}\"", transform.rows(), transform.columns()),
            false => transform.len().to_string(),
        };
        write!(f, "{{ expression = {source}, dtype = \"{}\", len = {len} }}", transform.dtype())
    }
}

pub(super) fn parse_workload(node: &Node) -> Result<TransformWorkload> {
    let problem = Fields::of(node, &["expression", "dtype", "len"])?;
    let dtype = values::dtype(problem.require("dtype")?, DType::ALL)?;
    let transforms = declare::transforms(problem.require("expression")?, "tuned", &[dtype])?;
    let [rows, columns] = declare::len(problem.require("len")?)?;
    Ok(TransformWorkload(transforms[0].with_shape(rows, columns)))
}

pub(super) fn parse_config(node: &Node, own: Transform) -> Result<TransformConfig> {
    let keys = ["arch", "algorithm", "threads", "vector", "unroll", "items", "prefetch_stride"];
    let kernel = Fields::of(node, &keys)?;
    let arch = values::arch(kernel.require("arch")?)?;
    let algorithm = kernel.require("algorithm")?;
    declare::check_types(own, &[arch]).map_err(|problem| node.error(problem))?;
    let overrides = TransformOverrides {
        algorithm: declare::algorithm(algorithm)?,
        ..declare::overrides(kernel)?
    };
    let policy = declare::fit(kernel, node, arch, own, &overrides)?;
    Ok(TransformConfig { arch, transform: own.without_len(), policy })
}

/// As an inline table of all that it takes to generate the kernel again, given its workload.
impl Display for TransformConfig {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Policy { algorithm, threads, vector, unroll, items, prefetch_stride } = self.policy;
        write!(f, "{{ arch = \"{}\", algorithm = \"{algorithm}\"", self.arch)?;
        write!(f, ", threads = {threads}, vector = {vector}, unroll = {unroll}")?;
        if !algorithm.is_for_rows() {
            write!(f, ", items = {items}, prefetch_stride = {prefetch_stride}")?;
        }
        f.write_str(" }")
    }
}
