//! What `verify` prints and counts.

use std::fmt::Display;
use std::io::Write;

use anyhow::{Result, ensure};

use crate::progress::Progress;

pub struct Tally<'a, W> {
    pub out: Progress<'a, W>,
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
}

impl<'a, W: Write> Tally<'a, W> {
    pub fn new(out: &'a mut W) -> Self {
        Self { out: Progress::new(out), passed: 0, failed: 0, skipped: 0 }
    }

    /// The line for something whose checks have all passed, and have been counted.
    pub fn ok(&mut self, name: &str, summary: impl Display) -> Result<()> {
        Ok(writeln!(self.out, "ok       {name}: {summary}")?)
    }

    pub fn skip(&mut self, name: &str, reason: impl Display) -> Result<()> {
        self.skipped += 1;
        Ok(writeln!(self.out, "skipped  {name}: {reason}")?)
    }

    pub fn fail(&mut self, name: &str, error: impl Display) -> Result<()> {
        self.failed += 1;
        Ok(writeln!(self.out, "FAILED   {name}: {error:#}")?)
    }

    /// Prints the counts, even if `outcome` says that the run was cut short.
    pub fn finish(self, outcome: Result<()>) -> Result<()> {
        let Self { out, passed, failed, skipped } = self;
        let out = out.finish();
        if skipped > 0 {
            writeln!(out, "{skipped} skipped")?;
        }
        writeln!(out, "{passed} passed, {failed} failed")?;
        outcome?;
        ensure!(failed == 0, "{failed} of the checks failed");
        ensure!(passed > 0, "nothing could be checked");
        Ok(())
    }
}
