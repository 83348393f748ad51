//! The transforms of a manifest, run on the emulator against their definitions.

use std::sync::Arc;

use serde_json::{Value, json};
use tilebake::__private::Tables;
use tilebake::cudarc::driver::{CudaSlice, CudaStream};
use tilebake::{Gpu, Transform, bf16};
use tilebake_build::internal::KernelSet;

use crate::{Manifest, Type, declare, declare_file, gguf, llama_3_8b, with};

const HEAD: usize = 16;

/// From a head and its weights.
type Norm = fn(&[f32], &[f32]) -> Vec<f32>;

struct Kernels {
    gpu: Gpu,
    stream: Arc<CudaStream>,
    tables: Tables,
}

impl Kernels {
    fn new(Manifest(mut manifest): Manifest) -> Self {
        manifest.retain(|key, _| key == "transform");
        let set = KernelSet::from_toml(&format!("arch = ['sm80', 'cpu']\n{manifest}"), "").unwrap();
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

/// Two tokens at positions 3 and 1, each with 4 heads of queries, 2 of keys and 2 of values. `normalise`
/// takes the heads that rotate, with their weights.
fn check_rotation(kernels: Kernels, pair: fn(usize) -> [usize; 2], normalise: Option<Norm>) {
    let (positions, cache_rows) = ([3, 1], 9);
    let slots = [-1, -1, -1, -1, 8, 0, 2, 6, -1, -1, -1, -1, 1, 7, 5, 3];
    let (x, device_x) = kernels.random(slots.len() * HEAD);
    let weights = Vec::from_iter((0..2 * HEAD).map(|nth| nth as f32 / 8.0));
    let turn = |position: usize, nth: usize| ((position * HEAD + nth) as f32 * 0.37).sin_cos();

    let (mut rotated, mut cached) = (x.clone(), vec![0.0; cache_rows * HEAD]);
    for (row, head) in rotated.chunks_mut(HEAD).enumerate() {
        if row % 8 < 6 {
            let weights = &weights[row % 8 / 4 * HEAD..][..HEAD];
            let own = normalise.map_or(head.to_vec(), |normalise| normalise(head, weights));
            for nth in 0..HEAD / 2 {
                let ((sine, cosine), [first, second]) = (turn(positions[row / 8], nth), pair(nth));
                head[first] = own[first] * cosine - own[second] * sine;
                head[second] = own[first] * sine + own[second] * cosine;
            }
        }
        if let Ok(slot) = usize::try_from(slots[row]) {
            cached[slot * HEAD..][..HEAD].copy_from_slice(head);
        }
    }

    let mut turns = vec![0.0; 4 * 2 * HEAD];
    for (position, row) in turns.chunks_mut(2 * HEAD).enumerate() {
        for nth in 0..HEAD / 2 {
            let ((sine, cosine), [first, second]) = (turn(position, nth), pair(nth));
            (row[first], row[second]) = (cosine, cosine);
            (row[HEAD + first], row[HEAD + second]) = (-sine, sine);
        }
    }
    let stream = &kernels.stream;
    let [turns, weights] = [turns, weights].map(|table| stream.clone_htod(&table).unwrap());
    let positions = stream.clone_htod(&positions.map(|position| position as i32)).unwrap();
    let rotate = kernels.transform("rotate").with_shape(slots.len(), HEAD);
    let plan = kernels.gpu.plan_transform(rotate.with_indexed_rows(cache_rows)).unwrap();
    let slots: CudaSlice<i32> = stream.clone_htod(&slots).unwrap();
    let [mut all, mut cache] =
        [&rotated, &cached].map(|own| stream.alloc_zeros(own.len()).unwrap());
    let outputs = (&mut all, &mut cache);
    match normalise {
        Some(_) => plan.run(stream, (&device_x, &weights, &turns, &positions, &slots), outputs),
        None => plan.run(stream, (&device_x, &turns, &positions, &slots), outputs),
    }
    .unwrap();
    kernels.assert_close(&all, &rotated);
    kernels.assert_close(&cache, &cached);
}

fn halves(nth: usize) -> [usize; 2] {
    [nth, nth + HEAD / 2]
}

fn small_llama() -> Value {
    with(
        llama_3_8b(),
        json!({ "head_dim": HEAD, "num_attention_heads": 4, "num_key_value_heads": 2 }),
    )
}

#[test]
fn a_rotation_pairs_the_elements_as_the_file_has_them() {
    check_rotation(Kernels::new(declare(&small_llama()).unwrap()), halves, None);
    let neighbours = declare_file("model.gguf", &gguf("llama", Type::Q4_0), &["cpu"]).unwrap();
    check_rotation(Kernels::new(neighbours), |nth| [2 * nth, 2 * nth + 1], None);
}

#[test]
fn gemma_first_normalises_each_head_with_one_more_than_its_weights() {
    let changes = json!({ "model_type": "gemma3_text", "rms_norm_eps": 0.5 });
    let kernels = Kernels::new(declare(&with(small_llama(), changes)).unwrap());
    let normalise = |head: &[f32], weights: &[f32]| {
        let root = (head.iter().map(|x| x * x).sum::<f32>() / HEAD as f32 + 0.5).sqrt();
        head.iter().zip(weights).map(|(x, weight)| x / root * (1.0 + weight)).collect()
    };
    check_rotation(kernels, halves, Some(normalise));
}

#[test]
fn a_row_of_logits_with_a_nan_has_no_likeliest_token() {
    let kernels = Kernels::new(declare(&small_llama()).unwrap());
    let stream = &kernels.stream;
    let logits = stream.clone_htod(&[f32::NEG_INFINITY, 1.0, 2.0, 3.0, f32::NAN, 0.0]).unwrap();
    let mut tokens = stream.alloc_zeros::<i32>(2).unwrap();
    let argmax = kernels.gpu.plan_transform(kernels.transform("argmax").with_shape(2, 3)).unwrap();
    argmax.run(stream, &logits, &mut tokens).unwrap();
    assert_eq!(stream.clone_dtoh(&tokens).unwrap(), [2, -1]);
}
