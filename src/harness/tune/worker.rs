//! The child process: it checks and times contenders as it is told to. Not a stable interface.

use std::io::{self, Write};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::{process, thread};

use anyhow::{Result, bail};
use cudarc::driver::CudaStream;
use serde::Serialize;
use tilebake::Gemm;
use tilebake_build::internal::parse_config;
use tilebake_dispatch::internal::Workload;

use super::course::Course;
use super::device_info::Site;
use super::problem::Problem;
use super::protocol::{Answer, Card, Failure, Hello, Request};
use crate::measurements::Origin;
use crate::ops::gemm::tune::compiler::Foundry;
use crate::ops::gemm::tune::{Supplies, Track};
use crate::target::{DeviceName, Target};

pub fn serve(device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
    let (target, foundry, stream, hello) = match open(device) {
        Ok(opened) => opened,
        Err(error) => return say::<Hello>(out, Err(error), || true),
    };
    say(out, Ok(hello), || false)?;

    let (sender, requests) = mpsc::channel();
    // On a thread of its own, so that a worker that hangs still ends when its tuner is killed.
    thread::spawn(move || {
        _ = io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line));
        process::exit(0)
    });
    let mut worker = Worker { target: &target, foundry: &foundry, stream, stage: None, next: None };
    for line in requests {
        let outcome = worker.answer(serde_json::from_str(&line)?);
        say(out, outcome, || target.context.synchronize().is_err())?;
    }
    Ok(())
}

fn open(device: Option<DeviceName>) -> Result<(Target, Arc<Foundry>, Arc<CudaStream>, Hello)> {
    let target = Target::open(device)?;
    let device = tilebake::describe(&target.context)?;
    let site = Site::new(Origin::of(&target)?, device);
    let (stream, label) = (target.context.new_stream()?, target.to_string());
    let foundry = Arc::new(Foundry::new(device, target.is_emulated())?);
    Ok((target, foundry, stream, Hello { label, site }))
}

/// One problem on the device, with a lane for each contender. Its methods answer the [`Request`]s.
pub trait Stage {
    fn compile(&self) {}
    fn check(&mut self, lane: usize) -> Result<()>;
    fn confirm(&mut self, lane: usize) -> Result<()>;
    /// The microseconds of one launch. The emulator gives none.
    fn time(&mut self, lane: usize) -> Result<Option<f64>>;
}

struct Worker<'a> {
    target: &'a Target,
    foundry: &'a Arc<Foundry>,
    stream: Arc<CudaStream>,
    stage: Option<Box<dyn Stage + 'a>>,
    /// The workload that was last announced, and the thread that makes its operands.
    next: Option<(Workload, JoinHandle<Result<Option<Supplies>>>)>,
}

impl Worker<'_> {
    fn answer(&mut self, request: Request) -> Result<Option<f64>> {
        match (request, &mut self.stage) {
            (Request::Load(card), _) => self.load(card)?,
            (Request::Prepare(card), _) => self.prepare(card)?,
            (_, None) => bail!("no problem is loaded"),
            (Request::Compile, Some(stage)) => stage.compile(),
            (Request::Check(lane), Some(stage)) => stage.check(lane)?,
            (Request::Confirm(lane), Some(stage)) => stage.confirm(lane)?,
            (Request::Time(lane), Some(stage)) => return stage.time(lane),
        }
        Ok(None)
    }

    fn load(&mut self, Card { problem, matrix, entrants, modelled_us }: Card) -> Result<()> {
        // The GPU may not have room for both.
        self.stage = None;
        let (target, stream) = (self.target, &self.stream);
        self.stage = Some(match Problem::parse(&problem, matrix)? {
            Problem::Product(workload) => {
                let ready = self.next.take_if(|(own, _)| *own == workload);
                let supplies = match ready.and_then(|(_, thread)| thread.join().ok()) {
                    Some(supplies) => supplies,
                    None => self.supplier(workload)?(),
                };
                let subject = (workload, supplies?);
                Box::new(Track::new(target, self.foundry, stream, subject, &entrants, modelled_us)?)
            }
            Problem::Task(task, matrix) => {
                Box::new(Course::new(target, stream, (task, matrix), &entrants, modelled_us)?)
            }
        });
        Ok(())
    }

    /// Nothing that this starts calls the driver, which could hold up a launch that is being timed.
    /// Whatever goes wrong with it shows when the problem has its turn.
    fn prepare(&mut self, card: Card) -> Result<()> {
        let Problem::Product(workload) = Problem::parse(&card.problem, None)? else {
            return Ok(());
        };
        self.next = Some((workload, thread::spawn(self.supplier(workload)?)));
        let configs =
            card.entrants.iter().flat_map(|own| parse_config::<Gemm>(&own.kernel, &workload));
        let (foundry, mut configs) = (Arc::clone(self.foundry), configs.collect::<Vec<_>>());
        configs.sort_by_key(|config| config.id());
        configs.dedup();
        thread::spawn(move || foundry.each(&configs, |&config| _ = foundry.kernel(config)));
        Ok(())
    }

    fn supplier(
        &self,
        workload: Workload,
    ) -> Result<impl FnOnce() -> Result<Option<Supplies>> + use<>> {
        let ((_, memory), is_emulated) =
            (self.target.context.mem_get_info()?, self.target.is_emulated());
        Ok(move || Supplies::new(workload.largest(), memory, is_emulated))
    }
}

fn say<T: Serialize>(
    out: &mut impl Write,
    outcome: Result<T>,
    is_fatal: impl FnOnce() -> bool,
) -> Result<()> {
    let answer: Answer<T> =
        outcome.map_err(|error| Failure { why: format!("{error:#}"), is_fatal: is_fatal() });
    writeln!(out, "{}", serde_json::to_string(&answer)?)?;
    Ok(out.flush()?)
}
