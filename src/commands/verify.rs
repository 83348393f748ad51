//! `tilebake verify`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use tilebake::{Gpu, Plan};
use tilebake_emulator::Schedule;

use crate::check::{self, Case, Fill};
use crate::progress::Progress;
use crate::shapes::{self, Shape};
use crate::stock;
use crate::target::{DeviceName, Target};

/// The multiply-adds of one shape that the emulator is given, a few seconds' worth. Of a larger
/// product it runs a sample of the blocks.
const EMULATED_WORK: u64 = 1 << 30;

/// Runs the stock kernels against an f64 reference
#[derive(Args)]
pub(super) struct Verify {
    /// Check the pick for each row of this list, instead of each kernel on the test battery
    #[arg(long, value_name = "CSV")]
    shapes: Option<PathBuf>,
    /// Run the battery only on kernels whose names contain this
    #[arg(long, value_name = "TEXT", conflicts_with = "shapes")]
    kernel: Option<String>,
}

impl Verify {
    pub(super) fn run(self, device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
        let shapes = self.shapes.as_deref().map(shapes::read).transpose()?;
        let target = Target::open(device)?;
        writeln!(out, "Verifying on {target}")?;
        let gpu = stock::SET.load(&target.context)?;
        let mut run =
            Run { target, gpu, out: Progress::new(out), passed: 0, failed: 0, skipped: 0 };
        let outcome = match shapes {
            Some(shapes) => run.shapes(&shapes),
            None => run.battery(self.kernel.as_deref().unwrap_or_default()),
        };

        let Run { out: progress, passed, failed, skipped, .. } = run;
        let out = progress.finish();
        if skipped > 0 {
            writeln!(out, "{skipped} skipped")?;
        }
        writeln!(out, "{passed} passed, {failed} failed")?;
        outcome?;
        ensure!(failed == 0, "{failed} of the checks failed");
        ensure!(passed > 0, "nothing could be checked");
        Ok(())
    }
}

struct Run<'a, W> {
    target: Target,
    gpu: Gpu,
    out: Progress<'a, W>,
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl<W: Write> Run<'_, W> {
    fn battery(&mut self, filter: &str) -> Result<()> {
        let mut kernels = stock::SET.kernels().to_vec();
        kernels.retain(|kernel| kernel.name().contains(filter));
        ensure!(!kernels.is_empty(), "no stock kernel has `{filter}` in its name");
        for kernel in self.out.track(kernels) {
            if let Err(mismatch) = kernel.estimate(self.gpu.device(), kernel.product([1; 3])) {
                self.skip(kernel.name(), &format!("it {mismatch}"))?;
                continue;
            }
            let (cases, failed_before) = (check::battery(kernel), self.failed);
            for case in &cases {
                if let Some(device) = &self.target.emulated {
                    device.set_schedule(Schedule::seeded((self.passed + self.failed) as u64));
                }
                match check::run(&self.gpu, kernel, case) {
                    Ok(_) => self.passed += 1,
                    Err(error) => {
                        self.fail(
                            &format!("{}, {} ({})", kernel.name(), case.name, case.gemm),
                            &error,
                        )?;
                    }
                }
            }
            if self.failed == failed_before {
                writeln!(self.out, "ok       {}: {} cases", kernel.name(), cases.len())?;
            }
        }
        Ok(())
    }

    fn shapes(&mut self, shapes: &[Shape]) -> Result<()> {
        self.out.track(shapes).try_for_each(|shape| self.shape(shape))
    }

    fn shape(&mut self, shape @ Shape { name, batch, .. }: &Shape) -> Result<()> {
        let Some(gemm) = shape.gemm() else {
            return self.skip(name, &format!("there are no kernels for {}", shape.dtype));
        };
        let plan = match self.gpu.plan(gemm) {
            Ok(plan) => plan,
            Err(error) => return self.fail(name, &error.into()),
        };
        let sampled_blocks = self.sample_blocks(&plan);
        // Integers are compared exactly, where a bound for random inputs would grow with k.
        let case = Case { sampled_blocks, ..Case::new("shape", gemm, Fill::Integers) };
        match check::run(&self.gpu, plan.kernel(), &case) {
            Ok(verdict) => {
                self.passed += 1;
                let (kernel, compared) = (plan.kernel().name(), verdict.compared);
                write!(
                    self.out,
                    "ok       {name}: {gemm} on {kernel}, {compared} outputs compared"
                )?;
                if let Some(sampled) = sampled_blocks {
                    write!(self.out, ", {sampled} of {} blocks run", plan.estimate().blocks())?;
                }
                Ok(writeln!(
                    self.out,
                    "{}",
                    if *batch > 1 { ", one product of the batch" } else { "" }
                )?)
            }
            Err(error) => {
                self.fail(&format!("{name} ({gemm} on {})", plan.kernel().name()), &error)
            }
        }
    }

    fn sample_blocks(&self, plan: &Plan) -> Option<usize> {
        let tile = plan.kernel().tile();
        let work = u64::from(tile.m * tile.n) * (plan.gemm().k() as u64).max(tile.k.into());
        self.target.sample_blocks(plan.estimate().blocks(), EMULATED_WORK / work)
    }

    fn skip(&mut self, name: &str, reason: &str) -> Result<()> {
        self.skipped += 1;
        Ok(writeln!(self.out, "skipped  {name}: {reason}")?)
    }

    fn fail(&mut self, name: &str, error: &anyhow::Error) -> Result<()> {
        self.failed += 1;
        writeln!(self.out, "FAILED   {name}: {error:#}")?;
        if self.target.context.synchronize().is_err() {
            bail!("the device has faulted, so the remaining checks cannot run");
        }
        Ok(())
    }
}
