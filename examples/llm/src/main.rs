//! Answers a prompt, and says how fast.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use llm::Chat;
use llm::network::{Checkpoint, Model, config, kernels};
use tilebake::Math;
use tilebake::target::Backend;

/// Answers a prompt with SmolLM2-135M-Instruct, on the first GPU or else the CPU.
#[derive(Parser)]
struct Arguments {
    /// The user's message.
    prompt: String,
    /// The system message.
    #[arg(long, default_value = Chat::SYSTEM)]
    system: String,
    /// The most tokens in the reply.
    #[arg(long, default_value = "256")]
    max_tokens: NonZeroUsize,
    /// A GGUF file, or a folder with config.json, tokenizer.json and model.safetensors, instead of the hub.
    #[arg(long, value_name = "FOLDER_OR_GGUF", env = "LLM_MODEL")]
    model: Option<PathBuf>,
    /// Runs on the CPU even if there is a GPU.
    #[arg(long)]
    cpu: bool,
    /// The threads of a run on the CPU [default: one for each core].
    #[arg(long)]
    threads: Option<NonZeroUsize>,
    /// Keeps the CPU from rounding activations to 8 bits before they meet quantised weights.
    #[arg(long)]
    exact: bool,
}

fn main() -> ExitCode {
    let Err(error) = run(&Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(arguments: &Arguments) -> Result<()> {
    let file = Checkpoint::read(&arguments.model.clone().map_or_else(llm::download, Ok)?)?;
    match (!arguments.cpu).then(|| tilebake::context(0).and_then(|gpu| kernels::SET.load(&gpu))) {
        Some(gpu) if !gpu.as_ref().is_err_and(tilebake::Error::is_no_driver) => {
            answer(gpu.context("cannot use the GPU; `--cpu` does without it")?, file, arguments)
        }
        _ => {
            let threads = arguments.threads.map(NonZeroUsize::get);
            let cpu =
                threads.into_iter().fold(kernels::CPU_SET.load(), |cpu, n| cpu.with_threads(n));
            answer(cpu, file, arguments)
        }
    }
}

/// Writes the reply to stdout as it comes, and all else to stderr.
fn answer(kernels: impl Backend, file: Checkpoint, arguments: &Arguments) -> Result<()> {
    let chat = Chat::load(&file)?;
    let prompt = chat.prompt(&arguments.system, &arguments.prompt)?;
    let max_tokens = arguments.max_tokens.get().min(config::context() - prompt.len());
    let math = if arguments.exact { Math::Full } else { Math::Int8 };
    let mut model = Model::new(kernels, &file, prompt.len() + max_tokens)?.with_math(math);
    eprintln!("{} on {}", file.path.display(), model.device());
    drop(file);

    let (mut out, mut decode) = (io::stdout().lock(), chat.decoder());
    let (mut times, mut reply) = (Vec::new(), None);
    while times.len() < max_tokens && reply != Some(chat.stop_token()) {
        let start = Instant::now();
        let token = model.feed(if reply.is_some() { reply.as_slice() } else { &prompt })?;
        times.push(start.elapsed());
        reply = Some(token);
        out.write_all(decode(token)?.as_bytes())?;
        out.flush()?;
    }
    writeln!(out)?;

    if reply != Some(chat.stop_token()) {
        eprintln!("cut off at token {max_tokens}");
    }
    report("prefill", prompt.len(), times[0]);
    report("decode", times.len() - 1, times[1..].iter().sum());
    Ok(())
}

fn report(phase: &str, tokens: usize, time: Duration) {
    if tokens > 0 {
        let (seconds, rate) = (time.as_secs_f64(), tokens as f64 / time.as_secs_f64());
        eprintln!("{phase}: {tokens} tokens in {seconds:.2} s, {rate:.1} tokens/s");
    }
}
