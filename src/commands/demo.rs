//! `tilebake` with no command: the whole path, from the baked table to a checked result.

use std::io::Write;

use anyhow::Result;
use tilebake::{DType, Gemm, Kernel, Layout};

use crate::check::{self, Case, Fill};
use crate::stock;
use crate::target::{DeviceName, Target};

/// Llama 3 8B's attention output projection, for eight tokens.
const PROJECTION: Gemm = Gemm::new(8, 4096, 4096, DType::Bf16, Layout::NT);

pub(super) fn run(device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
    let target = Target::open(device)?;
    show_stock_set(out)?;

    let gpu = stock::SET.load(&target.context)?;
    writeln!(out, "\nDevice   {target}")?;
    writeln!(out, "Problem  {PROJECTION}, Llama 3 8B's output projection")?;
    let plan = gpu.plan(PROJECTION)?;
    let (kernel, blocks, sms) = (plan.kernel(), plan.estimate().blocks(), gpu.device().sms());
    writeln!(out, "Kernel   {}, {blocks} blocks on {sms} SMs", kernel.name())?;

    let verdict = check::run(&gpu, kernel, &Case::new("projection", PROJECTION, Fill::Random))?;
    writeln!(
        out,
        "Check    passed: {} outputs match an f64 reference, with errors up to {:.3} ({:.0}% of the bound)",
        verdict.compared,
        verdict.largest_error,
        100.0 * verdict.largest_share,
    )?;
    Ok(())
}

fn show_stock_set(out: &mut impl Write) -> Result<()> {
    let kernels = stock::SET.kernels();
    let ptx_bytes: usize = kernels.iter().map(|kernel| kernel.ptx().len()).sum();
    writeln!(out, "Stock set: {} kernels, {:.1} MB of PTX", kernels.len(), ptx_bytes as f64 / 1e6)?;
    writeln!(out, "  arch  tile        stages  threads  shared   types      layouts")?;

    let key = |kernel: &Kernel| (kernel.arch(), kernel.tile(), kernel.dtype(), kernel.output());
    for (index, kernel) in kernels.iter().enumerate() {
        if kernels[..index].iter().any(|earlier| key(earlier) == key(kernel)) {
            continue;
        }
        let alike = kernels.iter().filter(|other| key(other) == key(kernel));
        let layouts: Vec<_> = alike.map(|other| other.layout().name()).collect();
        writeln!(
            out,
            "  {:<5} {:<11} {:>6}  {:>7}  {:>3} KiB  {:<10} {}",
            kernel.arch(),
            kernel.tile().to_string(),
            kernel.stages(),
            kernel.threads(),
            kernel.shared_bytes() / 1024,
            format!("{}->{}", kernel.dtype(), kernel.output()),
            layouts.join(" "),
        )?;
    }
    Ok(())
}
