//! The child process: it checks and times contenders as it is told to. Not a stable interface.

use std::io::{self, Write};
use std::sync::{Arc, mpsc};
use std::{process, thread};

use anyhow::{Result, bail};
use cudarc::driver::CudaStream;
use serde::Serialize;
use tilebake::{Device, Gpu, Split};
use tilebake_host::memory;

use super::device_info::DeviceInfo;
use super::protocol::{Answer, Failure, Hello, ProblemSpec, Request};
use crate::harness::Planted;
use crate::harness::timing::{Enqueue, Replay, Rotation, Stopwatch, copies_past_l2};
use crate::measurements::Origin;
use crate::stock;
use crate::target::{DeviceName, Target};

/// A replay this long makes the cost of starting it, and the events' resolution, negligible.
const REPLAY_MICROSECONDS: f64 = 1000.0;
const MOST_COPIES: usize = 512;

/// The device, as all problems share it.
pub struct Worker {
    pub target: Target,
    pub gpu: Gpu,
    pub stream: Arc<CudaStream>,
    stopwatch: Stopwatch,
}

/// A contender that is yet to be generated.
#[derive(Clone, Copy)]
pub struct Entrant<Config> {
    pub config: Config,
    pub split: Split,
    pub fault: Option<Planted>,
}

/// Puts a problem's operands on the device.
pub type Loader<'a> = Box<dyn FnOnce() -> Result<Box<dyn Contenders + 'a>> + 'a>;

/// Starts on a problem of any operation.
pub type Prepare = for<'a> fn(&'a Worker, &ProblemSpec) -> Result<Loader<'a>>;

/// One problem on the device, with its contenders by number. Its methods answer the [`Request`]s.
pub trait Contenders {
    fn compile(&self) {}

    fn check(&mut self, contender: usize) -> Result<()>;

    fn confirm(&mut self, contender: usize) -> Result<()>;

    /// The launch to time. Nothing, if the problem is too large to emulate.
    ///
    /// # Safety
    ///
    /// The result is not called, and no graph of it is replayed, once this value is dropped.
    unsafe fn enqueue(&mut self, contender: usize) -> Result<Option<Enqueue<'static>>>;

    /// Of the operands that are timed.
    fn copies(&self) -> usize {
        1
    }

    /// The device memory that a contender's launch keeps to itself.
    fn bytes_per_contender(&self) -> u64 {
        0
    }
}

pub fn serve(device: Option<DeviceName>, prepare: Prepare, out: &mut impl Write) -> Result<()> {
    let (worker, hello) = match Worker::open(device) {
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
    let mut server = Server { worker: &worker, prepare, loaded: None, next: None };
    for line in requests {
        let outcome = server.answer(serde_json::from_str(&line)?);
        say(out, outcome, || worker.target.context.synchronize().is_err())?;
    }
    Ok(())
}

impl Worker {
    fn open(device: Option<DeviceName>) -> Result<(Self, Hello)> {
        let target = Target::open(device)?;
        let gpu = stock::SET.load(&target.context)?;
        let info = DeviceInfo::new(Origin::of(&target)?, gpu.device());
        let hello = Hello { label: target.to_string(), info };
        let stream = target.context.new_stream()?;
        let stopwatch = Stopwatch::new(&stream, !target.is_emulated())?;
        Ok((Self { target, gpu, stream, stopwatch }, hello))
    }

    /// How many copies of operands of this size keep each out of L2 until its next turn.
    pub fn cold_copies(&self, bytes: f64) -> usize {
        if self.target.is_emulated() { 1 } else { cold_copies(bytes, self.gpu.device()) }
    }
}

fn cold_copies(bytes: f64, device: Device) -> usize {
    copies_past_l2(bytes, device).clamp(2, MOST_COPIES)
}

fn rotation(copies: usize, modelled_us: f64) -> Rotation {
    Rotation::new(copies, modelled_us.max(1.0), REPLAY_MICROSECONDS)
}

struct Server<'a> {
    worker: &'a Worker,
    prepare: Prepare,
    loaded: Option<Loaded<'a>>,
    /// The problem that was last announced.
    next: Option<(ProblemSpec, Loader<'a>)>,
}

struct Loaded<'a> {
    // Dropped in this order, since the graphs use the contenders' memory.
    replays: Vec<Option<Replay<'static>>>,
    contenders: Box<dyn Contenders + 'a>,
    rotation: Rotation,
    planted_hang: Option<usize>,
}

