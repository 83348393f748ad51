//! A token's greatest logits, and their softmax.

use tilebake_dispatch::internal::Router;

use crate::element::Number;

/// An integer in the order of the logits. Both zeros have one. NaN has the greatest, so that it shows
/// in the weights.
fn key(logit: f32) -> i32 {
    let bits = (logit + 0.0).to_bits() as i32;
    if logit.is_nan() { i32::MAX } else { bits ^ (bits >> 31 & i32::MAX) }
}

/// Fills one token's slots, from the greatest logit down. Of equal logits, the first expert's comes first.
pub(super) fn choose<T: Number<Wide: Into<f64>>>(
    logits: &[T],
    normalises: bool,
    ids: &mut [u32],
    weights: &mut [f32],
) {
    let value = |logit: &T| logit.widen().into() as f32;
    // Even the key of -inf is greater.
    let keys = &mut [i32::MIN; Router::MAX_TOP_K as usize][..ids.len()];
    for (id, key) in (0..).zip(logits.iter().map(value).map(key)) {
        let mut place = keys.len() - 1;
        if key <= keys[place] {
            continue;
        }
        while place > 0 && keys[place - 1] < key {
            keys[place] = keys[place - 1];
            ids[place] = ids[place - 1];
            place -= 1;
        }
        keys[place] = key;
        ids[place] = id;
    }

    let greatest = value(&logits[ids[0] as usize]);
    let share = |logit| libm::expf(value(logit) - greatest);
    weights.iter_mut().zip(ids).for_each(|(weight, id)| *weight = share(&logits[*id as usize]));
    let total: f64 = if normalises {
        weights.iter().copied().map(f64::from).sum()
    } else {
        logits.iter().map(share).map(f64::from).sum()
    };
    weights.iter_mut().for_each(|weight| *weight /= total as f32);
}
