//! The keys that give B a format of its own: `weights` and `group`.

use tilebake_dispatch::internal::{Shape, Signature};
use tilebake_dispatch::{Arch, DType, Math};

use crate::manifest::{Diagnostic, Fields, Node, Place, weights};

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
        let is_int8 = signature.math == Math::Int8;
        if is_int8 && formats == [None] {
            return Err(fields.error("math", "int8 math is for quantised weights; set `weights`"));
        }
        for weights in formats {
            // Beside quantised weights, floats have the only math that they can.
            let math = if is_int8 && weights.is_none() { Math::Full } else { signature.math };
            let signature = Signature { weights, math, ..signature };
            if !signatures.contains(&signature) {
                signatures.push(signature);
            }
        }
    }
    weights::check_group(fields, signatures.iter().filter_map(|own| own.weights))?;
    Ok(signatures)
}

/// From the first k of a shape that is made of whole blocks to the last. The range may be empty.
pub(super) fn narrow(signature: Signature, shape: Shape) -> Shape {
    let ([least, most], block) = (shape.k, signature.block() as u32);
    Shape { k: [least.next_multiple_of(block), most - most % block], ..shape }
}

/// Refuses a shape that no product with one of these formats has.
pub(super) fn check_shapes(
    signatures: &[Signature],
    shapes: &[(Shape, Place)],
) -> Result<(), Diagnostic> {
    for &signature in signatures {
        for &(shape, place) in shapes {
            let [least, most] = narrow(signature, shape).k;
            if let Some(weights) = signature.weights.filter(|_| least > most) {
                let block = weights.block();
                let message =
                    format!("{weights} weights come in blocks of {block}, which must divide k");
                return Err(Diagnostic::new(place, message));
            }
        }
    }
    Ok(())
}
