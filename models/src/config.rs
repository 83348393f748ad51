//! A Hugging Face `config.json`. A key that is left out has the default of the architecture's class in
//! transformers, and a null means that the model lacks the feature.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};
use tilebake_build::internal::read_text;

use crate::architecture::Architecture::{self, *};
use crate::architecture::MODEL_TYPES;
use crate::model::{Attention, Layer, Matrix, Mixture, Model, Network, Part};
use crate::quantisation;

const MAX_MIB: u64 = 16;

pub(crate) fn read(file: impl Read) -> Result<Model> {
    let text = read_text(file, MAX_MIB)
        .context("it is no config.json, and its name does not end in .gguf")?;
    let whole: Map<_, _> = serde_json::from_str(&text).context("it is not a whole JSON object")?;
    let name = whole.get("model_type").and_then(Value::as_str);
    let architecture = Architecture::named(name.context("it has no `model_type`")?, MODEL_TYPES)?;
    // A model that also sees images keeps its decoder's keys one level down.
    let decoder = whole.get("text_config").and_then(Value::as_object).cloned();
    let keys = defaults(architecture).into_iter().chain(whole).chain(decoder.unwrap_or_default());
    Config { architecture, keys: keys.collect() }.model()
}

fn defaults(architecture: Architecture) -> Map<String, Value> {
    let defaults = match architecture {
        Llama | Qwen2 | Qwen2Moe | Qwen3Moe => json!({}),
        Mistral => json!({ "num_key_value_heads": 8, "sliding_window": 4096 }),
        Mixtral => {
            json!({ "num_key_value_heads": 8, "norm_topk_prob": true, "rms_norm_eps": 1e-5 })
        }
        Qwen3 => json!({ "head_dim": 128 }),
        Gemma => json!({ "head_dim": 256 }),
        Gemma2 => json!({
            "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096,
            "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0,
        }),
        Gemma3 => json!({
            "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096,
            "num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 262_208,
        }),
    };
    defaults.as_object().cloned().unwrap_or_default()
}

struct Config {
    architecture: Architecture,
    keys: Map<String, Value>,
}

impl Config {
    fn model(&self) -> Result<Model> {
        let architecture = self.architecture;
        let activation = self.get("hidden_act").and_then(Value::as_str).unwrap_or("silu");
        ensure!(
            architecture.is_gemma() || ["silu", "swish"].contains(&activation),
            "its `hidden_act` is {activation:.40?}, where the architecture has \"silu\""
        );
        let attention = self.attention()?;
        let mixture = self.mixture()?;
        let (n, k) = (self.size("vocab_size")?, self.size("hidden_size")?);
        let table = Matrix { n, k, weights: None, has_bias: false };
        let dtype = self.get("dtype").or(self.get("torch_dtype"));
        Ok(Model {
            architecture,
            is_f16: dtype.is_some_and(|dtype| dtype == "float16"),
            layers: vec![self.layer(&attention, mixture)?],
            attention,
            mixture,
            epsilon: self.number("rms_norm_eps")?.unwrap_or(1e-6),
            norms_add_one: architecture.is_gemma(),
            logit_cap: self.number("final_logit_softcapping")?,
            embedding: table,
            logits: table,
        })
    }

    fn attention(&self) -> Result<Attention> {
        let rotated = self.number("partial_rotary_factor")?.unwrap_or(1.0);
        ensure!(rotated == 1.0, "it rotates only a part of each head (`partial_rotary_factor`)");
        let heads = self.size("num_attention_heads")?;
        let head_dim = self.optional_size("head_dim")?.unwrap_or(self.size("hidden_size")? / heads);
        let has_window = match self.architecture {
            Mistral | Mixtral | Gemma2 | Gemma3 => true,
            Qwen2 | Qwen2Moe | Qwen3 | Qwen3Moe => self.flag("use_sliding_window"),
            Llama | Gemma => false,
        };
        let scalar = self.number("query_pre_attn_scalar")?;
        Ok(Attention {
            heads,
            kv_heads: self.optional_size("num_key_value_heads")?.unwrap_or(heads),
            head_dim,
            scale: scalar.filter(|&own| own != head_dim as f32).map(|own| own.sqrt().recip()),
            soft_cap: self.number("attn_logit_softcapping")?,
            window: if has_window { self.optional_size("sliding_window")? } else { None },
            rotates_neighbours: false,
        })
    }

