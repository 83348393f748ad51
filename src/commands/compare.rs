//! The options of `tilebake bench` for tuning by hand.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Args;

use crate::harness::bench::Bench;
use crate::ops::gemm::bench::comparison::{Comparison, compare, launch_once};
use crate::ops::gemm::bench::pick;
use crate::ops::gemm::bench::variants::{Request, Variants};
use crate::shapes::Shape;

#[derive(Args)]
pub(super) struct Compare {
    /// Also time these kernels: part of a name, or knobs such as "form=cooperative
    /// tile=128x256x64,128x128x64 parts=1,2"; repeatable
    #[arg(long, value_name = "KERNEL", conflicts_with = "out")]
    kernel: Vec<Request>,
    /// Keep each kernel's PTX in this folder, and also time the files that have been edited
    #[arg(long, value_name = "DIR", conflicts_with = "out")]
    ptx: Option<PathBuf>,
    /// Launch each kernel and the peer's best just once, for `ncu --profile-from-start off`
    #[arg(long, conflicts_with = "out")]
    once: bool,
}

impl Compare {
    pub(super) fn is_asked(&self) -> bool {
        !self.kernel.is_empty() || self.ptx.is_some() || self.once
    }

    pub(super) fn run(self, bench: &Bench, shapes: &[Shape], out: &mut impl Write) -> Result<()> {
        let mut variants = Variants::new(self.kernel, self.ptx);
        let device = bench.gpu.device();
        for shape in shapes {
            let mut row = || {
                let pick =
                    pick(&bench.kernels, shape, device)?.map_err(|reason| anyhow!(reason))?.choice;
                let set = bench.kernels.source(device, shape.gemm())?.set;
                let variants = variants.of((shape, device), set.kernels(), pick)?;
                writeln!(out, "\n{}: {}", shape.name, shape.gemm())?;
                if !self.once {
                    return print(out, &compare(bench, shape.gemm(), &variants)?);
                }
                let notes = launch_once(bench, shape.gemm(), &variants)?;
                let launched = variants.iter().map(|variant| format!("launched {}", variant.label));
                launched.chain(notes).try_for_each(|line| Ok(writeln!(out, "  {line}")?))
            };
            row().with_context(|| shape.name.clone())?;
        }
        Ok(())
    }
}

/// A rehearsal has no times.
fn print(out: &mut impl Write, comparison: &Comparison) -> Result<()> {
    let cell = |figure: Option<f64>| match figure.filter(|figure| figure.is_finite()) {
        Some(figure) => format!("{figure:9.2}"),
        None => format!("{:>9}", "-"),
    };
    let peer_us = comparison.peer.best.as_ref().map(|(timing, _)| timing.microseconds);
    writeln!(out, "       us plain us  speedup model us  blocks  parts")?;
    if let Some((_, algorithm)) = &comparison.peer.best {
        writeln!(out, "{}{:42}  the peer: {algorithm}", cell(peer_us), "")?;
    }
    for standing in &comparison.standings {
        let (time, estimate) = (standing.microseconds(), standing.plan.estimate());
        let figures = [
            Some(time),
            Some(standing.timings[0].microseconds),
            peer_us.map(|peer| peer / time),
            Some(estimate.microseconds()),
        ];
        let (blocks, parts, label) = (estimate.blocks(), estimate.parts(), &standing.label);
        let mark = if standing.is_finalist { " (checked)" } else { "" };
        writeln!(out, "{}{blocks:8}{parts:7}  {label}{mark}", figures.map(cell).concat())?;
    }
    comparison.notes.iter().try_for_each(|note| Ok(writeln!(out, "  {note}")?))
}
