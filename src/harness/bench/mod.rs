//! Timing our kernels against their peers. docs/benchmarks.md gives the method and its reasons.

mod benchmark;
mod contest;
mod copy;
mod figures;
mod read;
mod table;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaStream;
use tilebake::{Error, Gpu};
use tilebake_host::timing::{Timing, race};

pub use self::benchmark::{Benchmark, Extents};
pub use self::contest::{Contest, PeerTimes};
use self::copy::DeviceCopy;
use self::figures::Times;
pub use self::figures::{Roofline, Work};
pub use self::table::{Column, ResultsFile, Table};
use super::Fixture;
use super::timing::{Rotation, Stopwatch, copies_past_l2};
use crate::files::CsvWriter;
use crate::kernels::Kernels;
use crate::measurements::{Origin, Row};
use crate::peers::Peers;
use crate::stock;
use crate::target::{Scale, Target};

/// A replay this long makes the cost of starting it, and the events' resolution, negligible.
pub const REPLAY_MICROSECONDS: f64 = 2000.0;
pub const MOST_COPIES: usize = 4096;

pub struct Bench {
    /// With the stock set.
    pub gpu: Gpu,
    /// Those that the rows of a list select from.
    pub kernels: Kernels,
    pub stream: Arc<CudaStream>,
    pub scale: Scale,
    origin: Origin,
    stopwatch: Stopwatch,
    pub peers: Peers,
    /// The rates that have been measured so far, by name.
    ceilings: RefCell<HashMap<String, f64>>,
}

/// A benchmark that is ready to be timed.
pub struct Setup<F: Fixture> {
    pub fixture: F,
    pub rotation: Rotation,
    pub plain: F::Variant,
    /// The same launches, each of which may start while the one before is ending.
    pub dependent: Option<F::Variant>,
    /// An even problem of the same size, to set a skewed one against.
    pub even: Option<(F, F::Variant)>,
    pub work: Work,
    /// Without one, the yardstick is a copy of as many bytes, in the same rounds.
    pub roofline: Option<Roofline>,
}

impl<F: Fixture> Setup<F> {
    /// With only plain launches, and a copy for its yardstick.
    pub fn new(fixture: F, rotation: Rotation, plain: F::Variant, work: Work) -> Self {
        Self { fixture, rotation, plain, dependent: None, even: None, work, roofline: None }
    }
}

impl Bench {
    /// A rehearsal goes through every step at small sizes and reads no clock.
    pub fn new(target: &Target, scale: Scale) -> Result<Self> {
        let is_timed = scale == Scale::Full;
        ensure!(
            !is_timed || !target.is_emulated(),
            "`bench` needs a GPU, and the emulator says nothing about speed"
        );
        let stream = target.context.new_stream()?;
        Ok(Self {
            gpu: stock::SET.load(&target.context)?,
            kernels: Kernels::stock(),
            origin: Origin::of(target)?,
            stopwatch: Stopwatch::new(&stream, is_timed)?,
            peers: Peers::new(&stream),
            stream,
            scale,
            ceilings: RefCell::default(),
        })
    }

    /// Prints a line for each benchmark, and writes its row. There is at least one, and all are of one
    /// operation.
    pub fn run(
        &self,
        benchmarks: &[Box<dyn Benchmark>],
        file: Option<CsvWriter>,
        out: &mut impl Write,
    ) -> Result<()> {
        let mut table = Table::new(benchmarks[0].results_file(), file);
        let blanks = benchmarks.iter().map(|benchmark| benchmark.row().on(&self.origin)).collect();
        let measure = |number: usize, row: &mut Row| self.measure(&*benchmarks[number], row);
        let faulted = "the device has faulted, so no more can run";
        let can_go_on = || self.stream.context().synchronize().context(faulted);
        table.fill(blanks, measure, can_go_on, out)?;
        table.finish()
    }

