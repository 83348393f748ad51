//! The layer with the weights of a GGUF file.

use std::sync::Arc;

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Error, Module, Result, Tensor, bail};
use tilebake::{Gemm, Layout, Quantised, Weights};

use crate::Kernels;
use crate::product::Product;

/// y = x Wᵀ, in place of [`candle_core::quantized::QMatMul`].
///
/// x is `[.., in_dim]` in f16 or bf16, or on the CPU in f32, and y has the same type. x is multiplied
/// as it is, unless the kernels have [`Math::Int8`](crate::Math::Int8). A `QTensor` of floats keeps
/// its type, and takes the inputs that a [`Linear`](crate::Linear) would.
///
/// The layer holds a packed copy of the weights, and not the `QTensor`. Clones share that copy.
#[derive(Clone, Debug)]
pub struct QMatMul(Product);

impl QMatMul {
    /// Packs weights of `[out_dim, in_dim]` for the [installed](Kernels::install) kernels.
    ///
    /// # Errors
    ///
    /// If the weights are no matrix, have a scale that is not finite, or are in Q2K, Q3K, Q8K or
    /// Q8_1, or if their device has no kernels.
    pub fn from_qtensor(weights: QTensor) -> Result<Self> {
        Kernels::installed().qmatmul(&weights)
    }

    /// The same for weights that are shared.
    ///
    /// # Errors
    ///
    /// As for [`Self::from_qtensor`].
    pub fn from_arc(weights: Arc<QTensor>) -> Result<Self> {
        Kernels::installed().qmatmul(&weights)
    }
}

impl Kernels {
    /// [`QMatMul::from_qtensor`] with these kernels.
    ///
    /// # Errors
    ///
    /// As for [`QMatMul::from_qtensor`].
    pub fn qmatmul(&self, tensor: &QTensor) -> Result<QMatMul> {
        let &[n, k] = tensor.shape().dims() else {
            bail!("a layer's weight is [out_dim, in_dim], not {:?}", tensor.shape().dims());
        };
        let device = tensor.device();
        let format = match Stored::of(tensor.dtype())? {
            Stored::Blocks(format) => format,
            Stored::Floats(dtype) => {
                let weight = Tensor::from_raw_buffer(&tensor.data()?, dtype, &[n, k], &device)?;
                return Ok(QMatMul(self.linear(weight, None)?.0));
            }
        };
        let target = self.on(&device)?;
        let mut activations = vec![DType::F16, DType::BF16];
        activations.extend(target.widens_weights().then_some(DType::F32));
        let bytes = tensor.data()?;
        let blocks = Quantised::gguf(format, [n, k], &bytes).map_err(Error::wrap)?;
        let layer = target.quantised(&blocks)?;
        let gemm = Gemm::new(1, n, k, tilebake::DType::F16, Layout::NT).with_weights(format);
        Ok(QMatMul(Product { kernels: self.clone(), device, layer, gemm, activations }))
    }
}

impl Module for QMatMul {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)
    }
}

/// What the bytes of a `QTensor` hold.
enum Stored {
    Floats(DType),
    Blocks(Weights),
}

impl Stored {
    fn of(dtype: GgmlDType) -> Result<Self> {
        Ok(match dtype {
            GgmlDType::F32 => Self::Floats(DType::F32),
            GgmlDType::F16 => Self::Floats(DType::F16),
            GgmlDType::BF16 => Self::Floats(DType::BF16),
            GgmlDType::Q4_0 => Self::Blocks(Weights::Q4_0),
            GgmlDType::Q4_1 => Self::Blocks(Weights::Q4_1),
            GgmlDType::Q5_0 => Self::Blocks(Weights::Q5_0),
            GgmlDType::Q5_1 => Self::Blocks(Weights::Q5_1),
            GgmlDType::Q8_0 => Self::Blocks(Weights::Q8_0),
            GgmlDType::Q4K => Self::Blocks(Weights::Q4K),
            GgmlDType::Q5K => Self::Blocks(Weights::Q5K),
            GgmlDType::Q6K => Self::Blocks(Weights::Q6K),
            GgmlDType::Q2K | GgmlDType::Q3K | GgmlDType::Q8K | GgmlDType::Q8_1 => bail!(
                "tilebake has no kernels for {dtype:?} weights; keep candle's own `QMatMul` for this \
                 tensor, or `dequantize` it for a `Linear`"
            ),
        })
    }
}
