//! `tilebake explain`.

use std::io::Write;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};
use tilebake::__private::rounding_class;
use tilebake::{Choice, DType, Device, Estimate, Gemm, Kernel, Layout, Math, Mismatch, Scaling};

use crate::shapes::{both_maths, parse_dtype, parse_input, parse_layout, parse_math};
use crate::stock;
use crate::target::{self, DeviceName};

/// Shows which stock kernel is picked for a product, and why
#[derive(Args)]
pub(super) struct Explain {
    /// The product's size, such as 8x4096x4096
    #[arg(value_name = "MxNxK", value_parser = parse_size)]
    size: [usize; 3],
    /// The type of A and B; tf32 is f32 with that math
    #[arg(long, default_value = "f16", value_parser = parse_input)]
    dtype: (DType, Math),
    /// The type of C and D [default: the inputs' type, or bf16 for fp8 and i32 for i8]
    #[arg(long, value_parser = parse_dtype)]
    output: Option<DType>,
    /// How A and B are stored: nn, nt, tn or tt
    #[arg(long, default_value = "nt", value_parser = parse_layout)]
    layout: Layout,
    /// The precision that may be given up: full, tf32 for f32, or fast for sums of fp8
    #[arg(long, value_parser = parse_math)]
    math: Option<Math>,
    /// The scales of fp8 inputs: none, tensor, row or block
    #[arg(long, default_value = "none", value_parser = parse_scaling)]
    scales: Scaling,
    /// How many such products there are
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    batch: usize,
    /// Give each row the same bits whatever m and the batch are
    #[arg(long)]
    batch_invariant: bool,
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

fn parse_scaling(name: &str) -> Result<Scaling> {
    let found = Scaling::ALL.iter().find(|scaling| scaling.name().eq_ignore_ascii_case(name));
    found.copied().context("use none, tensor, row or block")
}

impl Explain {
    pub(super) fn run(self, device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
        let ([m, n, k], (dtype, implied_math)) = (self.size, self.dtype);
        let gemm = Gemm::new(m, n, k, dtype, self.layout)
            .with_math(both_maths(implied_math, self.math)?)
            .with_scaling(self.scales)
            .with_batch(self.batch)
            .with_batch_invariance(self.batch_invariant);
        let gemm = self.output.map_or(gemm, |output| gemm.with_output(output));
        let (device, label) = target::describe(device)?;
        let ranking = Ranking::new(device, label, gemm)?;
        if self.json { Ok(writeln!(out, "{:#}", ranking.to_json())?) } else { ranking.print(out) }
    }
}

struct Ranking {
    device: Device,
    label: String,
    pick: Choice,
    /// The kernels that can run it, best first.
    candidates: Vec<(&'static Kernel, Estimate)>,
    /// Those of the right types, layout and scales that cannot.
    passed_over: Vec<(&'static Kernel, Mismatch)>,
    /// How many more of those were baked for other shapes.
    other_shapes: usize,
}

fn is_for_other_shapes(kernel: &Kernel, gemm: &Gemm) -> bool {
    kernel.design().shape.is_some_and(|shape| {
        let sizes = [gemm.m(), gemm.n(), gemm.k(), gemm.batches()[1]];
        let mut ranges = [shape.m, shape.n, shape.k, shape.batch].into_iter().zip(sizes);
        ranges.any(|([least, most], size)| !(least as usize..=most as usize).contains(&size))
    })
}

impl Ranking {
    fn new(device: Device, label: String, gemm: Gemm) -> Result<Self> {
        let pick = stock::try_select(device, gemm)?;
        let (mut candidates, mut passed_over, mut other_shapes) = (Vec::new(), Vec::new(), 0);
        for &kernel in stock::SET.kernels() {
            match kernel.estimate(device, gemm) {
                Ok(_)
                    if gemm.is_batch_invariant()
                        && rounding_class(kernel) != rounding_class(pick.kernel()) =>
                {
                    passed_over.push((kernel, Mismatch::BatchInvariance));
                }
                Ok(estimate) => candidates.push((kernel, estimate)),
                Err(Mismatch::DType | Mismatch::Output | Mismatch::Layout | Mismatch::Scaling) => {}
                Err(_) if is_for_other_shapes(kernel, &gemm) => other_shapes += 1,
                Err(mismatch) => passed_over.push((kernel, mismatch)),
            }
        }
        // Of equals, selection takes the one for the newer architecture.
        candidates.sort_by(|(a, a_cost), (b, b_cost)| {
            b_cost.beats(a_cost).cmp(&a_cost.beats(b_cost)).then(b.arch().cmp(&a.arch()))
        });
        Ok(Self { device, label, pick, candidates, passed_over, other_shapes })
    }

    fn to_json(&self) -> Value {
        let row = |kernel: &Kernel, estimate: Estimate| {
            json!({
                "kernel": kernel.name(),
                "tile": [kernel.tile().m, kernel.tile().n, kernel.tile().k],
                "blocks": estimate.blocks(),
                "form": kernel.form().name(),
                "parts": estimate.parts(),
                "workspace_bytes": estimate.workspace_bytes(),
                "wasteful": estimate.is_wasteful(),
                "modelled_us": estimate.microseconds(),
                "bound": estimate.bound().to_string(),
            })
        };
        let reason = |(kernel, mismatch): &(&Kernel, Mismatch)| json!({ "kernel": kernel.name(), "reason": mismatch.to_string() });
        let mut report = row(self.pick.kernel(), self.pick.estimate());
        report["problem"] = self.pick.gemm().to_string().into();
        report["device"] = self.label.as_str().into();
        report["sms"] = self.device.sms().into();
        report["candidates"] =
            self.candidates.iter().map(|&(kernel, cost)| row(kernel, cost)).collect();
        report["passed_over"] = self.passed_over.iter().map(reason).collect();
        report["other_shapes"] = self.other_shapes.into();
        report
    }

    fn print(&self, out: &mut impl Write) -> Result<()> {
        let (kernel, estimate) = (self.pick.kernel(), self.pick.estimate());
        writeln!(out, "Problem  {}", self.pick.gemm())?;
        writeln!(out, "Device   {}", self.label)?;
        writeln!(out, "Kernel   {}", kernel.name())?;
        writeln!(
            out,
            "Why      ranked first of {} that can run it: {} blocks on {} SMs, bound by {}",
            self.candidates.len(),
            estimate.blocks(),
            self.device.sms(),
            estimate.bound(),
        )?;
        let kib = |estimate: &Estimate| estimate.workspace_bytes().div_ceil(1024);
        if estimate.parts() > 1 {
            let (parts, kib) = (estimate.parts(), kib(&estimate));
            writeln!(out, "Split    K in up to {parts} parts, through {kib} KiB of workspace")?;
        }

        let listed = self.candidates.iter().map(|(kernel, _)| kernel);
        let listed = listed.chain(self.passed_over.iter().map(|(kernel, _)| kernel));
        let width = listed.map(|kernel| kernel.name().len()).max().unwrap_or(0);
        writeln!(
            out,
            "\n{:width$}     blocks  parts  workspace KiB  modelled us  bound by",
            "candidate"
        )?;
        for (kernel, estimate) in &self.candidates {
            let (name, blocks, parts) = (kernel.name(), estimate.blocks(), estimate.parts());
            let (kib, time, bound) = (kib(estimate), estimate.microseconds(), estimate.bound());
            write!(
                out,
                "{name:width$}  {blocks:>9}  {parts:>5}  {kib:>13}  {time:>11.1}  {bound}"
            )?;
            let waste = "; leaves SMs idle, or reads the weights twice";
            writeln!(out, "{}", if estimate.is_wasteful() { waste } else { "" })?;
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
