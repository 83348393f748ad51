//! `tilebake declare`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use tilebake_models::Declaration;

/// Prints a manifest with every kernel of a Llama, Qwen or Gemma model
#[derive(Args)]
pub(super) struct Declare {
    /// A config.json, a folder that has one, or a file that ends in .gguf
    model: PathBuf,
    /// The manifest's arch, such as sm90,cpu [default: sm80,sm90]
    #[arg(long, value_delimiter = ',')]
    arch: Option<Vec<String>>,
    /// The type of the activations [default: f16 for a model that is stored so, else bf16]
    #[arg(long)]
    dtype: Option<String>,
    /// The most tokens of one step [default: 8192]
    #[arg(long, value_name = "N")]
    max_tokens: Option<u32>,
    /// The keys in a page of the cache [default: a contiguous cache]
    #[arg(long, value_name = "N")]
    page_size: Option<u32>,
    /// GGUF formats to declare beside the file's own, such as q8_0,q4_k
    #[arg(long, value_delimiter = ',')]
    weights: Vec<String>,
}

impl Declare {
    pub(super) fn run(self, out: &mut impl Write) -> Result<()> {
        let declaration = Declaration::new(self.model).with_weights(self.weights);
        let declaration = self.arch.into_iter().fold(declaration, Declaration::with_arch);
        let declaration = self.dtype.into_iter().fold(declaration, Declaration::with_dtype);
        let declaration =
            self.max_tokens.into_iter().fold(declaration, Declaration::with_max_tokens);
        let declaration = self.page_size.into_iter().fold(declaration, Declaration::with_page_size);
        Ok(write!(out, "{}", declaration.to_toml()?)?)
    }
}
