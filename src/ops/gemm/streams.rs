//! Two streams that run split products at once, with one plan and a workspace each.

use anyhow::{Result, ensure};
use tilebake::{DType, Gpu, Kernel, Operand, Split};

use super::gate::Gate;
use super::launch::Launcher;
use super::{Case, Fill};

/// So short that even fast accumulation sums a piece exactly.
const PIECE: usize = 2048;

/// B is all ones. A is all ones on one stream and all twos on the other.
pub fn run(gpu: &Gpu, kernel: &'static Kernel, size: [usize; 3], rounds: usize) -> Result<()> {
    let alpha = if kernel.output() == DType::F16 { 0.25 } else { 1.0 };
    let ones = Case::sized(kernel, "ones", size, Fill::Ones)
        .scaled(alpha, 0.0)
        .split(Split::Parts(size[2].div_ceil(PIECE).max(2) as u32));
    let cases = [ones.clone(), ones.holding(Operand::A, |_, _| 2.0)];
    let plan = gpu.plan_with(kernel, cases[0].gemm)?;
    ensure!(plan.estimate().parts() > 1, "{} is too shallow to be split", plan.gemm());

    let streams = [gpu.context().new_stream()?, gpu.context().new_stream()?];
    let launcher = |side: usize| Launcher::new(gpu, &plan, &cases[side], &streams[side]);
    let mut launchers = [launcher(0)?, launcher(1)?];
    let mut gate = Gate::new(gpu.context())?;
    let mut firsts = Vec::new();
    for round in 1..=rounds {
        launchers.iter_mut().try_for_each(|launcher| launcher.fixture.restore_output())?;
        gate.hold(&[&streams[0], &streams[1]])?;
        launchers.iter_mut().try_for_each(Launcher::once)?;
        for (index, Launcher { fixture, .. }) in launchers.iter().enumerate() {
            if let Some(first) = firsts.get(index) {
                ensure!(fixture.output_is(first)?, "round {round} differs from the first");
            } else {
                fixture.check_inputs_unchanged()?;
                let d = fixture.output()?;
                fixture.compare(&d)?;
                firsts.push(d);
            }
        }
    }
    Ok(())
}
