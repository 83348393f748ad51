//! The one network that the kernels are baked for.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::kernels::{ATTENTION, GATE_UP, LOGITS};

/// The width of the residual stream.
pub const HIDDEN: usize = LOGITS.k();
/// The width of one head.
pub const HEAD: usize = ATTENTION.head_dim();
/// The query heads.
pub const HEADS: usize = ATTENTION.heads();
/// The key heads, each of which serves a group of query heads. There are as many value heads.
pub const KV_HEADS: usize = ATTENTION.kv_heads();
/// The width of the feed-forward network.
pub const INTERMEDIATE: usize = GATE_UP.n();
/// The tokens that there are.
pub const VOCABULARY: usize = LOGITS.n();
/// The most tokens in one step, as build.rs declares.
pub const CHUNK: usize = 512;

static BAKED: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    let text = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/config.json"));
    serde_json::from_str(text).expect("build.rs has read it")
});

fn number(key: &str) -> f64 {
    BAKED.get(key).and_then(Value::as_f64).unwrap_or_else(|| panic!("config.json lacks {key}"))
}

/// The layers.
pub fn layers() -> usize {
    number("num_hidden_layers") as usize
}

/// The most tokens in a prompt and its reply.
pub fn context() -> usize {
    number("max_position_embeddings") as usize
}

/// The base of the rotary embedding's frequencies.
pub fn rope_theta() -> f32 {
    number("rope_theta") as f32
}

/// Refuses any other network. `found` has a checkpoint's values under the keys of a `config.json`.
pub(super) fn check(found: &Value) -> Result<()> {
    let plain = json!({ "rope_scaling": null, "hidden_act": "silu", "attention_bias": false, "mlp_bias": false });
    let given = plain.as_object().into_iter().flatten().filter(|(key, _)| !found[key].is_null());
    let model_type = BAKED.get_key_value("model_type");
    for (key, expected) in model_type.into_iter().chain(&*BAKED).chain(given) {
        // A GGUF file has rounded its numbers to f32.
        let [own, baked] = [&found[key], expected].map(|value| value.as_f64().map(|x| x as f32));
        ensure!(
            found[key] == *expected || (own.is_some() && own == baked),
            "it has {key} = {}, but the kernels are baked for {expected}",
            found[key]
        );
    }
    Ok(())
}
