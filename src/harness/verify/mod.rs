//! Runs kernels, and compares their numbers with a reference that is more exact than they are.

mod cubin;
mod kernel;
mod tally;
mod trial;

use std::io::Write;

use anyhow::{Result, ensure};
use tilebake::Gpu;
use tilebake_emulator::Schedule;

pub use self::cubin::{Unavailable, assemble};
pub use self::kernel::{AnyKernel, Check, Coverage, KernelFacts};
pub use self::tally::Tally;
pub use self::trial::Trial;
use crate::target::{Scale, Target};

/// One run of `verify` on a GPU.
pub struct Verifier<'a, W> {
    pub target: Target,
    pub gpu: Gpu,
    pub tally: Tally<'a, W>,
}

impl<W: Write> Verifier<'_, W> {
    pub fn batteries(&mut self, kernels: Vec<&'static dyn AnyKernel>) -> Result<()> {
        self.tally.out.counting(kernels).try_for_each(|kernel| self.battery(kernel))
    }

    fn battery(&mut self, kernel: &'static dyn AnyKernel) -> Result<()> {
        let name = kernel.facts().name;
        if let Err(mismatch) = kernel.runs_on(self.gpu.device()) {
            return self.tally.skip(name, format_args!("it {mismatch}"));
        }
        let checks = kernel.checks(Trial::Battery, &self.target, Scale::Full);
        let failed_before = self.tally.failed;
        let mut sampled = 0;
        for Check { label, run } in &checks {
            if let Some(device) = &self.target.emulated {
                let count = self.tally.passed + self.tally.failed;
                device.set_schedule(Schedule::seeded(count as u64));
            }
            match run(&self.target, &self.gpu) {
                Ok(coverage) => {
                    self.tally.passed += 1;
                    sampled += usize::from(coverage == Coverage::SampledBlocks);
                }
                Err(error) => {
                    let case = label.as_ref().map(|label| format!(", {label}")).unwrap_or_default();
                    self.fail(&format!("{name}{case}"), &error)?;
                }
            }
        }
        if self.tally.failed > failed_before {
            return Ok(());
        }
        let mut summary =
            format!("{} case{}", checks.len(), if checks.len() == 1 { "" } else { "s" });
        if sampled > 0 {
            summary += &format!(", {sampled} on a sample of the blocks");
        }
        self.tally.ok(name, summary)
    }

    /// Counts a failure. It is an error if nothing more can run after it.
    pub fn fail(&mut self, name: &str, error: &anyhow::Error) -> Result<()> {
        self.tally.fail(name, error)?;
        ensure!(
            self.target.context.synchronize().is_ok(),
            "the device has faulted, so the remaining checks cannot run"
        );
        Ok(())
    }
}