    fn mixture(&self) -> Result<Option<Mixture>> {
        if !matches!(self.architecture, Mixtral | Qwen2Moe | Qwen3Moe) {
            return Ok(None);
        }
        let experts = self.optional_size("num_local_experts")?;
        Ok(Some(Mixture {
            experts: experts.map_or_else(|| self.size("num_experts"), Ok)?,
            top_k: self.size("num_experts_per_tok")?,
            normalises: self.flag("norm_topk_prob"),
        }))
    }

    /// One with every part that any layer has.
    fn layer(&self, attention: &Attention, mixture: Option<Mixture>) -> Result<Layer> {
        let hidden = self.size("hidden_size")?;
        let weights = self.get("quantization_config").map(quantisation::weights).transpose()?;
        let matrix = |n, k, has_bias| Matrix { n, k, weights, has_bias };
        let floats = |n| Matrix { n, k: hidden, weights: None, has_bias: false };

        let has_bias = self.flag("attention_bias");
        let qkv_bias = has_bias || matches!(self.architecture, Qwen2 | Qwen2Moe);
        let queries = attention.heads * attention.head_dim;
        let keys = matrix(attention.kv_heads * attention.head_dim, hidden, qkv_bias);
        let mut layer = Layer::from([
            (Part::Query, matrix(queries, hidden, qkv_bias)),
            (Part::Key, keys),
            (Part::Value, keys),
            (Part::Out, matrix(hidden, queries, has_bias)),
        ]);

        let mut widths = Vec::new();
        if mixture.is_none() || self.has_dense_layers()? {
            widths.push((Network::Dense, "intermediate_size"));
        }
        if let Some(Mixture { experts, .. }) = mixture {
            layer.insert(Part::Router, floats(experts));
            let is_mixtral = self.architecture == Mixtral;
            let width = if is_mixtral { "intermediate_size" } else { "moe_intermediate_size" };
            widths.push((Network::Experts, width));
        }
        if self.architecture == Qwen2Moe {
            layer.insert(Part::SharedWeight, floats(1));
            widths.push((Network::Shared, "shared_expert_intermediate_size"));
        }
        let has_bias = self.flag("mlp_bias");
        for (network, key) in widths {
            let width = self.size(key)?;
            layer.insert(Part::Gate(network), matrix(width, hidden, has_bias));
            layer.insert(Part::Up(network), matrix(width, hidden, has_bias));
            layer.insert(Part::Down(network), matrix(hidden, width, has_bias));
        }
        Ok(layer)
    }

    /// Whether a mixture has layers without experts.
    fn has_dense_layers(&self) -> Result<bool> {
        let listed = self.get("mlp_only_layers").and_then(Value::as_array);
        Ok(listed.is_some_and(|layers| !layers.is_empty())
            || self.optional_size("decoder_sparse_step")?.is_some_and(|step| step > 1))
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.keys.get(key).filter(|value| !value.is_null())
    }

    fn flag(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value == true)
    }

    fn size(&self, key: &str) -> Result<u64> {
        self.optional_size(key)?.with_context(|| format!("it has no `{key}`"))
    }

    fn optional_size(&self, key: &str) -> Result<Option<u64>> {
        let size = |value: &Value| {
            let size = value.as_u64().filter(|size| (1..1 << 31).contains(size));
            size.with_context(|| format!("`{key}` must be a whole number from 1 to 2^31 - 1"))
        };
        self.get(key).map(size).transpose()
    }

    fn number(&self, key: &str) -> Result<Option<f32>> {
        let number = |value: &Value| {
            let number =
                value.as_f64().map(|own| own as f32).filter(|own| own.is_normal() && *own > 0.0);
            number.with_context(|| format!("`{key}` must be a number above 0"))
        };
        self.get(key).map(number).transpose()
    }
}
