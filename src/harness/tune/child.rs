//! The tuner's end of its child process.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::process::{self, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;

use super::protocol::{Answer, Failure, Hello, Request};

/// Ample for a driver that has to wake its GPU, or to clear up after a hang.
const START: Duration = Duration::from_secs(120);
/// A process that is stuck in the driver may outlive being killed.
const REAP: Duration = Duration::from_secs(5);

/// A child, or the means to replace one that is lost.
pub struct Child {
    arguments: Vec<String>,
    process: Option<Process>,
}

impl Child {
    pub fn start(arguments: &[String]) -> Result<(Self, Hello)> {
        let (process, hello) = Process::start(arguments)?;
        Ok((Self { arguments: arguments.to_vec(), process: Some(process) }, hello))
    }

    /// After a fatal failure, the next request goes to a new process, which has been told nothing.
    ///
    /// # Errors
    ///
    /// If a new process cannot be started. Any other failure is the answer.
    pub fn ask(&mut self, request: &Request, limit: Duration) -> Result<Answer> {
        let mut process = match self.process.take() {
            Some(process) => process,
            None => Process::start(&self.arguments).context("the GPU has not recovered")?.0,
        };
        // If it has died, the missing answer says so.
        _ = writeln!(process.requests, "{}", serde_json::to_string(request)?);
        let answer = process.answer(limit);
        if !matches!(answer, Err(Failure { is_fatal: true, .. })) {
            self.process = Some(process);
        }
        Ok(answer)
    }
}

struct Process {
    handle: process::Child,
    requests: ChildStdin,
    lines: Receiver<String>,
}

impl Process {
    fn start(arguments: &[String]) -> Result<(Self, Hello)> {
        let mut command = Command::new(env::current_exe()?);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut handle =
            command.spawn().context("cannot start the process that runs the kernels")?;
        let pipes = handle.stdin.take().zip(handle.stdout.take());
        let (requests, answers) = pipes.context("the new process has no pipes")?;
        let (sender, lines) = mpsc::channel();
        let mut answers = BufReader::new(answers).lines().map_while(Result::ok);
        thread::spawn(move || answers.try_for_each(|line| sender.send(line)));
        let mut process = Self { handle, requests, lines };
        let hello = process.answer(START).map_err(|failure| anyhow!(failure.why))?;
        Ok((process, hello))
    }

    fn answer<T: DeserializeOwned>(&mut self, limit: Duration) -> Answer<T> {
        let start = Instant::now();
        let why = loop {
            match self.lines.recv_timeout(limit.saturating_sub(start.elapsed())) {
                Ok(line) if let Ok(answer) = serde_json::from_str(&line) => return answer,
                // A library may print to the same pipe.
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => {
                    break format!("no result in {:.1} s", limit.as_secs_f64());
                }
                Err(RecvTimeoutError::Disconnected) => break "its process died".to_owned(),
            }
        };
        Err(Failure { why, is_fatal: true })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.handle.kill();
        let start = Instant::now();
        while matches!(self.handle.try_wait(), Ok(None)) && start.elapsed() < REAP {
            thread::sleep(Duration::from_millis(5));
        }
    }
}
