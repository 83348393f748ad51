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

use crate::harness::Planted;
use crate::harness::bench::{Bench, Benchmark};
use crate::harness::verify::{AnyKernel, Trial, Unavailable};
use crate::measurements::{Origin, Status, hash};
use crate::ops;
use crate::ops::gemm::planted;
use crate::report::Report;
use crate::stock;
use crate::target::{DeviceName, Scale, Target};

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
    Trial(Trial, &'static dyn AnyKernel),
    Bench(&'a dyn Benchmark),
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
        let jobs = worker.jobs(&report.benchmarks);
        let first_bench = jobs.len() - report.benchmarks.len();
        let by_priority = report.benchmarks_by_priority(&worker.origin.folder);
        let listing: Vec<_> = (0..first_bench)
            .chain(by_priority.into_iter().map(|index| first_bench + index))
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
    fn jobs<'a>(&self, benchmarks: &'a [Box<dyn Benchmark>]) -> Vec<Job<'a>> {
        let device = self.gpu.device();
        let mut kernels = ops::kernels(stock::SET);
        kernels.retain(|kernel| kernel.runs_on(device).is_ok());
        let mut jobs = Vec::new();
        if self.scale == Scale::Rehearsal {
            let is_plain = |kernel: &&Kernel| {
                kernel.form() == Form::Multistage
                    && !kernel.is_specialised()
                    && kernel.runs_on(device).is_ok()
            };
            let plain = stock::SET.kernels().iter().copied().find(is_plain);
            let planted =
                Planted::ALL.into_iter().filter_map(|fault| Some(planted::kernel(plain?, fault)));
            jobs.extend(planted.map(|kernel| Job::Trial(Trial::Battery, kernel)));
            // A rehearsal is of the run and not of the kernels, so it takes a few.
            kernels =
                ops::ALL.iter().flat_map(|own| own.rehearsed_kernels(stock::SET, device)).collect();
        }
        for kernel in order::most_telling_first(kernels) {
            jobs.extend(Trial::of(kernel, self.scale).map(|trial| Job::Trial(trial, kernel)));
        }
        jobs.extend(benchmarks.iter().map(|benchmark| Job::Bench(&**benchmark)));
        jobs
    }

    fn describe(&self, number: usize, job: &Job<'_>) -> Value {
        let (check, kernel, table, row) = match *job {
            Job::Trial(trial, kernel) => (trial.name(), Some(kernel), None, None),
            Job::Bench(benchmark) => {
                let row = benchmark.row().on(&self.origin);
                let file = benchmark.results_file();
                let kernel = benchmark.stock_kernel(self.gpu.device(), &row);
                ("bench", kernel, Some(file.name), Some(file.fields(&row)))
            }
        };
        let facts = kernel.map(AnyKernel::facts);
        let facts = facts.as_ref();
        json!({
            "number": number,
            "check": check,
            "kernel": facts.map_or("", |facts| facts.name),
            "ptx_hash": facts.map(|facts| hash(facts.ptx)).unwrap_or_default(),
            "kernel_class": facts.filter(|facts| !facts.is_specialised).map_or("", |facts| &facts.class),
            "form": facts.map_or("", |facts| &facts.form),
            "row": row,
            "table": table,
        })
    }

    fn run(&mut self, job: &Job<'_>) -> Value {
        let outcome = match *job {
            Job::Trial(trial, kernel) => {
                trial.run(&self.target, &self.gpu, kernel, self.scale).map(|()| Value::Null)
            }
            Job::Bench(benchmark) => self.measure(benchmark),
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

    fn measure(&mut self, benchmark: &dyn Benchmark) -> Result<Value> {
        let bench = match &mut self.bench {
            Some(bench) => bench,
            none => none.insert(Bench::new(&self.target, self.scale)?),
        };
        let mut row = benchmark.row().on(&self.origin);
        bench.measure(benchmark, &mut row)?;
        Ok(benchmark.results_file().fields(&row).into())
    }
}
