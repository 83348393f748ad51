//! The header of a GGUF file. Each matrix has its own format there, so the layers can differ.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, ErrorKind};

use anyhow::{Context, Result, anyhow, ensure};
use gguf_rs_lib::GGUFError;
use gguf_rs_lib::format::MetadataValue;
use gguf_rs_lib::reader::{GGUFFileReader, GGUFReaderConfig};
use tilebake_dispatch::Weights;

use crate::architecture::{Architecture, GGUF_NAMES};
use crate::model::Network::{Dense, Experts, Shared};
use crate::model::{Attention, Layer, Matrix, Mixture, Model, Part};

const PARTS: [(&str, Part); 15] = [
    ("attn_q", Part::Query),
    ("attn_k", Part::Key),
    ("attn_v", Part::Value),
    ("attn_output", Part::Out),
    ("ffn_gate", Part::Gate(Dense)),
    ("ffn_up", Part::Up(Dense)),
    ("ffn_down", Part::Down(Dense)),
    ("ffn_gate_inp", Part::Router),
    ("ffn_gate_exps", Part::Gate(Experts)),
    ("ffn_up_exps", Part::Up(Experts)),
    ("ffn_down_exps", Part::Down(Experts)),
    ("ffn_gate_inp_shexp", Part::SharedWeight),
    ("ffn_gate_shexp", Part::Gate(Shared)),
    ("ffn_up_shexp", Part::Up(Shared)),
    ("ffn_down_shexp", Part::Down(Shared)),
];

pub(crate) fn read(file: File) -> Result<Model> {
    let bytes = file.metadata()?.len();
    let config = GGUFReaderConfig { validate_integrity: false, ..GGUFReaderConfig::default() };
    let reader = GGUFFileReader::with_config(BufReader::new(file), config).map_err(describe)?;
    for tensor in reader.tensor_infos() {
        let end = [
            reader.tensor_data_offset(),
            tensor.data_offset(),
            tensor.checked_expected_data_size()?,
        ];
        let end = end.into_iter().fold(0, u64::saturating_add);
        ensure!(
            end <= bytes,
            "it is cut off: it has {bytes} bytes, and `{}` ends at {end}",
            tensor.name()
        );
    }
    let parts = reader.metadata().get_u64("split.count").unwrap_or(1);
    ensure!(parts <= 1, "it is one of {parts} files; join them with `llama-gguf-split --merge`");
    let name = reader.metadata().get_string("general.architecture");
    let name = name.context("it has no `general.architecture`")?.to_owned();
    Gguf { architecture: Architecture::named(&name, GGUF_NAMES)?, name, reader }.model()
}

/// The quantised formats that GGUF has and that have kernels.
pub(crate) fn formats() -> impl Iterator<Item = Weights> {
    Weights::ALL.iter().copied().filter(|own| own.group().is_none())
}

pub(crate) fn format(name: &str) -> Option<Weights> {
    formats().find(|own| own.name().eq_ignore_ascii_case(name))
}

fn describe(error: GGUFError) -> anyhow::Error {
    let is_cut = matches!(&error, GGUFError::Io(cause) if cause.kind() == ErrorKind::UnexpectedEof)
        || matches!(error, GGUFError::UnexpectedEof);
    if is_cut {
        anyhow!("it is cut off in its header")
    } else {
        anyhow!("it is no valid GGUF file: {error}")
    }
}

struct Gguf {
    reader: GGUFFileReader<BufReader<File>>,
    architecture: Architecture,
    /// With which its keys start.
    name: String,
}

impl Gguf {
    fn model(&self) -> Result<Model> {
        let mixture = self.mixture()?;
        let layers = (0..self.size("block_count")?).map(|number| self.layer(number, mixture));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        let embedding = self.matrix("token_embd")?.context("it has no `token_embd.weight`")?;
        let is_stored_as =
            |name| self.reader.tensor_infos().iter().any(|own| own.tensor_type().name() == name);
        Ok(Model {
            architecture: self.architecture,
            is_f16: is_stored_as("F16") && !is_stored_as("BF16"),
            attention: self.attention(layers.len())?,
            mixture,
            epsilon: self.number("attention.layer_norm_rms_epsilon").unwrap_or(1e-6),
            // The conversion has added it.
            norms_add_one: false,
            logit_cap: self.number("final_logit_softcapping"),
            logits: self.matrix("output")?.unwrap_or(embedding),
            embedding,
            layers,
        })
    }

