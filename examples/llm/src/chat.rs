//! From a message to tokens, and from tokens to text.

use anyhow::{Context, Error, Result, ensure};
use gguf_rs_lib::format::{Metadata, MetadataValue};
use serde_json::{Map, json};
use tokenizers::Tokenizer;

use crate::network::{Checkpoint, config};

const START: &str = "<|im_start|>";
const END: &str = "<|im_end|>";

/// The model's tokenizer and its format for a conversation.
pub struct Chat {
    tokenizer: Tokenizer,
    stop_token: u32,
}

impl Chat {
    /// The system message that the model's own template supplies.
    pub const SYSTEM: &str = "You are a helpful AI assistant named SmolLM, trained by Hugging Face";

    /// Takes the tokenizer from a GGUF file, or from the `tokenizer.json` beside the weights.
    pub fn load(file: &Checkpoint) -> Result<Self> {
        let json = file.path.with_file_name("tokenizer.json");
        let (path, tokenizer) = match &file.metadata {
            Some(metadata) => (&file.path, from_gguf(metadata)),
            None => (&json, Tokenizer::from_file(&json).map_err(Error::from_boxed)),
        };
        let mut tokenizer = tokenizer.with_context(|| format!("cannot read {}", path.display()))?;
        // A tokenizer that was saved after training may still cut and pad to its batches' length.
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
        let stop_token = tokenizer
            .token_to_id(END)
            .with_context(|| format!("{} has no token {END}", path.display()))?;
        Ok(Self { tokenizer, stop_token })
    }

    /// The token that ends a reply.
    pub fn stop_token(&self) -> u32 {
        self.stop_token
    }

    /// The tokens of a conversation up to where the reply to `message` begins.
    pub fn prompt(&self, system: &str, message: &str) -> Result<Vec<u32>> {
        ensure!(!message.trim().is_empty(), "the prompt is empty");
        let turn = |role, text| format!("{START}{role}\n{text}{END}\n");
        let text = format!("{}{}{START}assistant\n", turn("system", system), turn("user", message));
        let encoding = self.tokenizer.encode(text, false).map_err(Error::from_boxed)?;
        let context = config::context();
        ensure!(
            encoding.len() < context,
            "the prompt has {} tokens with its template, which leaves no room for a reply in the \
             model's {context}",
            encoding.len(),
        );
        Ok(encoding.get_ids().to_vec())
    }

    /// Gives the text that each token of a reply adds. That is none while a character is incomplete.
    pub fn decoder(&self) -> impl FnMut(u32) -> Result<String> {
        let mut stream = self.tokenizer.decode_stream(true);
        move |token| Ok(stream.step(token).map_err(Error::from_boxed)?.unwrap_or_default())
    }
}

/// A GGUF file has the tokens and their merges, and only names the rules by which text is split first.
fn from_gguf(metadata: &Metadata) -> Result<Tokenizer> {
    const CONTROL_TOKEN: i64 = 3;

    let kind = ["model", "pre"].map(|key| metadata.get_string(&format!("tokenizer.ggml.{key}")));
    ensure!(kind == [Some("gpt2"), Some("smollm")], "its tokenizer is {kind:?}, and not SmolLM's");
    let list = |key| match metadata.get(&format!("tokenizer.ggml.{key}")) {
        Some(MetadataValue::Array(list)) => Ok(list.iter()),
        _ => Err(Error::msg(format!("it has no tokenizer.ggml.{key}"))),
    };
    let tokens =
        || Ok::<_, Error>(list("tokens")?.map(|own| own.as_str().unwrap_or_default()).zip(0..));
    let special =
        tokens()?.zip(list("token_type")?).filter(|(_, kind)| kind.as_i64() == Some(CONTROL_TOKEN));
    let special = special.map(|((content, id), _)| {
        json!({
            "id": id, "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let bytes = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true });
    let digits = json!({ "type": "Digits", "individual_digits": true });
    let description = json!({
        "added_tokens": Vec::from_iter(special),
        "pre_tokenizer": { "type": "Sequence", "pretokenizers": [digits, bytes] },
        "decoder": bytes,
        "model": {
            "type": "BPE",
            "vocab": Map::from_iter(tokens()?.map(|(token, id)| (token.to_owned(), id.into()))),
            "merges": Vec::from_iter(list("merges")?.map(MetadataValue::as_str)),
        },
    });
    description.to_string().parse().map_err(Error::from_boxed)
}
