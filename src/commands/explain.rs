//! `tilebake explain`.

use std::io::Write;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};
use tilebake::{Choice, DType, Device, Estimate, Gemm, Kernel, Layout, Mismatch};

use crate::shapes::{parse_dtype, parse_layout};
use crate::stock;
use crate::target::{self, DeviceName};

/// Shows which stock kernel is picked for a product, and why
#[derive(Args)]
pub(super) struct Explain {
    /// The product's size, such as 8x4096x4096
    #[arg(value_name = "MxNxK", value_parser = parse_size)]
    size: [usize; 3],
    /// The type of A and B
    #[arg(long, default_value = "f16", value_parser = parse_dtype)]
    dtype: DType,
    /// The type of C and D [default: the inputs' type]
    #[arg(long, value_parser = parse_dtype)]
    output: Option<DType>,
    /// How A and B are stored: nn, nt, tn or tt
    #[arg(long, default_value = "nt", value_parser = parse_layout)]
    layout: Layout,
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
        let [m, n, k] = self.size;
        let output = self.output.unwrap_or(self.dtype);
        let gemm = Gemm::new(m, n, k, self.dtype, self.layout).with_output(output);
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
    /// Those of the right types and layout that cannot.
    passed_over: Vec<(&'static Kernel, Mismatch)>,
}

impl Ranking {
    fn new(device: Device, label: String, gemm: Gemm) -> Result<Self> {
        let pick = stock::try_select(device, gemm)?;
        let (mut candidates, mut passed_over) = (Vec::new(), Vec::new());
        for &kernel in stock::SET.kernels() {
            match kernel.estimate(device, gemm) {
                Ok(estimate) => candidates.push((kernel, estimate)),
                Err(Mismatch::DType | Mismatch::Output | Mismatch::Layout) => {}
                Err(mismatch) => passed_over.push((kernel, mismatch)),
            }
        }
        candidates.sort_by(|(_, a), (_, b)| a.microseconds().total_cmp(&b.microseconds()));
        Ok(Self { device, label, pick, candidates, passed_over })
    }

    fn to_json(&self) -> Value {
        let row = |kernel: &Kernel, estimate: Estimate| {
            json!({
                "kernel": kernel.name(),
                "tile": [kernel.tile().m, kernel.tile().n, kernel.tile().k],
                "blocks": estimate.blocks(),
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
        report
    }

    fn print(&self, out: &mut impl Write) -> Result<()> {
        let (kernel, estimate) = (self.pick.kernel(), self.pick.estimate());
        writeln!(out, "Problem  {}", self.pick.gemm())?;
        writeln!(out, "Device   {}", self.label)?;
        writeln!(out, "Kernel   {}", kernel.name())?;
        writeln!(
            out,
            "Why      the least modelled time of {} that can run it: {} blocks on {} SMs, bound by {}\n",
            self.candidates.len(),
            estimate.blocks(),
            self.device.sms(),
            estimate.bound(),
        )?;
        let width =
            stock::SET.kernels().iter().map(|kernel| kernel.name().len()).max().unwrap_or(0);
        writeln!(out, "{:width$}  {:>9}  {:>11}  bound by", "candidate", "blocks", "modelled us")?;
        for (kernel, estimate) in &self.candidates {
            let (name, blocks, time) = (kernel.name(), estimate.blocks(), estimate.microseconds());
            writeln!(out, "{name:width$}  {blocks:>9}  {time:>11.1}  {}", estimate.bound())?;
        }
        for (kernel, mismatch) in &self.passed_over {
            writeln!(out, "{:width$}  passed over: it {mismatch}", kernel.name())?;
        }
        Ok(())
    }
}