    fn attention(&self, layers: usize) -> Result<Attention> {
        let heads = self.size("attention.head_count")?;
        let usual_head_dim = self.size("embedding_length")? / heads;
        let head_dim = self.optional_size("attention.key_length")?.unwrap_or(usual_head_dim);
        let rotated = self.optional_size("rope.dimension_count")?.unwrap_or(head_dim);
        ensure!(rotated == head_dim, "it rotates only {rotated} of a head's {head_dim} elements");
        // The file has no key for the scale. The 27B models, known by their depth, have their own.
        let is_27b = matches!(
            (self.architecture, layers),
            (Architecture::Gemma2, 46) | (Architecture::Gemma3, 62)
        );
        Ok(Attention {
            heads,
            kv_heads: self.optional_size("attention.head_count_kv")?.unwrap_or(heads),
            head_dim,
            scale: is_27b.then(|| (usual_head_dim as f32).sqrt().recip()),
            soft_cap: self.number("attn_logit_softcapping"),
            window: self.optional_size("attention.sliding_window")?,
            // The conversion reorders a Llama's queries and keys.
            rotates_neighbours: self.architecture == Architecture::Llama,
        })
    }

    fn mixture(&self) -> Result<Option<Mixture>> {
        let Some(experts) = self.optional_size("expert_count")? else { return Ok(None) };
        let normalises = self.architecture != Architecture::Qwen2Moe;
        Ok(Some(Mixture { experts, top_k: self.size("expert_used_count")?, normalises }))
    }

    fn layer(&self, number: u64, mixture: Option<Mixture>) -> Result<Layer> {
        let mut layer = BTreeMap::new();
        for (name, part) in PARTS {
            layer
                .extend(self.matrix(&format!("blk.{number}.{name}"))?.map(|matrix| (part, matrix)));
        }
        let has_experts = mixture.is_some() && layer.contains_key(&Part::Router);
        let network = if has_experts { Experts } else { Dense };
        let needed = [Part::Query, Part::Key, Part::Value, Part::Out];
        let needed =
            [&needed[..], &[Part::Gate(network), Part::Up(network), Part::Down(network)]].concat();
        match PARTS.iter().find(|(_, part)| needed.contains(part) && !layer.contains_key(part)) {
            Some((name, _)) => Err(anyhow!("it has no `blk.{number}.{name}.weight`")),
            None => Ok(layer),
        }
    }

    fn matrix(&self, name: &str) -> Result<Option<Matrix>> {
        let Some(tensor) = self.reader.get_tensor_info(&format!("{name}.weight")) else {
            return Ok(None);
        };
        let format = tensor.tensor_type().name();
        let weights = self::format(format);
        ensure!(
            weights.is_some() || ["F32", "F16", "BF16"].contains(&format),
            "`{name}.weight` is in {format}, which has no kernels; take a file such as Q4_0, Q4_K_M or Q8_0"
        );
        let side = |nth: usize| tensor.shape().dims().get(nth).copied().unwrap_or(1);
        let has_bias = self.reader.get_tensor_info(&format!("{name}.bias")).is_some();
        Ok(Some(Matrix { n: side(1), k: side(0), weights, has_bias }))
    }

    fn get(&self, key: &str) -> Option<&MetadataValue> {
        self.reader.metadata().get(&format!("{}.{key}", self.name))
    }

    fn size(&self, key: &str) -> Result<u64> {
        self.optional_size(key)?.with_context(|| format!("it has no `{}.{key}`", self.name))
    }

    /// A 0 stands for a feature that the model lacks.
    fn optional_size(&self, key: &str) -> Result<Option<u64>> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let size = value
            .as_u64()
            .or_else(|| value.as_i64()?.try_into().ok())
            .filter(|&size| size < 1 << 31);
        let size = size.with_context(|| {
            format!("`{}.{key}` must be one whole number below 2^31", self.name)
        })?;
        Ok((size > 0).then_some(size))
    }

    fn number(&self, key: &str) -> Option<f32> {
        self.get(key)?.as_f64().map(|number| number as f32).filter(|number| number.is_normal())
    }
}
