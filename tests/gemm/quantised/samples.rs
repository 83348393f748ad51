//! Checkpoints that other people's writers made, from their bytes through a kernel.

#[path = "../../../weights/tests/files/samples.rs"]
mod files;

use std::path::Path;

use tilebake::{
    Floats, Form, GlobalScale, Gptq, GptqVersion, Group, Packed, Quantised, Weights, bf16, f16,
};
use tilebake_cli::stock;
use tilebake_emulator::Model;

use super::smallest;
use crate::emulate;

/// A is rows of the identity, so D is columns of the weights.
#[test]
fn every_sample_multiplies_as_the_values_of_its_own_reader() {
    const STEP: usize = 7;
    let (_, gpu) = emulate(&stock::SET, Model::A100);
    let stream = gpu.context().default_stream();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/quantised");
    files::for_each(&folder, |name, matrix, values| {
        // The last row of a GGUF sample is beyond f16.
        let n = matrix.n() - usize::from(name.starts_with("gguf"));
        let (m, k) = (matrix.k() / STEP, matrix.k());
        let kernel = smallest(Form::Multistage, "sm80", "f16", matrix.weights());
        let plan = gpu.plan_with(kernel, kernel.product([m, n, k])).unwrap();
        let packed = Packed::new(&stream, &matrix.select(0..n).unwrap()).unwrap();
        let x = (0..m * k).map(|at| f16::from(u8::from(at % k == at / k * STEP)));
        let x = stream.clone_htod(&Vec::from_iter(x)).unwrap();
        let mut y = stream.alloc_zeros::<f16>(m * n).unwrap();
        plan.run(&stream, &mut plan.workspace(&stream).unwrap(), &x, &packed, &mut y).unwrap();

        // The reader of NVFP4 rounds to bf16. An offset can be larger than any weight of its block.
        let share = if name == "compressed-nvfp4" { 1.0 / 200.0 } else { 1.0 / 400.0 };
        for (at, got) in stream.clone_dtoh(&y).unwrap().into_iter().enumerate() {
            let place = at % n * k + at / n * STEP;
            let block = &values[place / 32 * 32..][..32];
            let largest = block.iter().fold(0.0, |most, value| value.abs().max(most));
            let error = (got.to_f32() - values[place]).abs();
            assert!(error <= share * largest, "{name}[{place}] is {got}, not {}", values[place]);
        }
    });
}
