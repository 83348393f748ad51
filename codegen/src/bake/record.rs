//! One table of a tuning file.
//!
//! A kernel that this release cannot build is no mistake in the file: it is kept as it was written.

use std::any::Any;
use std::cmp::Ordering;
use std::fmt::{self, Debug, Display};

use tilebake_dispatch::internal::{Capability, Clock, GpuKey, Split, TuningRecord};

use crate::Error;
use crate::manifest::file::{self, Lines};
use crate::manifest::values::{amount, count, named};
use crate::manifest::{Fields, Node, Result, Value};
use crate::operation::Operation;

/// What won for one workload on one GPU.
pub type Record<O> = TuningRecord<String, Winner<O>, <O as Operation>::Workload>;

/// The kernel that won, whether or not this generator can build it.
#[derive(Clone, Debug)]
pub struct Winner<O: Operation> {
    config: Result<O::Config, String>,
    /// As an inline table.
    text: String,
    /// Where it was read, if it was.
    line: usize,
}

impl<O: Operation> Winner<O> {
    /// One of this generator's.
    pub fn new(config: O::Config) -> Self {
        Self { config: Ok(config), text: config.to_string(), line: 0 }
    }

    /// What to generate, or why that cannot be done.
    pub fn config(&self) -> Result<O::Config, &str> {
        self.config.as_ref().copied().map_err(String::as_str)
    }

    /// Any table will do, since another release may have other keys and limits.
    fn parse(node: &Node, workload: &O::Workload, line: usize) -> Result<Self> {
        if !matches!(node.value, Value::Table(_)) {
            return Err(node.expected("a table with keys such as `arch`"));
        }
        Ok(match O::parse_config(node, workload) {
            Ok(config) => Self { line, ..Self::new(config) },
            Err(mistake) => Self { config: Err(mistake.message), text: file::inline(node), line },
        })
    }
}

impl<O: Operation> Display for Winner<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A [`Record`] of any operation.
pub(super) trait AnyRecord: Any + Debug + Display + Send + Sync {
    fn clock(&self) -> Clock;
    fn generator(&self) -> &str;
    /// That of its kernel in the file.
    fn line(&self) -> usize;
    fn operation(&self) -> &'static str;
    /// The order of a file. Equal records are for the same GPU and workload.
    fn compare(&self, other: &dyn AnyRecord) -> Ordering;
}

impl dyn AnyRecord {
    pub(super) fn of<O: Operation>(&self) -> Option<&Record<O>> {
        (self as &dyn Any).downcast_ref()
    }
}

impl<O: Operation> AnyRecord for Record<O> {
    fn clock(&self) -> Clock {
        self.clock
    }

    fn generator(&self) -> &str {
        &self.generator
    }

    fn line(&self) -> usize {
        self.kernel.line
    }

    fn operation(&self) -> &'static str {
        O::NAME
    }

    fn compare(&self, other: &dyn AnyRecord) -> Ordering {
        let key = |record: &Self| O::record_key(record.gpu, record.workload);
        match other.of::<O>() {
            Some(other) => key(self).cmp(&key(other)),
            None => O::NAME.cmp(other.operation()),
        }
    }
}

pub(super) fn parse<O: Operation>(node: &Node, lines: &Lines) -> Result<Record<O>> {
    let TuningRecord { gpu, gpu_name, workload, kernel, split, generator, clock, microseconds } =
        parse_common(node, O::SPLITS)?;
    let workload = O::parse_workload(workload)?;
    let kernel = Winner::parse(kernel, &workload, lines.number(kernel.place))?;
    Ok(TuningRecord { gpu, gpu_name, workload, kernel, split, generator, clock, microseconds })
}

/// All but the problem and the kernel, which their operation reads.
fn parse_common(node: &Node, splits: bool) -> Result<TuningRecord<String, &Node, &Node>> {
    let keys = ["device", "problem", "kernel", "parts", "generator", "clock", "time_us"];
    let table = Fields::of(node, &keys)?;
    let device = Fields::of(table.require("device")?, &["name", "capability", "sms", "l2_mib"])?;
    if let Some(parts) = table.get("parts").filter(|_| !splits) {
        return Err(parts.error("only a `[[gemm]]` has `parts`"));
    }
    let time = |node: &Node| amount(node, "`time_us` to be a number of microseconds");
    Ok(TuningRecord {
        gpu: GpuKey {
            capability: capability(device.require("capability")?)?,
            sms: count(device.require("sms")?, "sms", 1..=u32::MAX)?,
            l2_mib: count(device.require("l2_mib")?, "l2_mib", 0..=u32::MAX)?,
        },
        gpu_name: device.require("name")?.text("a string")?.to_owned(),
        workload: table.require("problem")?,
        kernel: table.require("kernel")?,
        split: table.parse("parts", parts)?.unwrap_or_default(),
        generator: table.require("generator")?.text("a string")?.to_owned(),
        clock: named(table.require("clock")?, "clock", Clock::ALL, Clock::name)?,
        microseconds: table.parse("time_us", time)?,
    })
}

fn capability(node: &Node) -> Result<Capability> {
    let what = "a compute capability such as \"9.0\"";
    let parts = node.text(what)?.split_once('.');
    match parts.map(|(major, minor)| (major.parse(), minor.parse())) {
        Some((Ok(major), Ok(minor @ ..10))) => Ok(Capability::new(major, minor)),
        _ => Err(node.expected(what)),
    }
}

fn parts(node: &Node) -> Result<Split> {
    let what = "`parts` to be \"stream\", or a whole number from 1";
    match node.text(what)? {
        text if text.eq_ignore_ascii_case("stream") => Ok(Split::Stream),
        text => match text.parse() {
            Ok(parts @ 1..) => Ok(Split::Parts(parts)),
            _ => Err(node.expected(what)),
        },
    }
}

/// Reads the value of a `problem` that was kept apart from its file.
pub fn parse_workload<O: Operation>(text: &str) -> Result<O::Workload, Error> {
    file::parse_value("problem", text, O::parse_workload)
}

/// The same for a `kernel`, which this generator must be able to build.
pub fn parse_config<O: Operation>(text: &str, workload: &O::Workload) -> Result<O::Config, Error> {
    file::parse_value("kernel", text, |node| O::parse_config(node, workload))
}
