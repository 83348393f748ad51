//! `tilebake work`: the child process of `scripts/gpu-check`. Not a stable interface.
//!
//! It prints one line of JSON with the device and every job. Then, for each job number that it reads,
//! it does that job and prints one line with the outcome. The script keeps the time, and replaces a
//! child that hangs, dies or has faulted its device.

mod order;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;
use serde_json::{Value, json};
use tilebake::{Error, Form, Gpu, Kernel};

use crate::harness::bench::{Bench, benchable};
use crate::harness::verify::{AnyKernel, Unavailable};
use crate::measurements::{GemmRow, Origin, Status, StreamingRow, hash};
use crate::ops::gemm::{Scale, Trial};
use crate::report::{Report, Subject};
use crate::stock;
use crate::target::{DeviceName, Target};

#[derive(Args)]
pub(super) struct Work {
    /// The folder that has benchmarks/ and measurements/
    #[arg(long, value_name = "DIR")]
    root: PathBuf,
    /// Use small sizes, time nothing, and add kernels that are broken on purpose
    #[arg(long)]
    rehearse: bool,
}

enum Job<'a> {
    Trial(Trial, AnyKernel),
    Bench(Subject<'a>),
}

struct Worker {
    target: Target,
    gpu: Gpu,
    origin: Origin,
    scale: Scale,
    /// Made on first use.
    bench: Option<Bench>,
}

impl Work {
    pub(super) fn run(self, device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
        let report = Report::read(&self.root)?;
        let target = Target::open(device)?;
        ensure!(self.rehearse || !target.is_emulated(), "{target} is no GPU; it can only rehearse");
        let scale = if self.rehearse { Scale::Rehearsal } else { Scale::Full };
        let (gpu, origin) = (stock::SET.load(&target.context)?, Origin::of(&target)?);
        let mut worker = Worker { target, gpu, origin, scale, bench: None };

        // Numbered without regard to the measurements, which change while the script runs.
        let subjects = report.subjects();
        let jobs = worker.jobs(&subjects);
        let first_bench = jobs.len() - subjects.len();
        let by_need = report.subjects_by_need(&worker.origin.folder);
        let listing: Vec<_> = (0..first_bench)
            .chain(by_need.into_iter().map(|index| first_bench + index))
            .map(|number| worker.describe(number, &jobs[number]))
            .collect();
        writeln!(out, "{}", json!({ "origin": worker.origin, "jobs": listing }))?;

        for line in io::stdin().lines() {
            let job = jobs.get(line?.trim().parse::<usize>()?).context("there is no such job")?;
            writeln!(out, "{}", worker.run(job))?;
            out.flush()?;
        }
        Ok(())
    }
}

impl Worker {
    fn jobs<'a>(&self, subjects: &[Subject<'a>]) -> Vec<Job<'a>> {
        let mut kernels: Vec<_> =
            AnyKernel::stock().filter(|kernel| kernel.runs_on(self.gpu.device())).collect();
        let mut jobs = Vec::new();
        if self.scale == Scale::Rehearsal {
            let is_plain =
                |kernel: &&Kernel| kernel.form() == Form::Multistage && !kernel.is_specialised();
            let plain = kernels.iter().filter_map(|kernel| kernel.as_gemm()).find(is_plain);
            let planted =
                plain.into_iter().flat_map(crate::ops::gemm::planted::kernels).map(AnyKernel::Gemm);
            jobs.extend(planted.map(|kernel| Job::Trial(Trial::Battery, kernel)));
            kernels = order::rehearsed(&kernels);
        }
        for kernel in order::most_telling_first(kernels) {
            jobs.extend(kernel.trials(self.scale).map(|trial| Job::Trial(trial, kernel)));
        }
        jobs.extend(subjects.iter().copied().map(Job::Bench));
        jobs
    }

    fn describe(&self, number: usize, job: &Job<'_>) -> Value {
        let (device, origin) = (self.gpu.device(), &self.origin);
        let (check, kernel, table, row) = match *job {
            Job::Trial(trial, kernel) => (trial.name(), Some(kernel), None, Value::Null),
            Job::Bench(Subject::Gemm(shape)) => {
                let choice = benchable(shape, device).ok().and_then(Result::ok);
                let kernel = choice.map(|choice| AnyKernel::Gemm(choice.kernel()));
                ("bench", kernel, Some("gemm"), json!(GemmRow::new(shape, origin)))
            }
            Job::Bench(Subject::Streaming(workload)) => {
                let (kernel, table) = (workload.pick(device, None), workload.suite().name());
                ("bench", kernel, Some(table), json!(StreamingRow::new(workload, origin)))
            }
        };
        json!({
            "number": number,
            "check": check,
            "kernel": kernel.map_or("", AnyKernel::name),
            "ptx_hash": kernel.map(|kernel| hash(kernel.ptx())).unwrap_or_default(),
            "family": kernel.filter(|kernel| !kernel.is_specialised()).map(order::family).unwrap_or_default(),
            "form": kernel.map(order::form).unwrap_or_default(),
            "row": row,
            "table": table,
        })
    }

    fn run(&mut self, job: &Job<'_>) -> Value {
        let outcome = match *job {
            Job::Trial(trial, kernel) => {
                kernel.run(trial, &self.target, &self.gpu, self.scale).map(|()| Value::Null)
            }
            Job::Bench(subject) => self.measure(subject),
        };
        match outcome {
            Ok(row) if row["kernel"] == "" => {
                json!({ "status": Status::Skipped, "detail": row["note"], "row": row })
            }
            Ok(row) => json!({ "status": Status::Passed, "detail": "", "row": row }),
            Err(error) => {
                let cause = match error.downcast_ref() {
                    Some(Error::Driver { cause, .. }) => Some(cause),
                    _ => error.downcast_ref(),
                };
                let out_of_memory = cause == Some(&DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY));
                let is_skipped = out_of_memory || error.is::<Unavailable>();
                let status = if is_skipped { Status::Skipped } else { Status::Failed };
                json!({ "status": status, "detail": format!("{error:#}"), "row": null })
            }
        }
    }

    fn measure(&mut self, subject: Subject<'_>) -> Result<Value> {
        let bench = match &mut self.bench {
            Some(bench) => bench,
            none => none.insert(Bench::new(&self.target, self.scale)?),
        };
        Ok(match subject {
            Subject::Gemm(shape) => json!(bench.measure(shape)?),
            Subject::Streaming(workload) => json!(bench.measure_streaming(workload)?),
        })
    }
}
