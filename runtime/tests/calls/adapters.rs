//! Several LoRA adapters in one batch, as two grouped products. The values are small whole numbers, so
//! results are exact.

use tilebake::{Error, Groups, Inputs, f16};
use tilebake_emulator::Model;

use crate::emulate;

#[tilebake::gemm_kernels(arch = ["sm80", "sm90a"], groups = 24, tiles = 64x32x64)]
mod kernels {}

const ADAPTERS: usize = 24;
const WIDTH: usize = 40;
const RANK: usize = 8;

/// Each row of `weights` times `x`.
fn apply(weights: &[f32], x: &[f32]) -> Vec<f32> {
    weights
        .chunks(x.len())
        .map(|row| row.iter().zip(x).map(|(weight, x)| weight * x).sum())
        .collect()
}

#[test]
fn each_token_gains_its_own_adapter_s_product_or_nothing() {
    let mut random = fastrand::Rng::with_seed(1);
    // Three tokens are not sorted.
    let batches: [&[u32]; 2] =
        [&[23, Groups::NONE, 23], &[5, 0, Groups::NONE, 5, 23, 5, Groups::NONE]];
    for (model, ids) in
        [Model::A100, Model::H100].into_iter().flat_map(|own| batches.map(|ids| (own, ids)))
    {
        let (_device, context) = emulate(model);
        let (stream, tokens) = (context.default_stream(), ids.len());
        let gpu = kernels::SET.load(&context).unwrap();
        let [x, base, lora_a, lora_b] = [tokens, tokens, ADAPTERS * RANK, ADAPTERS * RANK]
            .map(|rows| Vec::from_iter((0..rows * WIDTH).map(|_| f32::from(random.i8(-1..=1)))));
        let [device_x, mut y, device_a, device_b] = [&x, &base, &lora_a, &lora_b].map(|values| {
            stream.clone_htod(&Vec::from_iter(values.iter().copied().map(f16::from_f32))).unwrap()
        });
        let mut low = stream.clone_htod(&vec![f16::NAN; tokens * RANK]).unwrap();

        let mut groups = Groups::from_ids(&stream, ADAPTERS, 1, ids).unwrap();
        let product = |n, k| kernels::GEMM.with_m(tokens).with_n(n).with_k(k);
        let shrink = gpu.plan(product(RANK, WIDTH).with_gather(1)).unwrap();
        let expand = product(WIDTH, RANK).with_scatter(true).with_alpha(2.0).with_beta(1.0);
        let (expand, scratch) = (gpu.plan(expand).unwrap(), &mut gpu.workspace(&stream).unwrap());
        let inputs = Inputs::new(&device_x, &device_a).with_groups(&groups);
        shrink.run_with(&stream, scratch, inputs, &mut low).unwrap();
        let inputs = Inputs::new(&low, &device_b).with_groups(&groups);
        expand.run_with(&stream, scratch, inputs, &mut y).unwrap();

        let mut expected = base;
        for ((sums, x), &id) in expected.chunks_mut(WIDTH).zip(x.chunks(WIDTH)).zip(ids) {
            let [a, b] = [&lora_a, &lora_b].map(|all| all.chunks(RANK * WIDTH).nth(id as usize));
            let gains = a.zip(b).into_iter().flat_map(|(a, b)| apply(b, &apply(a, x)));
            sums.iter_mut().zip(gains).for_each(|(sum, gain)| *sum += 2.0 * gain);
        }
        let found = Vec::from_iter(stream.clone_dtoh(&y).unwrap().into_iter().map(f16::to_f32));
        assert_eq!(found, expected, "{model}, {ids:?}");
        assert_eq!(groups.check(&stream), Ok(()));
    }
}

#[test]
fn a_table_that_does_not_suit_the_product_is_named() {
    let (_device, context) = emulate(Model::A100);
    let (stream, gpu) = (context.default_stream(), kernels::SET.load(&context).unwrap());
    assert_eq!(Groups::from_ids(&stream, 4, 1, &[4]).unwrap_err(), Error::BadGroups);
    for top_k in [0, 2] {
        let error = Groups::from_ids(&stream, 4, top_k, &[1, 2, 3]).unwrap_err().to_string();
        assert!(error.contains("tokens times `top_k`"), "{error}");
    }

    let gemm = kernels::GEMM.with_m(4).with_n(8).with_k(8);
    let [a, b, mut d] = [32, ADAPTERS * 64, 32].map(|len| stream.alloc_zeros::<f16>(len).unwrap());
    let offsets = |groups| Groups::from_offsets(&stream, &vec![0; groups + 1]).ok();
    let routed = |top_k, slots| Groups::from_ids(&stream, ADAPTERS, top_k, &vec![0; slots]).ok();
    for (gemm, groups, words) in [
        (gemm, None, "with_groups"),
        (gemm, offsets(3), "the plan is for 24 groups, but its table or its weights have 3"),
        (gemm.with_scatter(true), offsets(ADAPTERS), "has no routing"),
        (gemm, routed(1, 5), "5 tokens of 1 slots, but the plan for 4 slots"),
        (gemm.with_gather(2), routed(4, 4), "2 to a token"),
        (gemm.with_n(9).with_m(2), offsets(ADAPTERS), "B has 1536 elements"),
        (gemm.with_gather(3), None, "tokens times `top_k`"),
        (gemm.with_groups(8), None, "set `groups = 8`"),
        (gemm.with_batch(2), None, "no batch"),
    ] {
        let inputs = groups.iter().fold(Inputs::new(&a, &b), Inputs::with_groups);
        let scratch = &mut gpu.workspace(&stream).unwrap();
        let outcome =
            gpu.plan(gemm).and_then(|plan| plan.run_with(&stream, scratch, inputs, &mut d));
        let error = outcome.expect_err(words).to_string();
        assert!(error.contains(words), "{error}");
    }
}
