//! Writing `tuning.toml`. The generator reads it; this half is here for programs that tune online.

use core::fmt::{self, Display, Formatter, Write};

use crate::estimate::Split;
use crate::hardware::GpuKey;
use crate::table::Basis;

/// The version of the format. A release reads every version up to its own.
pub const FORMAT: u32 = 1;
/// The version of the generator, which all of tilebake's packages share.
pub const GENERATOR: &str = env!("CARGO_PKG_VERSION");

named_enum! {
    /// How an entry was timed.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Clock {
        /// By `tilebake tune`, on the GPU.
        Offline = "offline",
        /// By a program's live calls.
        Online = "online",
        /// Not at all.
        Simulated = "simulated",
    }
}

impl Clock {
    /// What a choice by it rests on.
    pub const fn basis(self) -> Basis {
        if matches!(self, Self::Simulated) { Basis::Simulated } else { Basis::Timed }
    }
}

/// What an entry can be about. It shows as an inline table.
pub trait Subject: Display {
    /// The name of the entry's table.
    fn table(&self) -> &'static str;
}

/// One table of the file. `Text` is a string, and `Config` shows as an inline table.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct TuningRecord<Text, Config, S> {
    pub gpu: GpuKey,
    /// For the reader only.
    pub gpu_name: Text,
    pub workload: S,
    pub kernel: Config,
    pub split: Split,
    pub generator: Text,
    pub clock: Clock,
    /// For the reader only: the winner's time on the workload's largest product.
    pub microseconds: Option<f64>,
}

/// Writes a whole file of [`TuningRecord`]s, in the order given.
pub fn write_file(out: &mut impl Write, records: impl IntoIterator<Item: Display>) -> fmt::Result {
    writeln!(
        out,
        "# tilebake's tuning results. To bake them, put `tuning = \"tuning.toml\"` in the manifest."
    )?;
    writeln!(out, "format = {FORMAT}")?;
    records.into_iter().try_for_each(|record| write!(out, "\n{record}"))?;
    // Without it, a file that was cut off between two entries would look whole.
    writeln!(out, "\n[end]")
}

impl<Text: AsRef<str>, Config: Display, S: Subject> Display for TuningRecord<Text, Config, S> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let GpuKey { capability, sms, l2_mib } = self.gpu;
        let name = Quoted(self.gpu_name.as_ref());
        writeln!(f, "[[{}]]", self.workload.table())?;
        writeln!(
            f,
            "device = {{ name = {name}, capability = \"{capability}\", sms = {sms}, l2_mib = {l2_mib} }}"
        )?;
        writeln!(f, "problem = {}\nkernel = {}", self.workload, self.kernel)?;
        match self.split {
            Split::Auto => {}
            Split::Parts(parts) => writeln!(f, "parts = {parts}")?,
            Split::Stream => writeln!(f, "parts = \"stream\"")?,
        }
        writeln!(f, "generator = {}", Quoted(self.generator.as_ref()))?;
        writeln!(f, "clock = \"{}\"", self.clock.name())?;
        match self.microseconds {
            Some(time) if self.clock != Clock::Simulated => writeln!(f, "time_us = {time:.2}"),
            _ => Ok(()),
        }
    }
}

/// A TOML string.
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in self.0.chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                _ if c.is_control() => write!(f, "\\u{:04x}", c as u32)?,
                _ => f.write_char(c)?,
            }
        }
        f.write_char('"')
    }
}
