//! The keys that give B a format of its own: `weights` and `group`.

use tilebake_dispatch::internal::Signature;
use tilebake_dispatch::{Arch, DType, Group, Math, Weights};

use crate::manifest::values::named;
use crate::manifest::{Diagnostic, Fields, Node};

/// Each signature with each of the formats.
pub(in crate::ops::gemm) fn apply(
    fields: &Fields<'_>,
    plain: Vec<Signature>,
    gpus: &[Arch],
    column_major: bool,
) -> Result<Vec<Signature>, Diagnostic> {
    let group = fields.parse("group", group)?;
    let mut signatures = Vec::new();
    for signature in plain {
        let parse = |node: &Node| {
            let Some(weights) = format(node, signature.dtype)? else { return Ok(None) };
            if signature.dtype == DType::F32 && !gpus.is_empty() {
                return Err(node.error(
                    "on a GPU, quantised weights take f16 or bf16 activations; set `dtype`",
                ));
            }
            let weights = group.and_then(|group| weights.with_group(group)).unwrap_or(weights);
            match (Signature { weights: Some(weights), ..signature }).check_weights(column_major) {
                Ok(()) => Ok(Some(weights)),
                Err(invalid) => Err(node.error(invalid.to_string())),
            }
        };
        let formats = fields.list("weights", &[None], parse)?;
        signatures.extend(formats.into_iter().map(|weights| Signature { weights, ..signature }));
    }
    if signatures.iter().any(|own| own.math == Math::Int8 && own.weights.is_none()) {
        return Err(fields.error("math", "int8 math is for quantised weights; set `weights`"));
    }
    match fields.get("group") {
        Some(node)
            if !signatures.iter().any(|own| own.weights.and_then(Weights::group).is_some()) =>
        {
            Err(node
                .error("`group` is for int4, i8 and e4m3 weights; the other formats fix their own"))
        }
        _ => Ok(signatures),
    }
}

/// Nothing for the activations' own type.
fn format(node: &Node, dtype: DType) -> Result<Option<Weights>, Diagnostic> {
    if DType::from_name(node.text("a format such as \"q4_k\"")?) == Some(dtype) {
        return Ok(None);
    }
    named(node, "format of weights", Weights::ALL, Weights::name).map(Some)
}

/// A size, with or without quotes, or `"row"`, for which checkpoints have -1.
fn group(node: &Node) -> Result<Group, Diagnostic> {
    let text = node.text("a number of weights, or \"row\"")?.trim();
    let size = if text.eq_ignore_ascii_case("row") { Some(-1) } else { text.parse().ok() };
    let group = size.and_then(Group::from_size);
    group.ok_or_else(|| {
        node.error("`group` is a power of two from 32 to 1024, or \"row\" for one scale to a row")
    })
}
