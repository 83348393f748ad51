//! The weights as a peer takes them.

use rayon::prelude::*;
use tilebake::{Gemm, Operand};

use super::{HostOperands, products};
use crate::reference::number;

/// Each B in turn, as plain elements. Quantised weights are repeated for each product of a batch.
pub fn stacked(gemm: &Gemm, host: &HostOperands) -> Vec<u8> {
    let bytes = |operand| match host.checkpoint(operand) {
        Some(weights) => {
            let row = |j| number::to_bytes(gemm.dtype(), weights.values(j).into_iter());
            (0..gemm.n())
                .into_par_iter()
                .map(row)
                .collect::<Vec<_>>()
                .concat()
                .repeat(products(gemm))
        }
        None => host.input(operand).map(|matrix| matrix.buffer.clone()).unwrap_or_default(),
    };
    [Operand::B, Operand::SecondB].map(bytes).concat()
}
