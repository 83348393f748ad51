//! Writing `tuning.toml`. The generator reads it; this half is here for programs that tune online.

use core::fmt::{self, Display, Formatter, Write};

use crate::estimate::Split;
use crate::gemm::config::{Form, GemmConfig, Schedule, Shape, Signature};
use crate::gemm::select::{Basis, GpuKey, Workload};
use crate::types::{Math, Scaling};

/// The version of the format. A release reads every version up to its own.
pub const FORMAT: u32 = 1;
/// The version of the generator, which all of tilebake's packages share.
pub const GENERATOR: &str = env!("CARGO_PKG_VERSION");

/// How an entry's contest was timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// By `tilebake tune`, on the GPU.
    Offline,
    /// By a program's live calls.
    Online,
    /// Not at all.
    Simulated,
}

impl Clock {
    /// Every kind.
    pub const ALL: &[Self] = &[Self::Offline, Self::Online, Self::Simulated];

    /// The value of `clock`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Offline => "offline",
            Self::Online => "online",
            Self::Simulated => "simulated",
        }
    }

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

impl Subject for Workload {
    fn table(&self) -> &'static str {
        "gemm"
    }
}

/// One table of the file. `Text` is a string, and `Kernel` shows as a [`Recipe`] does.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Entry<Text, Kernel, Problem = Workload> {
    pub gpu: GpuKey,
    /// For the reader only.
    pub gpu_name: Text,
    pub workload: Problem,
    pub kernel: Kernel,
    pub split: Split,
    pub generator: Text,
    pub clock: Clock,
    /// For the reader only: the winner's time on the workload's largest product.
    pub microseconds: Option<f64>,
}

impl<Text, Kernel> Entry<Text, Kernel> {
    /// Into an order that depends on their keys alone.
    pub fn sort(entries: &mut [Self]) {
        entries.sort_unstable_by_key(|Entry { gpu, workload, .. }| {
            let Workload { signature, shape: Shape { m, n, k, batch }, batch_invariant } =
                *workload;
            let Signature { dtype, output, layout, math, scaling, epilogue, indexed_rows } =
                signature;
            let types = [dtype.name(), output.name(), layout.name(), math.name(), scaling.name()];
            let fusion = (epilogue.source(), epilogue.spec().column_major, indexed_rows);
            // Where two overlap, the one that was timed nearer to a size comes first.
            (*gpu, types, fusion, batch_invariant, n, k, [batch[1], batch[0], m[1], m[0]])
        });
    }
}

/// Sorts the entries, and writes a whole file of them. `others` are those of transforms and SpMV.
pub fn write_file<Text: AsRef<str>, Kernel: Display>(
    out: &mut impl Write,
    entries: &mut [Entry<Text, Kernel>],
    others: &str,
) -> fmt::Result {
    Entry::sort(entries);
    writeln!(
        out,
        "# tilebake's tuning results. To bake them, put `tuning = \"tuning.toml\"` in the manifest."
    )?;
    writeln!(out, "format = {FORMAT}")?;
    entries.iter().try_for_each(|entry| write!(out, "\n{entry}"))?;
    // Without it, a file that was cut off between two entries would look whole.
    writeln!(out, "{others}\n[end]")
}

impl<Text: AsRef<str>, Kernel: Display, Problem: Subject> Display for Entry<Text, Kernel, Problem> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (GpuKey { capability, sms, l2_mib }, name) = (self.gpu, Quoted(self.gpu_name.as_ref()));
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

/// As an inline table, with the keys of a manifest. What has its default is left out.
impl Display for Workload {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Signature { dtype, output, layout, math, scaling, epilogue, indexed_rows } =
            self.signature;
        write!(f, "{{ dtype = \"{dtype}\", output = \"{output}\", layout = \"{layout}\"")?;
        if math != Math::Full {
            write!(f, ", math = \"{math}\"")?;
        }
        if scaling != Scaling::None {
            write!(f, ", scales = \"{scaling}\"")?;
        }
        if !epilogue.is_none() {
            write!(f, ", epilogue = {}", Quoted(epilogue.source()))?;
        }
        for (key, _) in [
            ("column_major", epilogue.spec().column_major == Some(true)),
            ("indexed_rows", indexed_rows),
            ("batch_invariant", self.batch_invariant),
        ]
        .iter()
        .filter(|(_, is_set)| *is_set)
        {
            write!(f, ", {key} = true")?;
        }
        write!(f, ", shape = {} }}", Sizes(self.shape))
    }
}

/// All that it takes to generate a kernel again, given its workload, as an inline table.
#[derive(Clone, Copy, Debug)]
pub struct Recipe(pub GemmConfig);

impl Display for Recipe {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let GemmConfig { arch, signature, schedule, order, shape } = self.0;
        let Schedule { form, tile, warps, cluster, stages, splits, .. } = schedule;
        write!(f, "{{ arch = \"{arch}\", form = \"{form}\", tile = \"{tile}\"")?;
        if signature.math != Math::Full {
            write!(f, ", math = \"{}\"", signature.math)?;
        }
        match form {
            Form::Skinny => {}
            Form::Multistage => {
                write!(f, ", warps = \"{}x{}\", stages = {stages}", warps[0], warps[1])?
            }
            _ => write!(f, ", cluster = \"{}x{}\", stages = {stages}", cluster[0], cluster[1])?,
        }
        let (order, band) = order.spelling();
        write!(f, ", split = {splits}, order = \"{order}\"")?;
        band.map_or(Ok(()), |band| write!(f, ", band = {band}"))?;
        shape.map_or(Ok(()), |shape| write!(f, ", shape = {}", Sizes(shape)))?;
        f.write_str(" }")
    }
}

struct Sizes(Shape);

impl Display for Sizes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Shape { m, n, k, batch } = self.0;
        for (lead, sizes) in [("{ m", m), (", n", n), (", k", k), (", batch", batch)] {
            match sizes {
                [1, 1] if lead == ", batch" => {}
                [least, most] if least == most => write!(f, "{lead} = {least}")?,
                [least, most] => write!(f, "{lead} = \"{least}..={most}\"")?,
            }
        }
        f.write_str(" }")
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
