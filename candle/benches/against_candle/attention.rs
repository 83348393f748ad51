//! Causal attention with grouped heads, against both of candle's ways.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::attention::{AttnMask, flash_attn};
use tilebake::f16;
use tilebake_candle::{Attention, Mask};

use crate::race::{heading, race, random};

const HEADS: usize = 32;
const KV_HEADS: usize = 8;
const HEAD_DIM: usize = 64;
const SCALE: f32 = 0.125;
const CACHE_KEYS: usize = 4096;

pub fn run() -> Result<()> {
    heading(&["Type", "Tokens", "Keys", "candle, matmul", "candle, flash_attn", "tilebake"]);
    let ours = Attention::new(Mask::Causal);
    for dtype in [DType::F32, DType::F16] {
        for [tokens, keys] in [[1, 256], [1, 2048], [256, 256]] {
            let q = random(&[1, HEADS, tokens, HEAD_DIM], dtype)?;
            let cache = random(&[2, KV_HEADS, CACHE_KEYS, HEAD_DIM], dtype)?.narrow(2, 0, keys)?;
            let (k, v) = (cache.narrow(0, 0, 1)?, cache.narrow(0, 1, 1)?);
            let mask = (tokens > 1).then(|| causal_mask(tokens, dtype)).transpose()?;

            // `flash_attn` copies any other layout than this one, so it is given its own.
            let [q2, k2, v2] = [&q, &k, &v].map(|x| x.transpose(1, 2)?.contiguous());
            let (q2, k2, v2) = (q2?, k2?, v2?);
            let flash = if dtype == DType::F32 { flash_attn::<f32> } else { flash_attn::<f16> };
            let causal = AttnMask::causal_with_offset(keys - tokens);
            race(
                &format!("{} | {tokens} | {keys}", dtype.as_str()),
                1,
                &[
                    &|_| by_matmul(&q, &k, &v, mask.as_ref()),
                    &|_| flash(&q2, &k2, &v2, SCALE, causal.clone(), None, None),
                    &|_| ours.forward(&q, &k, &v),
                ],
            )?;
        }
    }
    Ok(())
}

/// The heads of a group are the rows of one product, which spares the usual copies of K and V.
fn by_matmul(q: &Tensor, k: &Tensor, v: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
    let rows = (q * f64::from(SCALE))?.reshape((1, KV_HEADS, (), HEAD_DIM))?;
    let mut scores = rows.matmul(&k.t()?)?;
    if let Some(mask) = mask {
        scores = (scores + mask)?;
    }
    candle_nn::ops::softmax_last_dim(&scores)?.matmul(v)?.reshape(q.shape())
}

/// Contiguous, in the shape of the scores.
fn causal_mask(tokens: usize, dtype: DType) -> Result<Tensor> {
    let hides = |index: usize| index % tokens > index / tokens % tokens;
    let mask = (0..HEADS * tokens * tokens)
        .map(|index| if hides(index) { f32::NEG_INFINITY } else { 0.0 });
    Tensor::from_iter(mask, &Device::Cpu)?.reshape((1, KV_HEADS, (), tokens))?.to_dtype(dtype)
}
