//! What the layers ask of the CPU or of a GPU.

use std::sync::Arc;

use candle_core::{CustomOp1, CustomOp3, Result, Tensor};
use tilebake::{Attention, Gemm, Quantised};

/// A planned product, which takes the activations. candle's default refuses its gradient.
pub(crate) type ProductOp = Box<dyn CustomOp1 + Send + Sync>;

/// A planned attention, which takes Q, K and V, and gives `[batch, tokens, heads, head_dim]`.
pub(crate) type AttentionOp = Box<dyn CustomOp3 + Send + Sync>;

/// A set of kernels on one device.
pub(crate) trait Target {
    /// Whether f32 activations can meet weights that are not f32.
    fn widens_weights(&self) -> bool;

    /// The elements that divide each offset and stride of an attention's operands.
    fn attention_alignment(&self) -> usize;

    /// Takes `[n, k]` floats, and a contiguous bias.
    fn dense(self: Arc<Self>, weight: &Tensor, bias: Option<Tensor>) -> Result<Arc<dyn Layer>>;

    fn quantised(self: Arc<Self>, weights: &Quantised<'_>) -> Result<Arc<dyn Layer>>;

    /// # Safety
    ///
    /// Its heads, window and soft cap must be within the limits of an `[[attention]]` entry.
    unsafe fn plan_attention(self: Arc<Self>, attention: Attention) -> Result<AttentionOp>;
}

/// A layer's matrix and bias, as its device's kernels read them.
pub(crate) trait Layer: Send + Sync {
    /// `gemm` has the bias as its C, if there is one.
    fn plan(self: Arc<Self>, gemm: Gemm) -> Result<ProductOp>;
}
