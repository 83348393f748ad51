//! What a program does with cuBLASLt in place of our kernel: one call, or for SwiGLU one call on the
//! stacked weights and then a pass over its output. It has quantised weights expanded to A's type.

use std::rc::Rc;

use anyhow::{Result, ensure};
use tilebake::{Epilogue, Gemm, Operand};
use tilebake_host::Buffer;
use tilebake_host::reference::gemm::{HostOperands, stacked};

use super::inputs::Inputs;
use super::uploaded::Uploaded;
use crate::harness::PeerVariant;
use crate::peers::cublaslt::{Addresses, Algorithm, CublasLt, Matmul};
use crate::peers::swiglu::SwigluPass;

struct Peer<'a> {
    matmul: Matmul<'a>,
    swiglu: Option<SwigluPass>,
    /// All the weight matrices, one directly after the other, unless our kernel's B serves.
    _weights: Option<Buffer>,
    /// For each turn.
    addresses: Vec<Addresses>,
}

/// One for each algorithm that the library's heuristic offers.
///
/// # Safety
///
/// The operands are those of a dense `gemm`, and outlive the launches.
pub unsafe fn variants<'a>(
    library: &'a CublasLt,
    gemm: Gemm,
    host: &HostOperands,
    inputs: &Inputs,
    d: &Uploaded,
) -> Result<Vec<PeerVariant<'a>>> {
    ensure!(gemm.indexed_rows().is_none(), "the peer has no indexed rows");
    let stream = &d.buffer.stream();
    let copies = d.buffer.copies();
    let plain = gemm.with_plain_weights();
    let (product, swiglu) = if gemm.epilogue().is_none() {
        (plain.row_major(), None)
    } else {
        let pass = SwigluPass::new(stream, &plain)?;
        (plain.with_epilogue(Epilogue::NONE).with_n(2 * gemm.n()), Some(pass))
    };
    let has_own = swiglu.is_some() || gemm.weights().is_some();
    let weights =
        has_own.then(|| Buffer::new(stream, &stacked(&gemm, host), copies)).transpose()?;
    let of_turn = |turn| {
        let address = |factor| inputs.matrix(factor).address(turn);
        let a = address(Operand::A);
        let b = weights.as_ref().map_or_else(|| address(Operand::B), |own| own.address(turn));
        // They change places in the row-major form of a column-major product.
        let [a, b] = if gemm.is_column_major() { [b, a] } else { [a, b] };
        Addresses { a, b, d: d.address(turn) }
    };
    let addresses = (0..copies).map(of_turn).collect();
    let peer =
        Rc::new(Peer { matmul: library.prepare(product)?, swiglu, _weights: weights, addresses });

    let variant = |(place, algorithm): (usize, Algorithm)| {
        let peer = Rc::clone(&peer);
        Ok(PeerVariant {
            name: format!("cuBLASLt's algorithm {}", place + 1),
            description: library.describe(&algorithm)?,
            // SAFETY: the caller vouches for the operands.
            enqueue: Ok(Box::new(move |turn| unsafe { peer.launch(&algorithm, turn) })),
        })
    };
    peer.matmul.algorithms()?.into_iter().enumerate().map(variant).collect()
}

impl Peer<'_> {
    /// # Safety
    ///
    /// The operands are live.
    unsafe fn launch(&self, algorithm: &Algorithm, turn: usize) -> Result<()> {
        let addresses = self.addresses[turn % self.addresses.len()];
        let pass = self.swiglu.as_ref();
        let d = pass.map_or(addresses.d, |pass| pass.both_address);
        // SAFETY: the operands are sized and aligned for the product, and a pass has room for both
        // of its halves.
        unsafe {
            self.matmul.launch(algorithm, Addresses { d, ..addresses })?;
            pass.map_or(Ok(()), |pass| pass.launch(addresses.d))
        }
    }
}
