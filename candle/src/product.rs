//! What dense and quantised layers share: checking an input, and planning the product over it.

use std::fmt;
use std::sync::Arc;

use candle_core::{DType, Device, Layout, Result, Shape, Tensor, bail};
use tilebake::{Gemm, Operand};

use crate::target::Layer;
use crate::{Kernels, dtype, views};

/// y = x Wᵀ + bias, for any x.
#[derive(Clone)]
pub(crate) struct Product {
    pub(crate) kernels: Kernels,
    pub(crate) device: Device,
    pub(crate) layer: Arc<dyn Layer>,
    /// It has n, k, the weights' type or format, and the bias.
    pub(crate) gemm: Gemm,
    /// The types that x can have. y has the type of x.
    pub(crate) activations: Vec<DType>,
}

impl Product {
    pub(crate) fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let plain = self.over_contiguous(x)?;
        if plain.m() == 0 || plain.n() == 0 {
            return Tensor::zeros(output_shape(x.layout(), plain), x.dtype(), x.device());
        }
        let plan = |gemm| self.layer.clone().plan(gemm).map(Arc::new);
        if x.is_contiguous() || plain.k() == 0 {
            return x.apply_op1_arc(plan(plain)?);
        }
        // A set need not have the layout or the batch that a view calls for.
        if let Some(Ok(in_place)) = views::product_over(x.layout(), plain).map(plan) {
            return x.apply_op1_arc(in_place);
        }
        let over_copy = plan(plain)?;
        self.kernels.copy(x)?.apply_op1_arc(over_copy)
    }

    /// The product if x were contiguous.
    fn over_contiguous(&self, x: &Tensor) -> Result<Gemm> {
        let Self { kernels, device, gemm, activations, .. } = self;
        if !x.device().same_device(device) {
            bail!("the layer is on {device:?}, and its input on {:?}", x.device());
        }
        if !activations.contains(&x.dtype()) {
            bail!(
                "the layer takes inputs in {activations:?}, not {:?}; convert with `to_dtype`",
                x.dtype()
            );
        }
        let Some((_, rows)) = x.dims().split_last().filter(|&(&k, _)| k == gemm.k()) else {
            bail!("the layer takes inputs of [.., {}], not {:?}", gemm.k(), x.dims());
        };
        let dtype = dtype::translate(x.dtype())?;
        let gemm = if gemm.weights().is_some() { gemm.with_dtype(dtype) } else { *gemm };
        let m = rows.iter().copied().fold(1, usize::saturating_mul);
        Ok(gemm.with_m(m).with_output(dtype).with_math(kernels.math_for(gemm)))
    }
}

/// Adds a bias as a C whose rows are all one, so that a set needs no epilogue for it.
pub(crate) fn with_bias(gemm: Gemm) -> Gemm {
    gemm.with_beta(1.0).with_pitch(Operand::C, 0).with_strides(Operand::C, [0, 0])
}

/// That of x, with n in place of k.
pub(crate) fn output_shape(x: &Layout, gemm: Gemm) -> Shape {
    let rows = &x.dims()[..x.dims().len() - 1];
    [rows, &[gemm.n()]].concat().into()
}

impl fmt::Debug for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { gemm, device, .. } = self;
        let weights = gemm.weights().map_or(gemm.dtype().name(), tilebake::Weights::name);
        write!(f, "[{}, {}] of {weights} on {device:?}", gemm.n(), gemm.k())
    }
}