impl Server<'_> {
    fn answer(&mut self, request: Request) -> Result<Option<f64>> {
        match (request, &mut self.loaded) {
            (Request::Load(spec), _) => self.load(&spec)?,
            // Whatever goes wrong with it shows when the problem has its turn.
            (Request::Prepare(spec), _) => {
                self.next = (self.prepare)(self.worker, &spec).ok().map(|loader| (spec, loader));
            }
            (_, None) => bail!("no problem is loaded"),
            (Request::Compile, Some(loaded)) => loaded.contenders.compile(),
            (Request::Check(contender), Some(loaded)) => loaded.check(contender)?,
            (Request::Confirm(contender), Some(loaded)) => loaded.contenders.confirm(contender)?,
            (Request::Time(contender), Some(loaded)) => return loaded.time(self.worker, contender),
        }
        Ok(None)
    }

    fn load(&mut self, spec: &ProblemSpec) -> Result<()> {
        // The GPU may not have room for both.
        self.loaded = None;
        let contenders = match self.next.take_if(|(announced, _)| announced == spec) {
            Some((_, loader)) => loader()?,
            None => (self.prepare)(self.worker, spec)?()?,
        };
        let rotation = match self.worker.target.is_emulated() {
            true => Rotation::ONCE,
            false => rotation(contenders.copies(), spec.modelled_us),
        };
        let replays = spec.contenders.iter().map(|_| None).collect();
        let planted_hang = spec.contenders.iter().position(|own| own.fault == Some(Planted::Hang));
        self.loaded = Some(Loaded { replays, contenders, rotation, planted_hang });
        Ok(())
    }
}

impl Loaded<'_> {
    fn check(&mut self, contender: usize) -> Result<()> {
        let outcome = self.contenders.check(contender);
        // A GPU never comes back from it, but the emulator gives up, and sooner on a faster host.
        if self.planted_hang == Some(contender) && outcome.is_err() {
            loop {
                thread::park();
            }
        }
        outcome
    }

    /// The microseconds of one launch. The emulator gives none.
    fn time(&mut self, worker: &Worker, contender: usize) -> Result<Option<f64>> {
        let launches = self.rotation.launches;
        if self.replays[contender].is_none() {
            self.make_room(&worker.target)?;
            // SAFETY: this value keeps the graph, and drops it before the contenders.
            let enqueue = unsafe { self.contenders.enqueue(contender) }?;
            let replay = enqueue.map(|enqueue| Replay::new(&worker.stream, launches, enqueue));
            self.replays[contender] = replay.transpose()?;
        }
        let Some(replay) = &self.replays[contender] else { return Ok(None) };
        let time = worker.stopwatch.time(|| replay.launch())? / launches as f64;
        Ok((!worker.target.is_emulated()).then_some(time))
    }

    /// If another contender might not fit, drops the others' graphs, which are made again in their turn.
    fn make_room(&mut self, target: &Target) -> Result<()> {
        let bytes = self.contenders.bytes_per_contender();
        let is_host_short = || target.is_emulated() && memory::room_bytes() < 4 * bytes;
        if bytes > 0 && (is_host_short() || (target.context.mem_get_info()?.0 as u64) < 2 * bytes) {
            self.replays.fill_with(|| None);
        }
        Ok(())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_goes_through_all_copies_equally() {
        let of = |bytes: u32, modelled_us| {
            let Rotation { copies, launches } =
                rotation(cold_copies(bytes.into(), Device::H100), modelled_us);
            (copies, launches)
        };
        assert_eq!(of(32 << 20, 15.0), (6, 66));
        assert_eq!(of(400 << 20, 1400.0), (2, 2));
        assert_eq!(of(1000, 2.5), (512, 512));
    }
}
