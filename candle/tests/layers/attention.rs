//! `Attention` over candle's views and its cache.

use candle_core::DType::{BF16, F16, F32};
use candle_core::{Result, Tensor};
use candle_nn::kv_cache::KvCache;
use tilebake_candle::Mask;

use crate::bed::{AnyView, Bed};
use crate::linear::Case;
use crate::reference::{self, Settings};

on_each_device!(any_views_give_the_softmax, strides_spare_the_copy, empty_sizes_are_taken);

/// The two entries of `gpu.toml`.
const CAUSAL: Settings = Settings { causal: true, scale: None, window: None, soft_cap: None };
const LOCAL: Settings = Settings { causal: false, window: Some(5), soft_cap: Some(2.0), ..CAUSAL };

/// Checks the result, and gives the copies that it took.
fn check(bed: &Bed, settings: Settings, inputs @ [q, k, v]: [&Tensor; 3]) -> Result<usize> {
    let mut layer = bed.kernels.attention(if settings.causal { Mask::Causal } else { Mask::None });
    layer = settings.scale.into_iter().fold(layer, |layer, scale| layer.with_scale(scale));
    layer = settings.window.into_iter().fold(layer, |layer, keys| layer.with_window(keys));
    layer = settings.soft_cap.into_iter().fold(layer, |layer, cap| layer.with_soft_cap(cap));
    let before = bed.kernels.copies();
    let y = layer.forward(q, k, v)?;
    let case = (settings, q.dtype(), inputs.map(Tensor::layout));
    reference::attention(inputs, settings)?.check(&y, case)?;
    Ok(bed.kernels.copies() - before)
}

fn any_views_give_the_softmax(bed: &mut Bed) -> Result<()> {
    for _ in 0..bed.either(100, 24) {
        let scale = bed.pick(&[None, Some(0.75)]);
        let (settings, dtype, [heads, kv_heads, depth]) = if bed.device.is_cpu() {
            let window = bed.pick(&[None, None, Some(1), Some(6)]);
            let soft_cap = bed.pick(&[None, None, Some(1.5)]);
            let settings = Settings { causal: bed.rng.bool(), scale, window, soft_cap };
            let heads = bed.pick(&[[1, 1, 16], [2, 2, 48], [3, 1, 16], [6, 2, 32]]);
            (settings, bed.pick(&[F32, BF16, F16]), heads)
        } else {
            let (settings, dtype) = bed.pick(&[(CAUSAL, BF16), (CAUSAL, BF16), (LOCAL, F16)]);
            (Settings { scale, ..settings }, dtype, [4, 2, 32])
        };
        let [batch, tokens, keys] = [&[1, 2][..], &[1, 2, 9], &[1, 7, 20]].map(|all| bed.pick(all));
        let q = bed.any_view(&[batch, heads, tokens, depth], dtype)?;
        let dims = [batch, kv_heads, keys, depth];
        let shared = AnyView::new(&mut bed.rng, &dims);
        let k = bed.view(&shared.stored, dtype, |all| shared.of(all))?;
        let v = match bed.rng.u8(..4) {
            0 => bed.any_view(&dims, dtype)?,
            _ => bed.view(&shared.stored, dtype, |all| shared.of(all))?,
        };
        check(bed, settings, [&q, &k, &v])?;
    }
    Ok(())
}

fn strides_spare_the_copy(bed: &mut Bed) -> Result<()> {
    let unaligned = bed.either(0, 1);
    let queries: [Case; 6] = [
        ("one token", &[2, 4, 1, 32], Ok, 0),
        ("a projection", &[2, 40, 4, 32], |q| q.transpose(1, 2), 0),
        ("part of a fused QKV", &[2, 3, 8, 32], |q| q.narrow(2, 4, 4)?.transpose(1, 2), 0),
        ("the last tokens", &[2, 3, 4, 32], |q| q.narrow(1, 2, 1)?.transpose(1, 2), 0),
        ("an odd offset", &[257], |q| q.narrow(0, 1, 256)?.reshape((2, 4, 1, 32)), unaligned),
        ("heads before tokens", &[2, 4, 3, 32], Ok, 1),
    ];
    let caches: [Case; 6] = [
        ("a narrowed cache", &[2, 2, 64, 32], |all| all.narrow(2, 0, 41), 0),
        ("the end of a cache", &[2, 2, 64, 32], |all| all.narrow(2, 23, 41), 0),
        ("tokens before heads", &[2, 41, 2, 32], |all| all.transpose(1, 2), 0),
        ("a shared prompt", &[1, 1, 41, 32], |all| all.broadcast_as((2, 2, 41, 32)), 0),
        ("an odd pitch", &[2, 2, 41, 33], |all| all.narrow(3, 0, 32), 2 * unaligned),
        ("a transpose", &[2, 2, 32, 41], |all| all.t(), 2),
    ];
    let pairs = queries.iter().map(|q| (q, &caches[0]));
    for (q, cache) in pairs.chain(caches[1..].iter().map(|cache| (&queries[1], cache))) {
        let [q_view, k, v] = [q, cache, cache].map(|case| bed.view(case.1, BF16, case.2));
        let copies = check(bed, CAUSAL, [&q_view?, &k?, &v?])?;
        assert_eq!(copies, q.3 + cache.3, "{} on {}", q.0, cache.0);
    }

    // After a rotary embedding K is contiguous, and V is still a view of its projection.
    let (q, k) = (bed.tensor(&[2, 4, 1, 32], BF16)?, bed.tensor(&[2, 2, 9, 32], BF16)?);
    let v = bed.view(&[2, 9, 2, 32], BF16, |v| v.transpose(1, 2))?;
    assert_eq!(check(bed, CAUSAL, [&q, &k, &v])?, 1);
    Ok(())
}

fn empty_sizes_are_taken(bed: &mut Bed) -> Result<()> {
    for [batch, tokens, keys] in [[0, 2, 3], [2, 0, 3], [2, 3, 0]] {
        let q = bed.view(&[2, 4, 3, 32], BF16, |q| q.narrow(0, 0, batch)?.narrow(2, 0, tokens))?;
        let k = bed.view(&[2, 2, 3, 32], BF16, |k| k.narrow(0, 0, batch)?.narrow(2, 0, keys))?;
        check(bed, CAUSAL, [&q, &k, &k])?;
    }
    Ok(())
}

#[test]
fn candles_cache_is_read_in_place_as_it_grows() -> Result<()> {
    let mut bed = Bed::cpu();
    let mut cache = KvCache::new(2, 64);
    for tokens in [30, 1, 1, 600, 1] {
        let new = [2, 1, tokens, 16];
        let (k, v) = cache.append(&bed.tensor(&new, F32)?, &bed.tensor(&new, F32)?)?;
        let q = bed.view(&[2, tokens.min(30), 2, 16], F32, |q| q.transpose(1, 2))?;
        assert_eq!(check(&bed, CAUSAL, [&q, &k, &v])?, 0);
    }
    Ok(())
}

#[test]
fn the_result_is_contiguous_once_its_tokens_come_first() -> Result<()> {
    let mut bed = Bed::cpu();
    let x = bed.tensor(&[2, 4, 3, 16], F32)?;
    let y = bed.kernels.attention(Mask::Causal).forward(&x, &x, &x)?;
    assert!(y.transpose(1, 2)?.is_contiguous());
    Ok(())
}
