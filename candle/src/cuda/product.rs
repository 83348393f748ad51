//! A layer's product on a GPU.

use std::sync::Arc;

use candle_core::backend::BackendStorage;
use candle_core::cuda::CudaDType;
use candle_core::{CpuStorage, CudaStorage, CustomOp1, Error, Layout, Result, Shape, Tensor, bail};
use tilebake::cudarc::driver::CudaView;
use tilebake::{Element, Gemm, Inputs, Operand, Packed, Plan, Quantised};

use super::Loaded;
use super::memory::{elements, held};
use crate::dtype::with_float;
use crate::product::output_shape;
use crate::target::{Layer, ProductOp};

pub(super) struct GpuLayer {
    on: Arc<Loaded>,
    matrix: Matrix,
    bias: Option<Tensor>,
}

enum Matrix {
    /// candle's own tensor, each of whose rows is contiguous.
    Dense(Tensor),
    Quantised(Packed),
}

impl GpuLayer {
    pub(super) fn dense(on: Arc<Loaded>, weight: &Tensor, bias: Option<Tensor>) -> Result<Self> {
        let weight = if weight.stride()[1] == 1 { weight.clone() } else { weight.contiguous()? };
        Ok(Self { on, matrix: Matrix::Dense(weight), bias })
    }

    pub(super) fn quantised(on: Arc<Loaded>, weights: &Quantised<'_>) -> Result<Self> {
        let packed = Packed::new(&on.device.cuda_stream(), weights).map_err(Error::wrap)?;
        Ok(Self { on, matrix: Matrix::Quantised(packed), bias: None })
    }
}

impl Layer for GpuLayer {
    fn plan(self: Arc<Self>, gemm: Gemm) -> Result<ProductOp> {
        let gemm = match &self.matrix {
            Matrix::Dense(weight) => gemm.with_pitch(Operand::B, weight.stride()[0]),
            Matrix::Quantised(_) => gemm,
        };
        Ok(Box::new(Multiply { plan: self.on.gpu.plan(gemm).map_err(Error::wrap)?, layer: self }))
    }
}

struct Multiply {
    plan: Plan,
    layer: Arc<GpuLayer>,
}

impl Multiply {
    fn run<T: Element + CudaDType>(&self, x: &CudaView<'_, T>) -> Result<CudaStorage> {
        match &self.layer.matrix {
            Matrix::Dense(weight) => {
                let (storage, view) = weight.storage_and_layout();
                self.add_bias::<T>(Inputs::new(x, &held::<T>(&storage, view)?))
            }
            Matrix::Quantised(packed) => self.add_bias::<T>(Inputs::new(x, packed)),
        }
    }

    fn add_bias<T: Element + CudaDType>(&self, inputs: Inputs<'_>) -> Result<CudaStorage> {
        let Some(bias) = &self.layer.bias else { return self.launch::<T>(inputs) };
        let (storage, view) = bias.storage_and_layout();
        self.launch::<T>(inputs.with_c(&held::<T>(&storage, view)?))
    }

    fn launch<T: Element + CudaDType>(&self, inputs: Inputs<'_>) -> Result<CudaStorage> {
        let len = self.plan.gemm().elements(Operand::D);
        self.layer
            .on
            .fill::<T>(len, |stream, scratch, y| self.plan.run_with(stream, scratch, inputs, y))
    }
}

impl CustomOp1 for Multiply {
    fn name(&self) -> &'static str {
        "tilebake's product"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        bail!("the product was planned for a GPU")
    }

    fn cuda_fwd(&self, x: &CudaStorage, view: &Layout) -> Result<(CudaStorage, Shape)> {
        let y = with_float!(x.dtype(), T => self.run::<T>(&elements(x, view)?))?;
        Ok((y, output_shape(view, self.plan.gemm())))
    }
}
