//! Fused attention over tensors of `[batch, heads, tokens, head_dim]`.

use std::sync::Arc;

use candle_core::{DType, Error, Result, Shape, Tensor, bail};
use tilebake::__private::Variant;

use crate::{Kernels, dtype, views};

/// Which keys a query sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mask {
    /// All of them.
    None,
    /// Those up to its own position. The last query stands at the last key, so a cache needs no offset.
    Causal,
}

/// softmax(scale Q Kᵀ) V, without the scores in memory and without repeating K and V for grouped heads.
///
/// Scores and sums are in f32. A query that sees no key gives zeros.
#[derive(Clone, Debug)]
#[must_use]
pub struct Attention {
    kernels: Kernels,
    mask: Mask,
    scale: Option<f32>,
    window: Option<usize>,
    soft_cap: Option<f32>,
}

impl Kernels {
    /// [`Attention::new`] with these kernels.
    pub fn attention(&self, mask: Mask) -> Attention {
        Attention { kernels: self.clone(), mask, scale: None, window: None, soft_cap: None }
    }
}

impl Attention {
    /// An attention on the [installed](Kernels::install) kernels. Each call's tensors give its sizes.
    pub fn new(mask: Mask) -> Self {
        Kernels::installed().attention(mask)
    }

    /// With this factor on the scores, in place of 1 / √`head_dim`.
    pub fn with_scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// A query then sees only the keys that are fewer than this many positions from its own.
    pub fn with_window(self, keys: usize) -> Self {
        Self { window: Some(keys), ..self }
    }

    /// Each scaled score s then becomes cap tanh(s / cap).
    pub fn with_soft_cap(self, cap: f32) -> Self {
        Self { soft_cap: Some(cap), ..self }
    }

    /// Takes Q of `[batch, heads, tokens, head_dim]`, and K and V of `[batch, kv_heads, keys, head_dim]`.
    ///
    /// The result has the shape of Q. It is a transposed view, so the usual `transpose(1, 2)` and
    /// `reshape` after it copy nothing.
    ///
    /// # Errors
    ///
    /// If the tensors differ in type or device, their shapes do not agree, or no kernel takes them.
    /// `kv_heads` must divide `heads`, and `head_dim` is a multiple of 16 up to 256.
    pub fn forward(&self, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
        let problem = self.problem(q, k, v)?;
        let target = self.kernels.on(q.device())?;
        if problem.tokens() == 0 || problem.max_keys() == 0 {
            return q.zeros_like();
        }
        let alignment = target.attention_alignment();
        let (q, q_pitch) = views::queries(q, alignment, &self.kernels)?;
        let ([k, v], strides) = views::cache([k, v], alignment, &self.kernels)?;
        let problem = problem.with_q_pitch(q_pitch).with_cache_strides(strides);
        // SAFETY: `variant` has held the heads, the window and the soft cap to those limits.
        let op = unsafe { target.plan_attention(problem) }?;
        q.apply_op3_arc(&k, &v, Arc::new(op))?.transpose(1, 2)
    }

    fn problem(&self, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<tilebake::Attention> {
        let devices = [q, k, v].map(Tensor::device);
        if !devices.iter().all(|device| device.same_device(q.device())) {
            bail!("Q, K and V must be on one device, not on {devices:?}");
        }
        let dtypes = [q, k, v].map(Tensor::dtype);
        if dtypes != [q.dtype(); 3] || ![DType::F16, DType::BF16, DType::F32].contains(&q.dtype()) {
            bail!("Q, K and V must all be F16, all BF16 or all F32, not {dtypes:?}");
        }
        let (&[batch, heads, tokens, head_dim], &[_, kv_heads, keys, _]) = (q.dims(), k.dims())
        else {
            bail!(
                "Q and K are [batch, heads, tokens, head_dim], not {:?} and {:?}",
                q.dims(),
                k.dims()
            );
        };
        let cache = [batch, kv_heads, keys, head_dim];
        if k.dims() != cache || v.dims() != cache {
            bail!(
                "Q of {:?} takes K and V of {cache:?}, not {:?} and {:?}",
                q.dims(),
                k.dims(),
                v.dims()
            );
        }
        let variant = self.variant(q.dtype(), [heads, kv_heads, head_dim])?;
        let problem = tilebake::Attention::from_variant(variant)
            .with_batch(batch, batch.saturating_mul(tokens))
            .with_max_keys(keys);
        let problem = self.scale.map_or(problem, |scale| problem.with_scale(scale));
        // Before any view is copied, since a broadcast one can be far larger than memory.
        problem.validate().map_err(Error::wrap)?;
        Ok(problem)
    }

    /// What an `[[attention]]` entry would say, under the same limits.
    fn variant(&self, dtype: DType, [heads, kv_heads, head_dim]: [usize; 3]) -> Result<Variant> {
        let count = |name: &str, value: usize, most: u32| match u32::try_from(value) {
            Ok(value @ 1..) if value <= most => Ok(value),
            _ => bail!("an attention's {name} must be from 1 to {most}, not {value}"),
        };
        let heads = count("heads", heads, Variant::MAX_HEADS)?;
        let kv_heads = count("kv_heads", kv_heads, Variant::MAX_HEADS)?;
        let head_dim = count("head_dim", head_dim, Variant::MAX_HEAD_DIM)?;
        let most_keys = tilebake::Attention::MAX_EXTENT as u32;
        let window = self.window.map(|keys| count("window", keys, most_keys)).transpose()?;
        if !heads.is_multiple_of(kv_heads) {
            bail!("the {kv_heads} heads of K and V must divide the {heads} heads of Q");
        }
        if !head_dim.is_multiple_of(Variant::HEAD_STEP) {
            bail!(
                "head_dim must be a multiple of {}, not {head_dim}; pad each head with zeros, and \
                 call `with_scale`",
                Variant::HEAD_STEP
            );
        }
        if let Some(cap) = self.soft_cap.filter(|cap| !(cap.is_normal() && *cap > 0.0)) {
            bail!("the soft cap must be finite and positive, not {cap}");
        }
        let plain = Variant::plain(dtype::translate(dtype)?, heads, kv_heads, head_dim);
        Ok(Variant { window, soft_cap: self.soft_cap, causal: self.mask == Mask::Causal, ..plain })
    }
}

/// As the kernels write it: `[batch, tokens, heads, head_dim]`. The batch is not empty.
pub(crate) fn output_shape(attention: tilebake::Attention) -> Shape {
    let batch = attention.sequences();
    (batch, attention.tokens() / batch, attention.heads(), attention.head_dim()).into()
}
