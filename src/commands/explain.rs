//! `tilebake explain`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use tilebake::{Basis, Choice, DType, Device, Gemm, Kernel, Layout, Math, Mismatch, Scaling, Tile};

use crate::kernels::{Kernels, Source};
use crate::shapes::{
    both_maths, parse_dtype, parse_input, parse_layout, parse_math, parse_scaling, with_weights,
};
use crate::target::{self, DeviceName};

/// Shows which kernel is picked for a product, and why
#[derive(Args)]
pub(super) struct Explain {
    /// The product's size, such as 8x4096x4096
    #[arg(value_name = "MxNxK", value_parser = parse_size)]
    size: [usize; 3],
    /// The type of A and B; tf32 is f32 with that math
    #[arg(long, default_value = "f16", value_parser = parse_input)]
    dtype: (DType, Math),
    /// The format of a quantised B, such as q4_k or int4/64
    #[arg(long, value_name = "FORMAT")]
    weights: Option<String>,
    /// The type of C and D [default: the inputs' type, or bf16 for fp8 and i32 for i8]
    #[arg(long, value_parser = parse_dtype)]
    output: Option<DType>,
    /// How A and B are stored: nn, nt, tn or tt
    #[arg(long, default_value = "nt", value_parser = parse_layout)]
    layout: Layout,
    /// The precision that may be given up: full, tf32 for f32, fast for sums of fp8, or int8 on the CPU
    #[arg(long, value_parser = parse_math)]
    math: Option<Math>,
    /// The scales of 8-bit inputs: none, tensor, row or block
    #[arg(long, default_value = "none", value_parser = parse_scaling)]
    scales: Scaling,
    /// A chain such as bias+gelu, a closure, or the name of the entry that declares one
    #[arg(long, value_name = "NAME", default_value = "none")]
    epilogue: String,
    /// Every matrix is column-major, as in BLAS
    #[arg(long)]
    column_major: bool,
    /// The rows of D go through a table
    #[arg(long)]
    indexed_rows: bool,
    /// How many such products there are
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    batch: usize,
    /// Divide the rows among this many matrices of weights
    #[arg(long, value_name = "COUNT")]
    groups: Option<usize>,
    /// Give each row the same bits whatever m and the batch are
    #[arg(long)]
    batch_invariant: bool,
    /// The most workspace that a kernel may use
    #[arg(long, value_name = "BYTES")]
    workspace_limit: Option<u64>,
    /// Select from this manifest and its tuning [default: the stock set]
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_size(text: &str) -> Result<[usize; 3]> {
    let sides: Option<Vec<_>> =
        text.split(['x', 'X', '×']).map(|side| side.trim().parse().ok()).collect();
    sides
        .and_then(|sides| sides.try_into().ok())
        .context("write three whole numbers, as in 8x4096x4096")
}

impl Explain {
    pub(super) fn run(self, device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
        let kernels = Kernels::open(self.manifest.as_deref())?;
        let ([m, n, k], (dtype, implied_math)) = (self.size, self.dtype);
        let gemm = Gemm::new(m, n, k, dtype, self.layout)
            .with_math(both_maths(implied_math, self.math)?)
            .with_scaling(self.scales)
            .with_epilogue(kernels.epilogues().find(&self.epilogue, self.column_major)?)
            .with_column_major(self.column_major)
            .with_batch(self.batch)
            .with_batch_invariance(self.batch_invariant)
            .with_workspace_limit(self.workspace_limit.unwrap_or(u64::MAX));
        let gemm = with_weights(gemm, self.weights.as_deref())?;
        let gemm = self.output.map_or(gemm, |output| gemm.with_output(output));
        let gemm = self.groups.map_or(gemm, |groups| gemm.with_groups(groups));
        let gemm = if self.indexed_rows { gemm.with_indexed_rows(m) } else { gemm };
        if let Some(DeviceName::Cpu) = device {
            ensure!(self.manifest.is_none(), "for the CPU, only the stock set can be explained");
            return crate::ops::gemm::cpu::explain(gemm, self.json, out);
        }
        let (device, label) = target::describe(device)?;
        let ranking = Ranking::new(&kernels, device, label, gemm)?;
        if self.json { Ok(writeln!(out, "{:#}", ranking.to_json())?) } else { ranking.print(out) }
    }
}

struct Ranking {
    device: Device,
    label: String,
    is_on_the_spot: bool,
    /// The kernels that can run it. The pick is the first.
    candidates: Vec<Choice>,
    /// Those for this kind of product that cannot.
    passed_over: Vec<(&'static Kernel, Mismatch)>,
    /// How many more of those were baked for other shapes.
    other_shapes: usize,
}

impl Ranking {
    fn new(kernels: &Kernels, device: Device, label: String, gemm: Gemm) -> Result<Self> {
        let Source { set, is_on_the_spot } = kernels.source(device, gemm)?;
        let candidates = set.candidates(device, gemm)?;
        let (mut passed_over, mut other_shapes) = (Vec::new(), 0);
        for (kernel, mismatch) in candidates.passed_over() {
            #[expect(clippy::wildcard_enum_match_arm, reason = "any other reason is shown")]
            match mismatch {
                Mismatch::DType | Mismatch::Output | Mismatch::Layout | Mismatch::Scaling => {}
                Mismatch::Weights | Mismatch::Epilogue | Mismatch::IndexedRows => {}
                Mismatch::Groups => {}
                Mismatch::Shape => other_shapes += 1,
                _ => passed_over.push((kernel, mismatch)),
            }
        }
        let candidates = candidates.collect();
        Ok(Self { device, label, is_on_the_spot, candidates, passed_over, other_shapes })
    }

