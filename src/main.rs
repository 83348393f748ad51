//! The `tilebake` command.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::Parser;
use tilebake_cli::commands::Cli;

fn main() -> ExitCode {
    let Err(error) = Cli::parse().run(&mut io::stdout()) else {
        return ExitCode::SUCCESS;
    };
    // A reader that has seen enough, such as `head`, needs no message.
    if error.downcast_ref::<io::Error>().map(io::Error::kind) != Some(ErrorKind::BrokenPipe) {
        eprintln!("error: {error:#}");
    }
    ExitCode::FAILURE
}
