//! The command line.

mod bench;
mod compare;
mod declare;
mod demo;
mod emit;
mod explain;
mod report;
mod spmv;
mod tune;
mod verify;
mod work;

use std::io::Write;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::target::DeviceName;

/// Inspects, verifies and times GPU kernels that were baked at compile time.
///
/// With no command, shows the stock set, picks a kernel for a Llama 3 decode projection, runs it and
/// checks it.
#[derive(Parser)]
#[command(name = "tilebake", version)]
pub struct Cli {
    /// cuda:N, or a GPU to emulate: t4, a100, rtx3090, orin, orin-nx, orin-nano, l4, rtx4090, h20,
    /// h100, h200, b200, rtx5090, spark
    /// [default: the first GPU, else an emulated h100]
    #[arg(long, global = true)]
    device: Option<DeviceName>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    Declare(declare::Declare),
    Emit(emit::Emit),
    Explain(explain::Explain),
    Verify(verify::Verify),
    Spmv(spmv::SpmvCommand),
    Bench(bench::Bench),
    Tune(tune::Tune),
    Report(report::Report),
    #[command(hide = true)]
    Work(work::Work),
    #[command(hide = true)]
    TuneWorker,
}

impl Cli {
    /// It is not generic, or each caller would compile every command again.
    pub fn run(self, mut out: &mut dyn Write) -> Result<()> {
        let out = &mut out;
        match self.command {
            None => demo::run(self.device, out),
            Some(Command::Declare(declare)) => declare.run(out),
            Some(Command::Emit(emit)) => emit.run(out),
            Some(Command::Explain(explain)) => explain.run(self.device, out),
            Some(Command::Verify(verify)) => verify.run(self.device, out),
            Some(Command::Spmv(spmv)) => spmv.run(self.device, out),
            Some(Command::Bench(bench)) => bench.run(self.device, out),
            Some(Command::Tune(tune)) => tune.run(self.device, out),
            Some(Command::TuneWorker) => tune::serve(self.device, out),
            Some(Command::Report(report)) => report.run(self.device, out),
            Some(Command::Work(work)) => work.run(self.device, out),
        }
    }
}