    fn to_json(&self) -> Value {
        let row = |choice: &Choice| {
            let (kernel, estimate) = (choice.kernel(), choice.estimate());
            let Tile { m, n, k } = kernel.tile();
            json!({
                "kernel": kernel.name(),
                "id": format!("{:#018x}", kernel.id()),
                "basis": choice.basis().to_string(),
                "tile": if choice.gemm().is_column_major() { [n, m, k] } else { [m, n, k] },
                "blocks": estimate.blocks(),
                "form": kernel.form().name(),
                "parts": estimate.parts(),
                "workspace_bytes": estimate.workspace_bytes(),
                "modelled_us": estimate.microseconds(),
                "share_of_peak": estimate.share_of_peak(),
                "bound": estimate.bound().to_string(),
            })
        };
        let reason = |(kernel, mismatch): &(&Kernel, Mismatch)| json!({ "kernel": kernel.name(), "reason": mismatch.to_string() });
        let pick = &self.candidates[0];
        let mut report = row(pick);
        report["problem"] = pick.gemm().to_string().into();
        report["device"] = self.label.as_str().into();
        report["sms"] = self.device.sms().into();
        report["baked_on_the_spot"] = self.is_on_the_spot.into();
        report["candidates"] = self.candidates.iter().map(row).collect();
        report["passed_over"] = self.passed_over.iter().map(reason).collect();
        report["other_shapes"] = self.other_shapes.into();
        report
    }

    fn print(&self, out: &mut impl Write) -> Result<()> {
        let pick = &self.candidates[0];
        let (kernel, estimate, count) = (pick.kernel(), pick.estimate(), self.candidates.len());
        writeln!(out, "Problem  {}", pick.gemm())?;
        writeln!(out, "Device   {}", self.label)?;
        writeln!(out, "Kernel   {}, id {:#018x}", kernel.name(), kernel.id())?;
        if self.is_on_the_spot {
            writeln!(out, "Baked    on the spot, since the stock set has no kernel for it")?;
        }
        let why = match pick.basis() {
            Basis::Timed => "it won when it was tuned on such a GPU".to_owned(),
            Basis::Simulated => "it won a rehearsal of tuning, which measured nothing".to_owned(),
            Basis::Modelled | Basis::Forced => format!("ranked first of {count} that can run it"),
            other => other.to_string(),
        };
        let (blocks, sms, bound) = (estimate.blocks(), self.device.sms(), estimate.bound());
        writeln!(out, "Why      {why}: {blocks} blocks on {sms} SMs, bound by {bound}")?;
        if estimate.parts() > 1 {
            let (parts, kib) = (estimate.parts(), estimate.workspace_bytes().div_ceil(1024));
            writeln!(out, "Split    K in up to {parts} parts, through {kib} KiB of workspace")?;
        }

        let listed = self.candidates.iter().map(Choice::kernel);
        let listed = listed.chain(self.passed_over.iter().map(|&(kernel, _)| kernel));
        let width = listed.map(|kernel| kernel.name().len()).max().unwrap_or(0);
        let columns = "blocks  parts  workspace KiB  modelled us  of peak  bound by";
        writeln!(out, "\n{:width$}     {columns}", "candidate")?;
        for choice in &self.candidates {
            let (name, estimate) = (choice.kernel().name(), choice.estimate());
            let (blocks, parts, kib) =
                (estimate.blocks(), estimate.parts(), estimate.workspace_bytes().div_ceil(1024));
            let (time, percent) = (estimate.microseconds(), 100.0 * estimate.share_of_peak());
            write!(
                out,
                "{name:width$}  {blocks:>9}  {parts:>5}  {kib:>13}  {time:>11.1}  {percent:>6.0}%"
            )?;
            writeln!(out, "  {}", estimate.bound())?;
        }
        for (kernel, mismatch) in &self.passed_over {
            writeln!(out, "{:width$}  passed over: it {mismatch}", kernel.name())?;
        }
        if self.other_shapes > 0 {
            writeln!(out, "and {} baked for other shapes", self.other_shapes)?;
        }
        Ok(())
    }
}
