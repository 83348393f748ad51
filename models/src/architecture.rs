//! The architectures that are known, and what their files leave unsaid.

use anyhow::{Result, anyhow};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Architecture {
    Llama,
    Mistral,
    Mixtral,
    Qwen2,
    Qwen2Moe,
    Qwen3,
    Qwen3Moe,
    Gemma,
    Gemma2,
    Gemma3,
}

use Architecture::*;

/// By the `model_type` of a config.json.
pub(crate) const MODEL_TYPES: &[(&str, Architecture)] = &[
    ("llama", Llama),
    ("mistral", Mistral),
    ("mixtral", Mixtral),
    ("qwen2", Qwen2),
    ("qwen2_moe", Qwen2Moe),
    ("qwen3", Qwen3),
    ("qwen3_moe", Qwen3Moe),
    ("gemma", Gemma),
    ("gemma2", Gemma2),
    ("gemma3", Gemma3),
    ("gemma3_text", Gemma3),
];

/// By the `general.architecture` of a GGUF file, in which Mistral and Mixtral are Llamas.
pub(crate) const GGUF_NAMES: &[(&str, Architecture)] = &[
    ("llama", Llama),
    ("qwen2", Qwen2),
    ("qwen2moe", Qwen2Moe),
    ("qwen3", Qwen3),
    ("qwen3moe", Qwen3Moe),
    ("gemma", Gemma),
    ("gemma2", Gemma2),
    ("gemma3", Gemma3),
];

impl Architecture {
    pub(crate) fn named(name: &str, known: &[(&str, Self)]) -> Result<Self> {
        let found = known.iter().find(|(own, _)| *own == name);
        found.map(|&(_, architecture)| architecture).ok_or_else(|| {
            let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
            anyhow!(
                "its architecture is {name:.40?}, and the known ones are {}; write its manifest by hand",
                names.join(", ")
            )
        })
    }

    /// Those gate with GELU, and scale their embeddings.
    pub(crate) fn is_gemma(self) -> bool {
        matches!(self, Gemma | Gemma2 | Gemma3)
    }

    /// Whether a block's output is normalised before it joins the residual stream.
    pub(crate) fn normalises_outputs(self) -> bool {
        matches!(self, Gemma2 | Gemma3)
    }

    /// Whether each head of the queries and keys is normalised before it is rotated.
    pub(crate) fn normalises_heads(self) -> bool {
        matches!(self, Qwen3 | Qwen3Moe | Gemma3)
    }
}
