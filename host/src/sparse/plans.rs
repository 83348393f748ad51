//! Lays matrices out for a kernel or a peer. The runtime's functions for that are generic.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::CudaStream;
use tilebake::{Csr, Gpu, Spmv, SpmvKernel, SpmvPlan, f16};

use super::Matrix;

impl Matrix {
    pub fn plan(&self, gpu: &Gpu, spmv: Spmv, stream: &Arc<CudaStream>) -> Result<SpmvPlan> {
        Ok(gpu.plan_spmv(spmv, stream, &self.csr()?)?)
    }

    pub fn plan_with(
        &self,
        gpu: &Gpu,
        kernel: &'static SpmvKernel,
        stream: &Arc<CudaStream>,
    ) -> Result<SpmvPlan> {
        Ok(gpu.plan_spmv_with(kernel, stream, &self.csr()?)?)
    }

    /// The bytes of its offsets, and of its indices.
    pub fn pattern_bytes(&self) -> [Vec<u8>; 2] {
        [&self.offsets, &self.indices]
            .map(|words| words.iter().flat_map(|word| word.to_le_bytes()).collect())
    }
}

/// For an identity too tall to hold as a [`Matrix`].
pub fn plan_identity(
    gpu: &Gpu,
    kernel: &'static SpmvKernel,
    stream: &Arc<CudaStream>,
    rows: usize,
) -> Result<SpmvPlan> {
    let numbers: Vec<_> = (0..=rows as u32).collect();
    let ones = vec![f16::ONE; rows];
    Ok(gpu.plan_spmv_with(
        kernel,
        stream,
        &Csr::new(rows, rows, &numbers, &numbers[..rows], &ones)?,
    )?)
}
