//! Quantised weights as a program uses them, and what it is told when it is wrong.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use tilebake::{
    DType, Error, Floats, Gemm, Gpu, Group, Inputs, Layout, Operand, Packed, Quantised, Weights,
    f16,
};
use tilebake_emulator::Model;

use super::checkpoint;
use crate::emulate;

#[tilebake::gemm_kernels(arch = sm80, weights = [q4_0, f16], layouts = nt, tiles = 16x16x64)]
#[tilebake::gemm_kernels(name = gated, arch = sm80, weights = int4, group = 32, tiles = 16x16x64, epilogue = swiglu)]
#[tilebake::lookup_kernels(arch = sm80, weights = [q4_0, int4], group = 32)]
mod kernels {}

const INT4: Weights = Weights::Int4(Group::Of32);
const PLAIN: Gemm = Gemm::new(1, 24, 64, DType::F16, Layout::NT);
const LINEAR: Gemm = PLAIN.with_weights(Weights::Q4_0);

fn open() -> (Gpu, Arc<CudaStream>) {
    let (_, gpu) = emulate(&kernels::SET, Model::A100);
    let stream = gpu.context().default_stream();
    (gpu, stream)
}

fn pack(stream: &Arc<CudaStream>, weights: Weights, sides: [usize; 2], is_sorted: bool) -> Packed {
    Packed::new(stream, &checkpoint(weights, sides, is_sorted).quantised().unwrap()).unwrap()
}

fn text<T>(outcome: Result<T, Error>) -> String {
    outcome.err().expect("it was accepted").to_string()
}

#[test]
fn one_packed_matrix_serves_as_embeddings_and_as_the_output_layer() {
    let (gpu, stream) = open();
    gpu.preload().unwrap();
    let table = checkpoint(Weights::Q4_0, [24, 64], false);
    let packed = Packed::new(&stream, &table.quantised().unwrap()).unwrap();
    let tokens = stream.clone_htod(&[19u32, 24]).unwrap();
    let [mut x, mut logits] = [2 * 64, 2 * 24].map(|len| stream.alloc_zeros::<f16>(len).unwrap());

    gpu.plan_lookup(&packed, DType::F16).unwrap().run(&stream, &packed, &tokens, &mut x).unwrap();
    let plan = gpu.plan(LINEAR.with_m(2)).unwrap();
    plan.run(&stream, &mut plan.workspace(&stream).unwrap(), &x, &packed, &mut logits).unwrap();

    let dot = |row| table.values(row).iter().zip(table.values(19)).map(|(a, b)| a * b).sum();
    let expected = (0..24).map(dot).chain([0.0; 24]).map(f16::from_f64);
    assert_eq!(stream.clone_dtoh(&logits).unwrap(), Vec::from_iter(expected));
}

#[test]
fn weights_that_would_be_infinite_in_f16_are_refused() {
    let (gpu, stream) = open();
    // Every code stands for -8.
    let q4_0 = |scale: f32| {
        let block = [&f16::from_f32(scale).to_le_bytes()[..], &[0; 16]].concat();
        Packed::new(&stream, &Quantised::gguf(Weights::Q4_0, [24, 64], &block.repeat(48)).unwrap())
    };
    let plan = gpu.plan(LINEAR).unwrap();
    let mut scratch = plan.workspace(&stream).unwrap();
    let x = stream.clone_htod(&[f16::from_f32(1.0 / 1024.0); 64]).unwrap();
    let [mut y, mut row] = [24, 64].map(|len| stream.alloc_zeros::<f16>(len).unwrap());

    plan.run(&stream, &mut scratch, &x, &q4_0(8000.0).unwrap(), &mut y).unwrap();
    assert_eq!(stream.clone_dtoh(&y).unwrap(), [f16::from_f32(-4000.0); 24]);
    let large = q4_0(8192.0).unwrap();
    let lookup = gpu.plan_lookup(&large, DType::F16).unwrap();
    for refusal in [
        text(plan.run(&stream, &mut scratch, &x, &large, &mut y)),
        text(lookup.run(&stream, &large, &stream.clone_htod(&[0u32]).unwrap(), &mut row)),
    ] {
        assert!(refusal.contains("too large for f16; use bf16"), "{refusal}");
    }

    // The weights are small, but a kernel's factor is 256 times their scale.
    let e4m3 = |scale: f32| {
        let scale = scale.to_le_bytes();
        let weights = Quantised::e4m3(Group::Of32, [1, 32], &[1; 32], Floats::F32(&scale), 1);
        Packed::new(&stream, &weights.unwrap()).unwrap().fits_f16()
    };
    assert!(e4m3(250.0) && !e4m3(256.0));
}

