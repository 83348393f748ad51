//! Random weights, as a folder and as a GGUF file.

use std::fs;

use gguf_rs_lib::builder::GGUFBuilder;
use gguf_rs_lib::format::{GGUFTensorType as Type, MetadataValue};
use llm::network::Checkpoint;
use llm::network::config::{self, HEAD, HEADS, HIDDEN, INTERMEDIATE, KV_HEADS, VOCABULARY};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use tilebake::{bf16, f16};

/// Its names in GGUF and in safetensors, its shape, and its format in the quantised file.
type Tensor = ([String; 2], Vec<usize>, Type);

fn tensors() -> Vec<Tensor> {
    let (queries, keys) = (HEADS * HEAD, KV_HEADS * HEAD);
    let mut all = vec![
        (
            ["token_embd", "model.embed_tokens"].map(String::from),
            vec![VOCABULARY, HIDDEN],
            Type::Q8_0,
        ),
        (["output_norm", "model.norm"].map(String::from), vec![HIDDEN], Type::F32),
    ];
    for nth in 0..config::layers() {
        let layer = [
            ("attn_norm", "input_layernorm", vec![HIDDEN], Type::F32),
            ("ffn_norm", "post_attention_layernorm", vec![HIDDEN], Type::F32),
            ("attn_q", "self_attn.q_proj", vec![queries, HIDDEN], Type::Q4_0),
            ("attn_k", "self_attn.k_proj", vec![keys, HIDDEN], Type::Q4_0),
            ("attn_v", "self_attn.v_proj", vec![keys, HIDDEN], [Type::Q4_0, Type::Q8_0][nth % 2]),
            ("attn_output", "self_attn.o_proj", vec![HIDDEN, queries], Type::Q4_0),
            ("ffn_gate", "mlp.gate_proj", vec![INTERMEDIATE, HIDDEN], Type::Q4_0),
            ("ffn_up", "mlp.up_proj", vec![INTERMEDIATE, HIDDEN], Type::Q4_0),
            ("ffn_down", "mlp.down_proj", vec![HIDDEN, INTERMEDIATE], Type::Q8_0),
        ];
        all.extend(layer.map(|(gguf, other, shape, format)| {
            ([format!("blk.{nth}.{gguf}"), format!("model.layers.{nth}.{other}")], shape, format)
        }));
    }
    all
}

/// Norms are near 1. A matrix roughly keeps the size of what it multiplies, and embeddings are of that size.
fn random(shape: &[usize], format: Type, random: &mut fastrand::Rng) -> Vec<u8> {
    let greatest =
        if shape[0] == VOCABULARY { 1.5 } else { 1.2 / (shape[shape.len() - 1] as f32).sqrt() };
    let mut value = || match shape {
        [_] => 0.5 + random.f32(),
        _ => greatest * (2.0 * random.f32() - 1.0),
    };
    let len: usize = shape.iter().product();
    let (code_bytes, steps) = match format {
        Type::F32 => return (0..len).flat_map(|_| value().to_le_bytes()).collect(),
        Type::BF16 => {
            return (0..len).flat_map(|_| bf16::from_f32(value()).to_le_bytes()).collect();
        }
        Type::Q4_0 => (16, 8.0),
        _ => (32, 128.0),
    };
    let block = |_| {
        let scale = f16::from_f32(greatest / steps * (0.75 + random.f32() / 2.0));
        let sign = if random.bool() { scale } else { -scale };
        [sign.to_le_bytes().to_vec(), (0..code_bytes).map(|_| random.u8(..)).collect()].concat()
    };
    (0..len / 32).flat_map(block).collect()
}

/// In bf16, with an output matrix of its own. `damage` gets each tensor's name and bytes.
pub fn folder(damage: impl Fn(&str, &mut [u8])) -> Checkpoint {
    let output = (["output", "lm_head"].map(String::from), vec![VOCABULARY, HIDDEN], Type::BF16);
    let mut source = fastrand::Rng::with_seed(1);
    let all = Vec::from_iter(tensors().into_iter().chain([output]).map(|([_, name], shape, _)| {
        let mut bytes = random(&shape, Type::BF16, &mut source);
        damage(&name, &mut bytes);
        (format!("{name}.weight"), shape, bytes)
    }));
    let views = all.iter().map(|(name, shape, bytes)| {
        (name, TensorView::new(Dtype::BF16, shape.clone(), bytes).unwrap())
    });
    let folder = tempfile::tempdir().unwrap();
    let bytes = safetensors::serialize(views, None).unwrap();
    fs::write(folder.path().join("model.safetensors"), bytes).unwrap();
    fs::write(folder.path().join("config.json"), include_str!("../../config.json")).unwrap();
    Checkpoint::read(folder.path()).unwrap()
}

/// In q4_0 and q8_0, with tied embeddings.
pub fn gguf(rope_theta: f32) -> Vec<u8> {
    let mut file = GGUFBuilder::new()
        .add_metadata("general.architecture", MetadataValue::String("llama".to_owned()))
        .add_metadata("llama.rope.freq_base", MetadataValue::F32(rope_theta))
        .add_metadata("llama.attention.layer_norm_rms_epsilon", MetadataValue::F32(1e-5));
    for (key, size) in [
        ("block_count", config::layers()),
        ("context_length", config::context()),
        ("embedding_length", HIDDEN),
        ("feed_forward_length", INTERMEDIATE),
        ("attention.head_count", HEADS),
        ("attention.head_count_kv", KV_HEADS),
        ("vocab_size", VOCABULARY),
    ] {
        file = file.add_metadata(format!("llama.{key}"), MetadataValue::U32(size as u32));
    }
    let mut source = fastrand::Rng::with_seed(2);
    for ([name, _], shape, format) in tensors() {
        let sides = shape.iter().rev().map(|&side| side as u64).collect();
        let bytes = random(&shape, format, &mut source);
        file = file.add_tensor(format!("{name}.weight"), sides, format, bytes).unwrap();
    }
    file.build_to_bytes().unwrap().0
}

pub fn read_gguf(bytes: &[u8]) -> anyhow::Result<Checkpoint> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Checkpoint::read(file.path())
}
