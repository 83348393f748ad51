//! The one architecture that the kernels are baked for.

use std::fs;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::{Source, kernels};

/// The model's name on the Hugging Face hub.
pub const NAME: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// Its layers.
pub const LAYERS: usize = 30;
/// The width of the residual stream, and of all query heads together.
pub const HIDDEN: usize = kernels::SQUARE.k();
/// The width of all key heads together, and of all value heads.
pub const KV_WIDTH: usize = kernels::KEYS.n();
/// The width of one head.
pub const HEAD: usize = kernels::SCORES.k();
/// The query heads.
pub const HEADS: usize = HIDDEN / HEAD;
/// The key and value heads, each of which serves a group of query heads.
pub const KV_HEADS: usize = KV_WIDTH / HEAD;
/// The width of the feed-forward network.
pub const INTERMEDIATE: usize = kernels::GATED.n();
/// The tokens that there are.
pub const VOCABULARY: usize = kernels::LOGITS.n();
/// The most tokens in a prompt and its reply.
pub const CONTEXT: usize = 8192;
/// The most tokens in one step, which is the greatest m in `kernels.toml`.
pub const CHUNK: usize = 256;
/// What RMSNorm adds to the mean square.
pub const NORM_EPSILON: f64 = 1e-5;
/// The base of the rotary embedding's frequencies.
pub const ROPE_THETA: f64 = 100_000.0;

/// Refuses a model whose `config.json` describes any other network.
pub fn check(source: &Source) -> Result<()> {
    let path = source.file("config.json")?;
    let read = || Ok::<Value, anyhow::Error>(serde_json::from_slice(&fs::read(&path)?)?);
    let config = read().with_context(|| format!("cannot read {}", path.display()))?;
    for (key, expected) in [
        ("model_type", json!("llama")),
        ("num_hidden_layers", json!(LAYERS)),
        ("hidden_size", json!(HIDDEN)),
        ("num_attention_heads", json!(HEADS)),
        ("num_key_value_heads", json!(KV_HEADS)),
        ("intermediate_size", json!(INTERMEDIATE)),
        ("vocab_size", json!(VOCABULARY)),
        ("max_position_embeddings", json!(CONTEXT)),
        ("rms_norm_eps", json!(NORM_EPSILON)),
        ("rope_theta", json!(ROPE_THETA)),
        ("rope_scaling", Value::Null),
        ("hidden_act", json!("silu")),
        ("attention_bias", json!(false)),
        ("mlp_bias", json!(false)),
        ("tie_word_embeddings", json!(true)),
    ] {
        let found = &config[key];
        let is_same_number = found.is_number() && found.as_f64() == expected.as_f64();
        if *found != expected && !is_same_number {
            bail!(
                "{} has {key} = {found}, but the kernels are baked for {NAME}, which has {expected}",
                path.display()
            );
        }
    }
    Ok(())
}