#[test]
fn wrong_weights_are_named() {
    let (gpu, stream) = open();
    let mut scratch = gpu.workspace(&stream).unwrap();
    let [x, plain, mut y] = [64, 24 * 64, 24].map(|len| stream.alloc_zeros::<f16>(len).unwrap());
    let mut run = |gemm, inputs| {
        text(gpu.plan(gemm).unwrap().run_with(&stream, &mut scratch, inputs, &mut y))
    };
    let [right, wide, other] = [(Weights::Q4_0, 64), (Weights::Q4_0, 96), (Weights::Q4_1, 64)]
        .map(|(weights, k)| pack(&stream, weights, [24, k], false));
    let [sorted, unsorted] =
        [true, false].map(|is_sorted| pack(&stream, INT4, [24, 64], is_sorted));
    let gated = kernels::GATED.with_m(1).with_n(24).with_k(64);
    for (gemm, inputs, expected) in [
        (LINEAR, Inputs::new(&x, &other), "B holds q4_1 weights, but the plan is for packed q4_0"),
        (
            LINEAR,
            Inputs::new(&x, &plain),
            "B holds plain elements, but the plan is for packed q4_0",
        ),
        (
            PLAIN,
            Inputs::new(&x, &right),
            "B holds q4_0 weights, which the plan does not take there",
        ),
        (
            LINEAR,
            Inputs::new::<f16>(&right, &right),
            "A holds q4_0 weights, which the plan does not",
        ),
        (
            LINEAR,
            Inputs::new(&x, &wide),
            "B has 24 rows of 96 weights, but the plan is for 24 of 64",
        ),
        (
            gated,
            Inputs::new(&x, &sorted).with_second(&unsorted),
            "the two Bs differ in their `g_idx`",
        ),
        (
            gated,
            Inputs::new(&x, &unsorted).with_second(&sorted),
            "the two Bs differ in their `g_idx`",
        ),
    ] {
        let error = run(gemm, inputs);
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_product_that_no_weights_suit_says_why() {
    let (gpu, _) = open();
    for (gemm, expected) in [
        (LINEAR.with_k(48), "32"),
        (LINEAR.with_layout(Layout::NN), "nt"),
        (LINEAR.with_pitch(Operand::B, 128), "pitch"),
        (LINEAR.with_weights(Weights::Q5_0), "add \"q5_0\" to `weights`"),
        (
            kernels::GATED.with_m(1).with_n(8).with_k(64).with_weights(Weights::Int4(Group::Of64)),
            "group",
        ),
    ] {
        let error = text(gpu.plan(gemm));
        assert!(error.split_once(": ").unwrap().1.contains(expected), "{error}");
    }
}

#[test]
fn a_wrong_lookup_is_named() {
    let (gpu, stream) = open();
    let [right, tall, other] = [(Weights::Q4_0, 24), (Weights::Q4_0, 25), (Weights::Q4_1, 24)]
        .map(|(weights, n)| pack(&stream, weights, [n, 64], false));
    let plan = gpu.plan_lookup(&right, DType::F16).unwrap();
    let rows = stream.clone_htod(&[0u32; 2]).unwrap();
    let run = |weights, len| {
        text(plan.run(&stream, weights, &rows, &mut stream.alloc_zeros::<f16>(len).unwrap()))
    };
    let mut wide = stream.alloc_zeros::<f32>(128).unwrap();
    let foreign = pack(&open().1, Weights::Q4_0, [24, 64], false);
    for (error, expected) in [
        (run(&right, 127), "`output` has 127 elements, but its shape and strides need 128"),
        (run(&tall, 128), "`weights` has 25 rows of 64 weights, but the plan is for 24 of 64"),
        (run(&other, 128), "`weights` holds q4_1 weights, but the plan is for packed q4_0 weights"),
        (run(&foreign, 128), "`weights` belongs to another context than the plan"),
        (text(plan.run(&stream, &right, &rows, &mut wide)), "holds f32, but the plan is for f16"),
        (text(gpu.plan_lookup(&right, DType::F32)), "rows are written as f16 or bf16"),
        (
            text(gpu.plan_lookup(&other, DType::F16)),
            "declare a `[[lookup]]` with `dtype = \"f16\"` and `weights = \"q4_1\"`",
        ),
    ] {
        assert!(error.ends_with(expected), "{error}");
    }
}
