//! The model's files, from the Hugging Face hub.

use std::path::PathBuf;

use anyhow::{Context, Result};

const NAME: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// The folder that has them, in the cache that the hub's other clients use. What it lacks is downloaded.
pub fn download() -> Result<PathBuf> {
    let mut path = PathBuf::new();
    for name in ["config.json", "tokenizer.json", "model.safetensors"] {
        path = file(name).with_context(|| {
            format!(
                "cannot download {name} of {NAME}; `--model` takes a folder or a GGUF file instead"
            )
        })?;
    }
    Ok(path.with_file_name(""))
}

#[cfg(feature = "hub")]
fn file(name: &str) -> Result<PathBuf> {
    /// The commit that `reference.py` ran. With one named, a cached file needs no network.
    const REVISION: &str = "12fd25f77366fa6b3b4b768ec3050bf629380bac";

    let (owner, model) = hf_hub::split_id(NAME);
    let repository = hf_hub::HFClientSync::new()?.model(owner, model);
    let request = || repository.download_file().filename(name).revision(REVISION);
    Ok(request().local_files_only(true).send().or_else(|_| {
        eprintln!("downloading {name}");
        request().send()
    })?)
}

#[cfg(not(feature = "hub"))]
fn file(_: &str) -> Result<PathBuf> {
    anyhow::bail!("this was built without the `hub` feature")
}
