//! Two streams that run split products at once, with one plan and a workspace each.

use std::sync::Arc;

use anyhow::{Result, ensure};
use tilebake::{DType, Gpu, Kernel, Operand, Split};

use super::gate::Gate;
use super::launch::Launcher;
use super::{Case, Fill};
use crate::reference::gemm::operands::HostOperands;
use crate::reference::gemm::{Reference, THOROUGH};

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

    let hosts = [HostOperands::new(&cases[0])?, HostOperands::new(&cases[1])?];
    let streams = [gpu.context().new_stream()?, gpu.context().new_stream()?];
    let launcher =
        |side: usize| Launcher::new(gpu, &plan, &hosts[side], Arc::clone(&streams[side]));
    let (mut launchers, mut gate) = ([launcher(0)?, launcher(1)?], Gate::new(gpu.context())?);
    let mut firsts = Vec::new();
    for round in 1..=rounds {
        launchers.iter_mut().try_for_each(Launcher::restore_output)?;
        gate.hold(&[&streams[0], &streams[1]])?;
        launchers.iter_mut().try_for_each(Launcher::once)?;
        for (index, launcher) in launchers.iter_mut().enumerate() {
            if let Some(first) = firsts.get(index) {
                ensure!(launcher.output_is(first)?, "round {round} differs from the first");
            } else {
                let (case, operands, d) = (&cases[index], &hosts[index], launcher.output()?);
                Reference { case, operands, budget: THOROUGH }.compare(&d)?;
                firsts.push(d);
            }
        }
    }
    Ok(())
}
