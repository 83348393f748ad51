//! What a program does with cuBLASLt in place of our kernel: one call, or for SwiGLU one call on the
//! stacked weights and then a pass over its output.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::CudaStream;
use tilebake::{Epilogue, Gemm};

use super::fixture::Addresses;
use crate::peers::cublaslt::{Algorithm, CublasLt, Matmul};
use crate::peers::swiglu::SwigluPass;

pub struct Peer<'a> {
    matmul: Matmul<'a>,
    pass: Option<SwigluPass>,
    /// Whether A and B change places, as they do in the row-major form of a column-major product.
    is_mirrored: bool,
}

impl<'a> Peer<'a> {
    pub fn new(library: &'a CublasLt, stream: &Arc<CudaStream>, gemm: Gemm) -> Result<Self> {
        ensure!(gemm.indexed_rows().is_none(), "the peer has no indexed rows");
        let is_mirrored = gemm.is_column_major();
        if gemm.epilogue().is_none() {
            return Ok(Self {
                matmul: library.prepare(gemm.row_major())?,
                pass: None,
                is_mirrored,
            });
        }
        let pass = SwigluPass::new(stream, &gemm)?;
        let stacked = gemm.with_epilogue(Epilogue::NONE).with_n(2 * gemm.n());
        Ok(Self { matmul: library.prepare(stacked)?, pass: Some(pass), is_mirrored })
    }

    pub fn algorithms(&self) -> Result<Vec<Algorithm>> {
        self.matmul.algorithms()
    }

    /// # Safety
    ///
    /// As for [`Matmul::launch`]. A second B lies directly after the first.
    pub unsafe fn launch(&self, algorithm: &Algorithm, addresses: Addresses) -> Result<()> {
        let d = self.pass.as_ref().map_or(addresses.d, |pass| pass.both_address);
        let Addresses { a, b, .. } = addresses;
        let [a, b] = if self.is_mirrored { [b, a] } else { [a, b] };
        // SAFETY: the caller vouches for the operands, and a pass has room for both products.
        unsafe {
            self.matmul.launch(algorithm, Addresses { a, b, d, ..addresses })?;
            self.pass.as_ref().map_or(Ok(()), |pass| pass.launch(addresses.d))
        }
    }
}
