//! `tilebake` with no command: the whole path, from the baked table to a checked result.

use std::collections::{BTreeSet, HashSet};
use std::io::Write;
use std::iter;

use anyhow::Result;
use tilebake::{DType, Form, Gemm, Kernel, Layout, Weights};

use crate::ops::gemm::{self, Case, Fill};
use crate::target::{DeviceName, Target};
use crate::{ops, stock};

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

    let verdict = gemm::run(&gpu, kernel, &Case::new("projection", PROJECTION, Fill::Random))?;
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
    let sizes: Vec<_> = ops::kernels(stock::SET).iter().map(|own| own.facts().ptx.len()).collect();
    writeln!(
        out,
        "Stock set: {} kernels, {:.1} MB of PTX",
        sizes.len(),
        sizes.iter().sum::<usize>() as f64 / 1e6
    )?;
    writeln!(out, "  arch   form         general  for a shape  tiles  inputs")?;

    let archs: BTreeSet<_> = kernels.iter().map(|kernel| kernel.arch()).collect();
    for (arch, &form) in archs.into_iter().flat_map(|arch| iter::repeat(arch).zip(Form::ALL)) {
        let mut alike = kernels.to_vec();
        alike.retain(|kernel| (kernel.arch(), kernel.form()) == (arch, form));
        if alike.is_empty() {
            continue;
        }
        let shaped = alike.iter().filter(|kernel| kernel.is_specialised()).count();
        let general = alike.len() - shaped;
        let tiles = alike.iter().map(|kernel| kernel.tile()).collect::<HashSet<_>>().len();
        let inputs: BTreeSet<_> = alike.iter().map(|kernel| input_name(kernel)).collect();
        let inputs = Vec::from_iter(inputs).join(" ");
        writeln!(out, "  {arch:<6} {form:<12} {general:>7}  {shaped:>11}  {tiles:>5}  {inputs}")?;
    }
    Ok(writeln!(out, "  and {} for operations other than GEMM", sizes.len() - kernels.len())?)
}

fn input_name(kernel: &Kernel) -> &'static str {
    let plain = kernel.dtype().name_under(kernel.math());
    kernel.weights().map_or(plain, Weights::name)
}
