//! Our side of `compare.py`: the tokens a second of llama-bench's two tests, or the logits of some tokens.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use llm::network::{Checkpoint, Model, config, kernels};
use tilebake::target::Backend;

const PREFILL_TOKENS: usize = 512;
const DECODE_TOKENS: usize = 128;

#[derive(Parser)]
struct Arguments {
    /// A GGUF file or a folder.
    model: PathBuf,
    /// The CPU's threads. Without it, the first GPU runs the model.
    #[arg(long)]
    threads: Option<usize>,
    /// How many times each test is timed, after one run that is not.
    #[arg(long, default_value_t = 3)]
    repetitions: usize,
    /// Feeds these tokens one at a time, and writes the f32 logits after each to `--logits`.
    #[arg(long, value_delimiter = ',', requires = "logits")]
    tokens: Vec<u32>,
    #[arg(long)]
    logits: Option<PathBuf>,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    match arguments.threads {
        Some(threads) => measure(kernels::CPU_SET.load().with_threads(threads), &arguments),
        None => measure(kernels::SET.load(&tilebake::context(0)?)?, &arguments),
    }
}

fn measure(kernels: impl Backend, arguments: &Arguments) -> Result<()> {
    let capacity = PREFILL_TOKENS.max(arguments.tokens.len());
    let mut model = Model::new(kernels, &Checkpoint::read(&arguments.model)?, capacity)?;
    if let Some(path) = &arguments.logits {
        let mut bytes = Vec::new();
        for &token in &arguments.tokens {
            model.feed(&[token])?;
            bytes.extend(model.logits()?.into_iter().flat_map(f32::to_le_bytes));
        }
        return Ok(fs::write(path, bytes)?);
    }

    // As in llama-bench, the tokens are random, and each test starts from an empty cache.
    let mut random = fastrand::Rng::with_seed(1);
    let mut rates = |total: usize, step: usize| -> Result<Vec<f64>> {
        let mut rate = || {
            let tokens =
                Vec::from_iter((0..total).map(|_| random.u32(..config::VOCABULARY as u32)));
            model.clear();
            let start = Instant::now();
            tokens.chunks(step).try_for_each(|tokens| model.feed(tokens).map(drop))?;
            Ok(total as f64 / start.elapsed().as_secs_f64())
        };
        rate()?;
        (0..arguments.repetitions).map(|_| rate()).collect()
    };
    let (prefill, decode) = (rates(PREFILL_TOKENS, PREFILL_TOKENS)?, rates(DECODE_TOKENS, 1)?);
    println!(
        "{}",
        serde_json::json!({ "device": model.device(), "prefill": prefill, "decode": decode })
    );
    Ok(())
}
