//! The layer with weights that are floats.

use candle_core::{DType, Error, Module, Result, Tensor, bail};
use candle_nn::VarBuilder;
use tilebake::{Gemm, Layout};

use crate::product::{Product, with_bias};
use crate::{Kernels, dtype};

/// y = x Wᵀ + bias, in place of [`candle_nn::Linear`].
///
/// x is `[.., in_dim]`, and has the weights' type. On the CPU it can also be f32 beside f16 or bf16
/// weights. y has the type of x, and so must the bias. Sums are in f32, or in f64 for f64.
///
/// On the CPU the layer holds a packed copy of the weights, and not the tensor. Clones share that copy.
#[derive(Clone, Debug)]
pub struct Linear(pub(crate) Product);

impl Linear {
    /// Takes a weight of `[out_dim, in_dim]` and a bias of `[out_dim]`, and runs them on the
    /// [installed](Kernels::install) kernels.
    ///
    /// # Errors
    ///
    /// If a tensor has another shape, tracks gradients, or has a type or device that has no kernels.
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Result<Self> {
        Kernels::installed().linear(weight, bias)
    }
}

impl Kernels {
    /// [`Linear::new`] with these kernels.
    ///
    /// # Errors
    ///
    /// As for [`Linear::new`].
    pub fn linear(&self, weight: Tensor, bias: Option<Tensor>) -> Result<Linear> {
        let &[n, k] = weight.dims() else {
            bail!("a layer's weight is [out_dim, in_dim], not {:?}", weight.dims());
        };
        if weight.track_op() || bias.as_ref().is_some_and(Tensor::track_op) {
            bail!(
                "the weight or the bias tracks gradients, and tilebake's layers cannot be trained; \
                 for inference, give them `detach()`ed once they hold their final values"
            );
        }
        let mut gemm = Gemm::new(1, n, k, dtype::translate(weight.dtype())?, Layout::NT);
        let target = self.on(weight.device())?;
        let mut activations = vec![weight.dtype()];
        if target.widens_weights() && matches!(weight.dtype(), DType::F16 | DType::BF16) {
            activations.push(DType::F32);
        }
        if let Some(bias) = &bias {
            check_bias(bias, &weight, &activations)?;
            (gemm, activations) = (with_bias(gemm), vec![bias.dtype()]);
        }
        let layer = target.dense(&weight, bias.map(|bias| bias.contiguous()).transpose()?)?;
        let (kernels, device) = (self.clone(), weight.device().clone());
        Ok(Linear(Product { kernels, device, layer, gemm, activations }))
    }
}

fn check_bias(bias: &Tensor, weight: &Tensor, dtypes: &[DType]) -> Result<()> {
    let (wanted, device) = (&weight.dims()[..1], weight.device());
    if bias.dims() != wanted {
        bail!("a weight of {:?} takes a bias of {wanted:?}, not {:?}", weight.dims(), bias.dims());
    }
    if !dtypes.contains(&bias.dtype()) {
        bail!("the weight takes a bias in {dtypes:?}, not {:?}", bias.dtype());
    }
    if !bias.device().same_device(device) {
        bail!("the weight is on {device:?}, and the bias on {:?}", bias.device());
    }
    Ok(())
}

impl Module for Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)
    }
}

impl TryFrom<candle_nn::Linear> for Linear {
    type Error = Error;

    fn try_from(layer: candle_nn::Linear) -> Result<Self> {
        Self::new(layer.weight().clone(), layer.bias().cloned())
    }
}

/// In place of [`candle_nn::linear()`]: reads `weight` and `bias`.
///
/// # Errors
///
/// As for that function and [`Linear::new`].
pub fn linear(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, true, vb)
}

/// In place of [`candle_nn::linear_no_bias`]: reads `weight`.
///
/// # Errors
///
/// As for [`linear()`].
pub fn linear_no_bias(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, false, vb)
}

/// In place of [`candle_nn::linear_b`]: reads `weight`, and `bias` if told to.
///
/// # Errors
///
/// As for [`linear()`].
pub fn linear_b(in_dim: usize, out_dim: usize, bias: bool, vb: VarBuilder) -> Result<Linear> {
    candle_nn::linear_b(in_dim, out_dim, bias, vb)?.try_into()
}