    /// Fills in a benchmark's row. One that we have no kernel for is no error: its row says so.
    pub fn measure(&self, benchmark: &dyn Benchmark, row: &mut Row) -> Result<()> {
        row.peer = benchmark.peer(&self.peers).unwrap_or_default();
        match benchmark.measure(self, row) {
            Err(error) if matches!(error.downcast_ref(), Some(Error::NoKernel(_))) => {
                row.add_note(&error.to_string());
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Checks our variants and the peer's, times them in the same rounds, and fills in the row, which
    /// already names our kernel.
    pub fn time<F: Fixture>(&self, setup: Setup<F>, row: &mut Row) -> Result<()> {
        let Setup { fixture, rotation, plain, dependent, even, work, roofline } = setup;
        if rotation.copies == MOST_COPIES {
            row.add_note("the operands are too small to keep out of L2");
        }
        let read =
            fixture.bare_read_bytes().map(|bytes| read::bare_read(&self.stream, bytes, rotation));
        let read = read.transpose()?.map(|graph| move || graph.launch());
        let mut contest = Contest::new(self, fixture, rotation);
        let kernel = &row.kernel;
        let mut ours = vec![contest.enter_checked(&plain).context(format!("{kernel} fails"))?];
        if let Some(variant) = &dependent {
            let entered = contest.enter_checked(variant);
            ours.push(entered.context(format!("{kernel} fails with dependent launch"))?);
        }
        let even = even.map(|(fixture, variant)| {
            let mut contest = Contest::new(self, fixture, rotation);
            let entrant = contest.enter_checked(&variant).context("the even problem fails")?;
            anyhow::Ok(move || contest.replay(entrant))
        });
        let even = even.transpose()?;
        contest.enter_peers()?.iter().for_each(|note| row.add_note(note));

        let copy = roofline.is_none().then(|| DeviceCopy::new(&self.stream, work.bytes, rotation));
        let copy = copy.transpose()?;
        let run_copy = copy.as_ref().map(|copy| move || copy.enqueue());
        let mut yardsticks: Vec<&dyn Fn() -> Result<()>> = Vec::new();
        yardsticks.extend(even.as_ref().map(|run| run as &dyn Fn() -> _));
        yardsticks.extend(read.as_ref().map(|run| run as &dyn Fn() -> _));
        yardsticks.extend(run_copy.as_ref().map(|run| run as &dyn Fn() -> _));
        let (timings, peer) = contest.decide(&ours, &yardsticks)?;

        if self.scale == Scale::Rehearsal {
            if dependent.is_some() {
                row.add_note("with dependent launch too");
            }
            let sides = if peer.best.is_some() { "both sides" } else { "our side" };
            row.add_note(&format!("rehearsed on {sides}"));
            return Ok(());
        }
        let (own, others) = timings.split_at(ours.len());
        let copy = copy.as_ref().zip(others.last());
        let times = Times {
            plain: own[0],
            dependent: own.get(1).copied(),
            peer,
            even: even.is_some().then(|| others[0]),
            read: read.is_some().then(|| others[usize::from(even.is_some())]),
            copy_bytes_per_us: copy.map(|(copy, time)| copy.traffic_bytes() / time.microseconds),
        };
        times.record(row, work, roofline);
        Ok(())
    }

    /// `floor_us` is the least that a launch could take, and no contender's time, so that all get the
    /// same rotation.
    pub fn rotation(&self, copies: usize, floor_us: f64) -> Rotation {
        self.scale.pick(full_rotation(copies, floor_us), Rotation::PAIR)
    }

    /// For launches that do little but pass over this many bytes.
    pub fn rotation_for_pass(&self, bytes: f64) -> Rotation {
        let device = self.gpu.device();
        let floor_us = bytes / (1e3 * f64::from(device.hardware().dram_gb_per_s.max(1)));
        self.rotation(copies_past_l2(bytes, device), floor_us)
    }

    /// A rate of this GPU, which is measured when it is first needed.
    pub fn ceiling(&self, name: &str, measure: impl FnOnce() -> Result<f64>) -> Result<f64> {
        let known = self.ceilings.borrow().get(name).copied();
        let rate = known.map_or_else(measure, Ok)?;
        self.ceilings.borrow_mut().insert(name.to_owned(), rate);
        Ok(rate)
    }

    /// The bytes that a large copy reads and writes in a microsecond.
    pub fn bandwidth(&self) -> Result<f64> {
        self.ceiling("bandwidth", || {
            let bytes = self.scale.pick(1 << 30, 8192);
            let copy = DeviceCopy::new(&self.stream, f64::from(bytes), Rotation::ONCE)?;
            let timings = self.race(&[&|| copy.enqueue()], Rotation::ONCE, self.rounds())?;
            Ok(copy.traffic_bytes() / timings[0].microseconds)
        })
    }

    pub fn rounds(&self) -> usize {
        self.scale.pick(20, 1)
    }

    /// The time of one launch of each contender, which enqueues all the launches of a rotation.
    pub fn race(
        &self,
        contenders: &[&dyn Fn() -> Result<()>],
        rotation: Rotation,
        rounds: usize,
    ) -> Result<Vec<Timing>> {
        race(contenders.len(), 0..rounds, |index| {
            Ok(self.stopwatch.time(contenders[index])? / rotation.launches as f64)
        })
    }
}

pub fn full_rotation(copies: usize, floor_us: f64) -> Rotation {
    // No launch takes much under 2 us.
    Rotation::new(copies.min(MOST_COPIES), floor_us + 2.0, REPLAY_MICROSECONDS)
}
