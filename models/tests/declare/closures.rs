//! The transforms of a manifest, run on the emulator against their definitions.

use std::sync::Arc;

use serde_json::json;
use tilebake::__private::Tables;
use tilebake::cudarc::driver::{CudaSlice, CudaStream};
use tilebake::{Gpu, Transform, bf16};
use tilebake_build::internal::KernelSet;

use crate::{Manifest, Type, declare, declare_file, gguf, llama_3_8b, with};

const HEAD: usize = 16;

struct Kernels {
    gpu: Gpu,
    stream: Arc<CudaStream>,
    tables: Tables,
}

impl Kernels {
    fn new(Manifest(mut manifest): Manifest) -> Self {
        manifest.retain(|key, _| key == "transform");
        let set = KernelSet::from_toml(&format!("arch = 'sm80'\n{manifest}"), "").unwrap();
        let tables = Tables { transforms: set.leak::<Transform>(), ..Tables::EMPTY };
        tilebake_emulator::install(tilebake_emulator::Model::A100).unwrap();
        let context = tilebake::context(0).unwrap();
        Self {
            gpu: tables.into_set().load(&context).unwrap(),
            stream: context.default_stream(),
            tables,
        }
    }

    fn transform(&self, name: &str) -> Transform {
        let mut all = self.tables.transforms.kernels.iter().map(|kernel| kernel.transform());
        all.find(|transform| transform.name() == name).unwrap()
    }

    /// Eighths from -4 to 4.
    fn random(&self, len: usize) -> (Vec<f32>, CudaSlice<bf16>) {
        let mut random = fastrand::Rng::with_seed(1);
        let values: Vec<_> = (0..len).map(|_| f32::from(random.i8(-32..=32)) / 8.0).collect();
        let narrow: Vec<_> = values.iter().copied().map(bf16::from_f32).collect();
        (values, self.stream.clone_htod(&narrow).unwrap())
    }

    /// Within one rounding to bf16.
    fn assert_close(&self, found: &CudaSlice<bf16>, expected: &[f32]) {
        let found = self.stream.clone_dtoh(found).unwrap();
        assert_eq!(found.len(), expected.len());
        for (place, (found, expected)) in found.iter().zip(expected).enumerate() {
            assert!(
                (found.to_f32() - expected).abs() <= expected.abs() / 256.0 + 1e-5,
                "at {place}"
            );
        }
    }
}

/// Two tokens of two heads, from a wider matrix into rows 2 and 0 of a cache.
fn check_rotation(kernels: Kernels, pair: fn(usize) -> [usize; 2]) {
    let (pitch, positions, slots) = (5 * HEAD, [3, 1], [2, 0]);
    let (x, device_x) = kernels.random(2 * pitch);
    let angles: Vec<_> = (0..4 * HEAD / 2).map(|nth| nth as f32 * 0.37).collect();
    let mut expected = vec![0.0; 3 * 2 * HEAD];
    for (token, head, nth) in
        (0..2 * 2 * HEAD / 2).map(|all| (all / HEAD, all % 2, all / 2 % (HEAD / 2)))
    {
        let (sine, cosine) = angles[positions[token] as usize * HEAD / 2 + nth].sin_cos();
        let [real, imaginary] = pair(nth).map(|place| x[token * pitch + head * HEAD + place]);
        let [first, second] =
            pair(nth).map(|place| (slots[token] as usize * 2 + head) * HEAD + place);
        expected[first] = real * cosine - imaginary * sine;
        expected[second] = real * sine + imaginary * cosine;
    }

    let stream = &kernels.stream;
    let [cosines, sines] = [f32::cos, f32::sin].map(|function| {
        stream.clone_htod(&Vec::from_iter(angles.iter().copied().map(function))).unwrap()
    });
    let [positions, slots] =
        [positions, slots].map(|table: [i32; 2]| stream.clone_htod(&table).unwrap());
    let mut cache = stream.alloc_zeros::<bf16>(expected.len()).unwrap();
    let append = kernels.transform("append_keys").with_shape(2, 2 * HEAD).with_indexed_rows(3);
    let arguments = (&device_x, pitch, &cosines, &sines, &positions, &slots);
    kernels.gpu.plan_transform(append).unwrap().run(stream, arguments, &mut cache).unwrap();
    kernels.assert_close(&cache, &expected);
}

#[test]
fn a_rotation_pairs_the_elements_as_the_file_has_them() {
    let halves = declare(&with(llama_3_8b(), json!({ "head_dim": HEAD }))).unwrap();
    check_rotation(Kernels::new(halves), |nth| [nth, nth + HEAD / 2]);
    let neighbours = declare_file("model.gguf", &gguf("llama", Type::Q4_0), &["cpu"]).unwrap();
    check_rotation(Kernels::new(neighbours), |nth| [2 * nth, 2 * nth + 1]);
}

#[test]
fn gemma_normalises_each_head_of_a_slice_with_one_more_than_its_weights() {
    let changes = json!({ "model_type": "gemma3_text", "head_dim": HEAD, "rms_norm_eps": 0.5 });
    let kernels = Kernels::new(declare(&with(llama_3_8b(), changes)).unwrap());
    let (heads, pitch) = (3, 5 * HEAD);
    let (x, device_x) = kernels.random(2 * pitch);
    let weights: Vec<_> = (0..HEAD).map(|nth| nth as f32 / 4.0).collect();
    let rows = x.chunks(pitch).flat_map(|token| token.chunks(HEAD).take(heads));
    let expected: Vec<_> = rows
        .flat_map(|row| {
            let root = (row.iter().map(|x| x * x).sum::<f32>() / HEAD as f32 + 0.5).sqrt();
            row.iter().zip(&weights).map(move |(x, weight)| x / root * (1.0 + weight))
        })
        .collect();

    let stream = &kernels.stream;
    let mut normed = stream.alloc_zeros::<bf16>(expected.len()).unwrap();
    let plan = kernels
        .gpu
        .plan_transform(kernels.transform("head_norm").with_shape(2 * heads, HEAD))
        .unwrap();
    let arguments = (&device_x, pitch, heads, &stream.clone_htod(&weights).unwrap());
    plan.run(stream, arguments, &mut normed).unwrap();
    kernels.assert_close(&normed, &expected);
}
