//! `tilebake verify`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use tilebake::{Gpu, Mismatch, Pattern};
use tilebake_emulator::Schedule;

use crate::harness::verify::AnyKernel;
use crate::kernels::{Kernels, ON_THE_SPOT, Pick};
use crate::ops::gemm::{self, Case, Fill};
use crate::ops::{spmv, transform};
use crate::progress::Progress;
use crate::shapes::{self, Shape};
use crate::target::{DeviceName, Target};

/// Runs the stock kernels, or a manifest's, against a reference on the host
#[derive(Args)]
pub(super) struct Verify {
    /// Bake this manifest with its tuning, and check its kernels [default: the stock set]
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Check the pick for each row of this list, instead of each kernel on the test battery
    #[arg(long, value_name = "CSV")]
    shapes: Option<PathBuf>,
    /// Run the battery only on kernels whose names contain this
    #[arg(long, value_name = "TEXT", conflicts_with = "shapes")]
    kernel: Option<String>,
}

impl Verify {
    pub(super) fn run(self, device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
        let kernels = Kernels::open(self.manifest.as_deref())?;
        let shapes =
            self.shapes.as_deref().map(|path| shapes::read_with(path, kernels.epilogues()));
        let shapes = shapes.transpose()?;
        if let Some(DeviceName::Cpu) = device {
            return crate::ops::gemm::cpu::verify(
                &kernels,
                shapes.as_deref(),
                self.kernel.as_deref(),
                out,
            );
        }
        let target = Target::open(device)?;
        writeln!(out, "Verifying on {target}")?;
        for remark in kernels.left_out() {
            writeln!(out, "{remark}")?;
        }
        let (gpu, out) = (kernels.set().load(&target.context)?, Progress::new(out));
        let mut run = Run { kernels, target, gpu, out, passed: 0, failed: 0, skipped: 0 };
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
    kernels: Kernels,
    target: Target,
    gpu: Gpu,
    out: Progress<'a, W>,
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl<W: Write> Run<'_, W> {
    fn battery(&mut self, filter: &str) -> Result<()> {
        let mut kernels: Vec<_> = AnyKernel::all(self.kernels.set()).collect();
        ensure!(!kernels.is_empty(), "{} has no kernels for a GPU; use --device cpu", self.kernels);
        kernels.retain(|kernel| kernel.name().contains(filter));
        ensure!(!kernels.is_empty(), self.kernels.none_named(filter));

        let device = self.gpu.device();
        for kernel in self.out.track(kernels) {
            let name = kernel.name();
            match kernel {
                AnyKernel::Gemm(kernel) => self.cases(
                    name,
                    kernel
                        .estimate(device, kernel.smallest_product())
                        .map(|_| gemm::battery_on(&self.target, kernel)),
                    |case| format!("{} ({})", case.name, case.gemm),
                    |target, gpu, case| {
                        Ok(gemm::run_on(target, gpu, kernel, case)?.sampled_blocks.is_some())
                    },
                ),
                AnyKernel::Spmv(kernel) => self.cases(
                    name,
                    kernel
                        .estimate(device, kernel.spmv(), Pattern::new(1, 1, 1))
                        .map(|_| spmv::battery(kernel)),
                    |case| case.name.to_owned(),
                    |target, gpu, case| spmv::run(target, gpu, kernel, case).map(|()| false),
                ),
                AnyKernel::Transform(kernel) => self.cases(
                    name,
                    kernel.estimate(device, kernel.transform()).map(|_| transform::battery(kernel)),
                    |case| format!("{} ({} items)", case.name, case.len),
                    |target, _, case| transform::run(target, kernel, case).map(|_| false),
                ),
            }?;
        }
        Ok(())
    }

    /// One kernel's. `run` tells whether it ran only a sample of the blocks.
    fn cases<C>(
        &mut self,
        kernel: &str,
        cases: Result<Vec<C>, Mismatch>,
        describe: impl Fn(&C) -> String,
        run: impl Fn(&Target, &Gpu, &C) -> Result<bool>,
    ) -> Result<()> {
        let cases = match cases {
            Ok(cases) => cases,
            Err(mismatch) => return self.skip(kernel, &format!("it {mismatch}")),
        };
        let (failed_before, mut sampled) = (self.failed, 0);
        for case in &cases {
            if let Some(device) = &self.target.emulated {
                device.set_schedule(Schedule::seeded((self.passed + self.failed) as u64));
            }
            match run(&self.target, &self.gpu, case) {
                Ok(is_sample) => {
                    (self.passed, sampled) = (self.passed + 1, sampled + usize::from(is_sample))
                }
                Err(error) => self.fail(&format!("{kernel}, {}", describe(case)), &error)?,
            }
        }
        if self.failed == failed_before {
            let plural = if cases.len() == 1 { "" } else { "s" };
            write!(self.out, "ok       {kernel}: {} case{plural}", cases.len())?;
            if sampled > 0 {
                write!(self.out, ", {sampled} on a sample of the blocks")?;
            }
            writeln!(self.out)?;
        }
        Ok(())
    }

    fn shapes(&mut self, shapes: &[Shape]) -> Result<()> {
        self.out.track(shapes).try_for_each(|shape| self.shape(shape))
    }

    fn shape(&mut self, shape @ Shape { name, .. }: &Shape) -> Result<()> {
        let pick = match self.kernels.pick(self.gpu.device(), shape.gemm()) {
            Ok(Ok(pick)) => pick,
            Ok(Err(reason)) => return self.skip(name, &reason),
            Err(error) => return self.fail(name, &error),
        };
        let Pick { choice, is_on_the_spot } = pick;
        let (gemm, kernel) = (pick.forced(), choice.kernel());
        let what = format!("{gemm} on {}", kernel.name());
        // Integers are compared exactly, where a bound for random inputs would grow with k.
        let case = Case::new("shape", gemm, Fill::Integers);
        let verdict = match gemm::run_on(&self.target, &self.gpu, kernel, &case) {
            Ok(verdict) => verdict,
            Err(error) => return self.fail(&format!("{name} ({what})"), &error),
        };
        self.passed += 1;
        write!(self.out, "ok       {name}: {what}, {} outputs compared", verdict.compared)?;
        if let Some(sampled) = verdict.sampled_blocks {
            write!(self.out, ", {sampled} of {} blocks run", choice.estimate().blocks())?;
        }
        if is_on_the_spot {
            write!(self.out, ", {ON_THE_SPOT}")?;
        }
        Ok(writeln!(self.out)?)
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
