//! Takes one case from its operands to a verdict.

use std::io::Write;

use anyhow::Result;
use tilebake::{Gpu, Kernel, Operand, Plan};
use tilebake_host::reference::gemm::{HostMatrix, Sample, THOROUGH};

use super::launch::Launcher;
use super::{Case, Division, Fill, Launch, Verdict, sample};
use crate::harness::verify::Verifier;
use crate::kernels::{Kernels, ON_THE_SPOT};
use crate::shapes::Shape;
use crate::target::Target;

/// Runs `case` on `kernel`, and compares the result.
pub fn run(gpu: &Gpu, kernel: &'static Kernel, case: &Case) -> Result<Verdict> {
    Ok(execute(gpu, &gpu.plan_with(kernel, case.gemm)?, case, None)?.0)
}

/// As [`run`], and gives the bits of D's elements: product by product, and row by row as stored.
pub fn output_bits(gpu: &Gpu, kernel: &'static Kernel, case: &Case) -> Result<Vec<u64>> {
    let (_, d) = execute(gpu, &gpu.plan_with(kernel, case.gemm)?, case, None)?;
    let columns = case.gemm.storage(Operand::D).columns;
    Ok(d.placement.rows().flat_map(|(product, row, _)| d.bits(product, row, 0..columns)).collect())
}

/// As [`run`], except that of a single large launch the emulator runs a sample of the blocks.
pub fn run_on(target: &Target, gpu: &Gpu, kernel: &'static Kernel, case: &Case) -> Result<Verdict> {
    let plan = gpu.plan_with(kernel, case.gemm)?;
    if case.gemm.groups().is_some() {
        // Blocks whose rows have no group end at once, so the table itself can choose the sample.
        let blocks = target.emulated.as_ref().and_then(|_| sample::of_last_rows(kernel, case));
        let sampled = blocks.map(|_| case.clone().divided(Division::Last(sample::LAST_ROWS)));
        let (verdict, _) = execute(gpu, &plan, sampled.as_ref().unwrap_or(case), None)?;
        return Ok(Verdict { sampled_blocks: blocks, ..verdict });
    }
    // A sample can leave a tile half summed in the workspace, which would spoil a second launch.
    let sample = (target.emulated.is_some() && case.launch == Launch::Direct)
        .then(|| sample::choose(kernel, &plan.estimate()))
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
    // The default stream can neither be captured nor overlap its launches.
    let stream = match matches!(case.launch, Launch::Graph | Launch::Chain) {
        true => gpu.context().new_stream()?,
        false => gpu.context().default_stream(),
    };
    let mut launcher = Launcher::new(gpu, plan, case, &stream)?;
    launcher.check_short_buffers()?;
    launcher.run(case.launch)?;
    launcher.fixture.check_inputs_unchanged()?;
    launcher.fixture.check_report()?;
    let d = launcher.fixture.output()?;

    let reference = launcher.fixture.reference(THOROUGH);
    let verdict = match sample {
        Some(sample) => reference.compare_sample(&d, sample),
        None => reference.compare(&d),
    };
    Ok((verdict?, d))
}

/// Checks the kernel that a row of a list gets.
pub fn verify_shape(
    verifier: &mut Verifier<'_, impl Write>,
    kernels: &Kernels,
    shape @ Shape { name, .. }: &Shape,
) -> Result<()> {
    let pick = match kernels.pick(verifier.gpu.device(), shape.gemm()) {
        Ok(Ok(pick)) => pick,
        Ok(Err(reason)) => return verifier.tally.skip(name, reason),
        Err(error) => return verifier.fail(name, &error),
    };
    let kernel = pick.choice.kernel();
    // Integers are compared exactly, where a bound for random inputs would grow with k.
    let case = Case::new("shape", pick.forced(), Fill::Integers);
    let mut summary = format!("{} on {}", case.gemm, kernel.name());
    let verdict = match run_on(&verifier.target, &verifier.gpu, kernel, &case) {
        Ok(verdict) => verdict,
        Err(error) => return verifier.fail(&format!("{name} ({summary})"), &error),
    };
    summary += &format!(", {} outputs compared", verdict.compared);
    if let Some(sampled) = verdict.sampled_blocks {
        summary += &format!(", {sampled} of {} blocks run", pick.choice.estimate().blocks());
    }
    if pick.is_on_the_spot {
        summary += &format!(", {ON_THE_SPOT}");
    }
    verifier.tally.passed += 1;
    verifier.tally.ok(name, summary)
}
