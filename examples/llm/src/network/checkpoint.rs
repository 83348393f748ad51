//! A model's files: a GGUF file, or a folder with `config.json` and `model.safetensors`.

use std::collections::HashMap;
use std::fs;
use std::io::Cursor;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gguf_rs_lib::format::{Metadata, MetadataValue};
use gguf_rs_lib::reader::{GGUFFileReader, GGUFReaderConfig};
use safetensors::SafeTensors;
use serde_json::{Value, json};

use super::config;

/// A checkpoint of the network that the kernels are baked for.
pub struct Checkpoint {
    /// The file that has the weights.
    pub path: PathBuf,
    /// If that is a GGUF file, its keys, among which is its tokenizer.
    pub metadata: Option<Metadata>,
    bytes: Vec<u8>,
    tensors: HashMap<String, Stored>,
}

struct Stored {
    format: String,
    shape: Vec<usize>,
    bytes: Range<usize>,
}

impl Checkpoint {
    /// Reads it into memory.
    pub fn read(path: &Path) -> Result<Self> {
        let checkpoint = if path.is_dir() { Self::of_folder(path) } else { Self::of_gguf(path) };
        checkpoint.with_context(|| format!("cannot use {}", path.display()))
    }

    fn of_folder(folder: &Path) -> Result<Self> {
        let read = |name| fs::read(folder.join(name)).with_context(|| format!("it has no {name}"));
        config::check(&serde_json::from_slice(&read("config.json")?).context("config.json")?)?;
        let bytes = read("model.safetensors")?;
        let (header_bytes, header) = SafeTensors::read_metadata(&bytes)
            .context("model.safetensors is not a whole safetensors file")?;
        let start = size_of::<u64>() + header_bytes;
        let tensors = header.tensors().into_iter().map(|(name, info)| {
            let bytes = start + info.data_offsets.0..start + info.data_offsets.1;
            (name, Stored { format: info.dtype.to_string(), shape: info.shape.clone(), bytes })
        });
        let (path, tensors) = (folder.join("model.safetensors"), tensors.collect());
        Ok(Self { path, metadata: None, bytes, tensors })
    }

    fn of_gguf(path: &Path) -> Result<Self> {
        let bytes = fs::read(path)?;
        let settings = GGUFReaderConfig { validate_integrity: false, ..Default::default() };
        let file = GGUFFileReader::with_config(Cursor::new(&bytes), settings)
            .context("it is neither a folder nor a whole GGUF file")?;
        let mut tensors = HashMap::new();
        for info in file.tensor_infos() {
            let start = file.tensor_data_offset().saturating_add(info.data_offset()) as usize;
            let end = start.saturating_add(info.checked_expected_data_size()? as usize);
            ensure!(end <= bytes.len(), "it is cut off before the end of {}", info.name());
            let format = info.tensor_type().name().to_owned();
            let shape = info.shape().dims().iter().rev().map(|&side| side as usize).collect();
            tensors.insert(info.name().to_owned(), Stored { format, shape, bytes: start..end });
        }
        let metadata = file.metadata().clone();
        config::check(&as_config(&metadata))?;
        Ok(Self { path: path.to_owned(), metadata: Some(metadata), bytes, tensors })
    }

    /// Whether it has a tensor, which goes by these names in GGUF and in safetensors.
    pub fn has(&self, names: [&str; 2]) -> bool {
        self.tensors.contains_key(&self.name(names))
    }

    /// The format of such a tensor, such as `BF16` or `Q4_K`, and its bytes. It must have this shape.
    pub fn tensor(&self, names: [&str; 2], shape: &[usize]) -> Result<(&str, &[u8])> {
        let name = self.name(names);
        let stored = self.tensors.get(&name).with_context(|| format!("it has no {name}"))?;
        ensure!(stored.shape == shape, "{name} is {:?}, but should be {shape:?}", stored.shape);
        Ok((&stored.format, &self.bytes[stored.bytes.clone()]))
    }

    pub(super) fn name(&self, [in_gguf, in_safetensors]: [&str; 2]) -> String {
        format!("{}.weight", if self.metadata.is_some() { in_gguf } else { in_safetensors })
    }
}

fn as_config(metadata: &Metadata) -> Value {
    let number = |key| {
        let value = metadata.get(&format!("llama.{key}"))?;
        value.as_u64().map(Value::from).or_else(|| value.as_f64().map(Value::from))
    };
    let vocabulary = match metadata.get("tokenizer.ggml.tokens") {
        Some(MetadataValue::Array(tokens)) => Some(tokens.len().into()),
        _ => number("vocab_size"),
    };
    json!({
        "model_type": metadata.get_string("general.architecture"),
        "num_hidden_layers": number("block_count"),
        "hidden_size": number("embedding_length"),
        "intermediate_size": number("feed_forward_length"),
        "num_attention_heads": number("attention.head_count"),
        "num_key_value_heads": number("attention.head_count_kv"),
        "vocab_size": vocabulary,
        "max_position_embeddings": number("context_length"),
        "rms_norm_eps": number("attention.layer_norm_rms_epsilon"),
        "rope_theta": number("rope.freq_base"),
        "rope_scaling": metadata.get_string("llama.rope.scaling.type").filter(|&kind| kind != "none"),
    })
}
