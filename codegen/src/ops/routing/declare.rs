//! A `[[routing]]` table, or the arguments of `#[routing_kernels]`.

use tilebake_dispatch::internal::{DType, Gemm, Math, Router, Routing, RoutingStep};

use super::RoutingConfig;
use crate::manifest::{Entry, Node, Result, lacking, values};
use crate::operation::{Declared, source};

pub(super) const KEYS: &[&str] =
    &["name", "arch", "experts", "top_k", "dtype", "logits", "normalise", "cpu"];

pub(super) fn declare(entry: &Entry<'_>, declared: &mut Declared<Routing>) -> Result<()> {
    let fields = entry.fields;
    let experts =
        values::count(fields.require("experts")?, "experts", 1..=Gemm::MAX_GROUPS as u32)?;
    let top_k =
        values::count(fields.require("top_k")?, "top_k", 1..=experts.min(Router::MAX_TOP_K))?;
    let float = |node: &Node| {
        let dtype = values::dtype(node, &[DType::F16, DType::Bf16, DType::F32])?;
        lacking(dtype, Math::Full, &entry.gpus)
            .map_or(Ok(dtype), |problem| Err(node.error(problem)))
    };
    let dtype = fields.parse("dtype", float)?.unwrap_or(DType::F16);
    let router = Router {
        experts: experts as u16,
        top_k: top_k as u8,
        logits: fields.parse("logits", float)?.unwrap_or(dtype),
        dtype,
        normalises: fields.parse("normalise", |node| node.flag("normalise"))?.unwrap_or(true),
    };
    for &arch in &entry.gpus {
        for &step in RoutingStep::ALL {
            declared.add_for(entry, RoutingConfig { arch, router, step })?;
        }
    }
    declared.add_for_cpu(entry, router);
    let body = format!("Routing::from_router({})", super::source(router));
    declared.constants.push(source::constant(&entry.name, "Routing", "As it was declared.", &body));
    Ok(())
}
