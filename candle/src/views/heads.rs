//! The operands of an attention, which are `[batch, heads, tokens, head_dim]` and not empty.
//!
//! `alignment` is the number of elements that must divide each offset and stride.

use candle_core::{Result, Tensor};
use tilebake::CacheStrides;

use crate::Kernels;

/// Q or a copy of it, with the elements from one token to the next.
pub(crate) fn queries(q: &Tensor, alignment: usize, kernels: &Kernels) -> Result<(Tensor, usize)> {
    let (batch, heads, tokens, head_dim) = q.dims4()?;
    // The kernels take a token's heads side by side, and all tokens of the batch at one pitch.
    let in_place = strides(q, alignment).and_then(|CacheStrides { page, key: token, head }| {
        let is_even = batch == 1 || tokens == 1 || token.checked_mul(tokens) == Some(page);
        (is_even && head == head_dim).then_some(if tokens == 1 { page } else { token })
    });
    match in_place {
        Some(pitch) => Ok((q.clone(), pitch)),
        None => Ok((kernels.copy(&q.transpose(1, 2)?)?, heads * head_dim)),
    }
}

/// K and V or copies of them, with the strides that they share.
pub(crate) fn cache(
    [k, v]: [&Tensor; 2],
    alignment: usize,
    kernels: &Kernels,
) -> Result<([Tensor; 2], CacheStrides)> {
    if let Some(shared) = strides(k, alignment).filter(|&own| Some(own) == strides(v, alignment)) {
        return Ok(([k.clone(), v.clone()], shared));
    }
    let contiguous = |half: &Tensor| match strides(half, alignment) {
        Some(_) if half.is_contiguous() => Ok(half.clone()),
        _ => kernels.copy(half),
    };
    let (_, heads, keys, head_dim) = k.dims4()?;
    let strides =
        CacheStrides { page: heads * keys * head_dim, key: head_dim, head: keys * head_dim };
    Ok(([contiguous(k)?, contiguous(v)?], strides))
}

/// Those of a view whose heads are aligned and contiguous. A dimension of 1 can have any stride, so it
/// is given `head_dim`.
fn strides(view: &Tensor, alignment: usize) -> Option<CacheStrides> {
    let (dims, strides) = (view.dims(), view.stride());
    let [page, head, key] =
        [0, 1, 2].map(|dim| if dims[dim] == 1 { dims[3] } else { strides[dim] });
    let offsets = [view.layout().start_offset(), page, head, key];
    let is_aligned = offsets.iter().all(|offset| offset.is_multiple_of(alignment));
    (is_aligned && strides[3] == 1).then_some(CacheStrides { page, key, head })
}
