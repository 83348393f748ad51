//! The keys that give B a format of its own: `weights` and `group`.

use tilebake_dispatch::internal::Signature;
use tilebake_dispatch::{Arch, DType, Math};

use crate::manifest::{Diagnostic, Fields, Node, weights};

/// Each signature with each of the formats.
pub(in crate::ops::gemm) fn apply(
    fields: &Fields<'_>,
    plain: Vec<Signature>,
    gpus: &[Arch],
    column_major: bool,
) -> Result<Vec<Signature>, Diagnostic> {
    let group = fields.parse("group", weights::group)?;
    let mut signatures = Vec::new();
    for signature in plain {
        let parse = |node: &Node| {
            if DType::from_name(node.text("a format such as \"q4_k\"")?) == Some(signature.dtype) {
                return Ok(None);
            }
            let weights = weights::format(node, group)?;
            if signature.dtype == DType::F32 && !gpus.is_empty() {
                return Err(node.error(
                    "on a GPU, quantised weights take f16 or bf16 activations; set `dtype`",
                ));
            }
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
    weights::check_group(fields, signatures.iter().filter_map(|own| own.weights))?;
    Ok(signatures)
}
