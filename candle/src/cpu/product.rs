//! A layer's product on the CPU.

use std::sync::Arc;

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CustomOp1, Error, Layout, Result, Shape, Tensor, WithDType};
use tilebake::cpu::{Cpu, Element, Inputs, Packed, Plan};
use tilebake::{DType, Gemm, Operand, Quantised};
use zerocopy::FromZeros;

use super::memory::{elements, fill, read};
use crate::dtype::{self, with_float};
use crate::product::output_shape;
use crate::target::{Layer, ProductOp};

pub(super) struct PackedLayer {
    cpu: Arc<Cpu>,
    packed: Packed,
    bias: Option<CpuStorage>,
}

impl PackedLayer {
    pub(super) fn dense(cpu: Arc<Cpu>, weight: &Tensor, bias: Option<Tensor>) -> Result<Self> {
        let (n, k) = weight.dims2()?;
        let gemm = Gemm::new(1, n, k, dtype::translate(weight.dtype())?, tilebake::Layout::NT);
        // The plans for both outputs pack alike, and a set may have only one of them.
        let widening = |error| cpu.plan(gemm.with_output(DType::F32)).or(Err(error));
        let plan = cpu.plan(gemm).or_else(widening).map_err(Error::wrap)?;
        let packed = with_float!(weight.dtype(), T => read(weight, |all| plan.pack::<T>(all)))?;
        let packed = packed.map_err(Error::wrap)?;
        let bias = match bias {
            Some(bias) => Some(with_float!(bias.dtype(), T => read(&bias, T::to_cpu_storage))?),
            None => None,
        };
        Ok(Self { cpu, packed, bias })
    }

    pub(super) fn quantised(cpu: Arc<Cpu>, weights: &Quantised<'_>) -> Result<Self> {
        let packed = Packed::new(&cpu, weights).map_err(Error::wrap)?;
        Ok(Self { cpu, packed, bias: None })
    }
}

impl Layer for PackedLayer {
    fn plan(self: Arc<Self>, gemm: Gemm) -> Result<ProductOp> {
        Ok(Box::new(Multiply { plan: self.cpu.plan(gemm).map_err(Error::wrap)?, layer: self }))
    }
}

struct Multiply {
    plan: Plan,
    layer: Arc<PackedLayer>,
}

impl Multiply {
    fn run<T: Element + WithDType + FromZeros>(&self, x: &[T]) -> Result<CpuStorage> {
        let mut inputs = Inputs::new(x, &self.layer.packed);
        if let Some(bias) = &self.layer.bias {
            inputs = inputs.with_c(bias.as_slice::<T>()?);
        }
        let len = self.plan.gemm().elements(Operand::D);
        fill::<T>(len, |scratch, y| self.plan.run_with(scratch, inputs, y))
    }
}

impl CustomOp1 for Multiply {
    fn name(&self) -> &'static str {
        "tilebake's product"
    }

    fn cpu_fwd(&self, x: &CpuStorage, view: &Layout) -> Result<(CpuStorage, Shape)> {
        let y = with_float!(x.dtype(), T => self.run::<T>(elements(x, view)?))?;
        Ok((y, output_shape(view, self.plan.gemm())))
    }
}
