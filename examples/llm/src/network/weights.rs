//! The weights on a backend. Each matrix is outputs x inputs, as it is stored.

use anyhow::Result;
use tilebake::bf16;

use crate::config::{HIDDEN, INTERMEDIATE, KV_WIDTH, VOCABULARY};
use crate::{Backend, Checkpoint};

pub struct Weights<B: Backend> {
    /// It also makes the logits.
    pub embedding: B::Buffer<bf16>,
    pub layers: Vec<Layer<B>>,
    pub final_norm: B::Buffer<bf16>,
}

pub struct Layer<B: Backend> {
    pub attention_norm: B::Buffer<bf16>,
    pub query: B::Buffer<bf16>,
    pub key: B::Buffer<bf16>,
    pub value: B::Buffer<bf16>,
    pub output: B::Buffer<bf16>,
    pub mlp_norm: B::Buffer<bf16>,
    pub gate: B::Buffer<bf16>,
    pub up: B::Buffer<bf16>,
    pub down: B::Buffer<bf16>,
}

impl<B: Backend> Weights<B> {
    pub fn upload(backend: &B, checkpoint: &Checkpoint, layers: usize) -> Result<Self> {
        let upload = |name: &str, shape: &[usize]| {
            backend.upload(checkpoint.tensor(&format!("model.{name}.weight"), shape)?)
        };
        let layer = |number| {
            let upload = |name, shape| upload(&format!("layers.{number}.{name}"), shape);
            Ok(Layer {
                attention_norm: upload("input_layernorm", &[HIDDEN])?,
                query: upload("self_attn.q_proj", &[HIDDEN, HIDDEN])?,
                key: upload("self_attn.k_proj", &[KV_WIDTH, HIDDEN])?,
                value: upload("self_attn.v_proj", &[KV_WIDTH, HIDDEN])?,
                output: upload("self_attn.o_proj", &[HIDDEN, HIDDEN])?,
                mlp_norm: upload("post_attention_layernorm", &[HIDDEN])?,
                gate: upload("mlp.gate_proj", &[INTERMEDIATE, HIDDEN])?,
                up: upload("mlp.up_proj", &[INTERMEDIATE, HIDDEN])?,
                down: upload("mlp.down_proj", &[HIDDEN, INTERMEDIATE])?,
            })
        };
        Ok(Self {
            embedding: upload("embed_tokens", &[VOCABULARY, HIDDEN])?,
            layers: (0..layers).map(layer).collect::<Result<_>>()?,
            final_norm: upload("norm", &[HIDDEN])?,
        })
    }
}
