//! Takes one case from its operands to a verdict.

use anyhow::Result;
use tilebake::{Gpu, Kernel, Operand, Plan};

use super::launch::Launcher;
use super::sample::Sample;
use super::{Case, Launch, Verdict};
use crate::reference::gemm::host::HostMatrix;
use crate::reference::gemm::operands::HostOperands;
use crate::reference::gemm::{Reference, THOROUGH};
use crate::target::Target;

/// Runs `case` on `kernel`, and compares the result.
pub fn run(gpu: &Gpu, kernel: &'static Kernel, case: &Case) -> Result<Verdict> {
    Ok(execute(gpu, &gpu.plan_with(kernel, case.gemm)?, case, None)?.0)
}

/// As [`run`], and gives the bits of D's elements: product by product, and row by row as stored.
pub fn output_bits(gpu: &Gpu, kernel: &'static Kernel, case: &Case) -> Result<Vec<u64>> {
    let (_, d) = execute(gpu, &gpu.plan_with(kernel, case.gemm)?, case, None)?;
    let (rows, columns) = (d.placement.rows(), case.gemm.storage(Operand::D).columns);
    Ok(rows.flat_map(|(product, row, _)| d.bits(product, row, 0..columns)).collect())
}

/// As [`run`], except that of a single large launch the emulator runs a sample of the blocks.
pub fn run_on(target: &Target, gpu: &Gpu, kernel: &'static Kernel, case: &Case) -> Result<Verdict> {
    let plan = gpu.plan_with(kernel, case.gemm)?;
    // A sample can leave a tile half summed in the workspace, which would spoil a second launch.
    let sample = (target.emulated.is_some() && case.launch == Launch::Direct)
        .then(|| Sample::new(kernel, &plan.estimate()))
        .flatten();
    let blocks = sample.as_ref().map(|sample| sample.blocks.clone());
    Ok(target.on_blocks(blocks, || execute(gpu, &plan, case, sample.as_ref()))?.0)
}

fn execute(
    gpu: &Gpu,
    plan: &Plan,
    case: &Case,
    sample: Option<&Sample>,
) -> Result<(Verdict, HostMatrix)> {
    let operands = HostOperands::new(case)?;
    let stream = match case.launch {
        // The default stream can neither be captured nor overlap its launches.
        Launch::Graph | Launch::Chain => gpu.context().new_stream()?,
        _ => gpu.context().default_stream(),
    };
    let mut launcher = Launcher::new(gpu, plan, &operands, stream)?;
    launcher.check_short_buffers()?;
    launcher.run(case.launch)?;
    let d = launcher.output()?;

    let reference = Reference { case, operands: &operands, budget: THOROUGH };
    let verdict = match sample {
        Some(sample) => reference.compare_sample(&d, sample),
        None => reference.compare(&d),
    };
    Ok((verdict?, d))
}
