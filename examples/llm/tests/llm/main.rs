//! Tests with the real weights, from the folder `LLM_MODEL` or else the hub.

mod command;
mod emulated;
mod gguf;
mod plain;
mod steps;
mod transformers;

use std::env;
use std::path::PathBuf;
use std::sync::LazyLock;

use llm::network::Checkpoint;

/// One thread fetches the files, and the others wait for it.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    env::var_os("LLM_MODEL").map_or_else(|| llm::download().unwrap(), PathBuf::from)
});

static CHECKPOINT: LazyLock<Checkpoint> = LazyLock::new(|| Checkpoint::read(&FOLDER).unwrap());
