//! Offline tuning. docs/tuning.md gives the method.
//!
//! This process decides whose turn it is and keeps the files. A child process does all that touches
//! the GPU, so that a contender that hangs or faults costs only that child.

pub mod child;
pub mod comments;
pub mod contest;
pub mod course;
pub mod device_info;
pub mod log;
pub mod problem;
pub mod protocol;
pub mod rig;
pub mod store;
pub mod worker;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tilebake::{Device, Gemm, SelectError, Spmv, Transform};
use tilebake_build::internal::{KernelSet, Operation, SpmvWorkload, TransformWorkload, Tuning};
use tilebake_dispatch::internal::{Clock, GENERATOR, Workload, m_bucket};

use self::child::Child;
use self::contest::{Contest, OutOfTime, card};
use self::device_info::Site;
use self::log::{Log, Outcome, Trial};
use self::problem::{Problem, Task};
use self::store::Store;
use crate::files;
use crate::progress::Progress;
use crate::shapes::Shape;

/// Stands in for the GPU's clock: the microseconds that a contender is said to take.
pub type SimulatedClock = Box<dyn Fn(&Trial) -> f64>;

/// One run of the tuner.
pub struct Tuner {
    pub set: KernelSet,
    /// The child's command line, after the program's name.
    pub worker_arguments: Vec<String>,
    pub store: Store,
    /// The folder that has one for each device.
    pub measurements: PathBuf,
    pub contenders: usize,
    pub deadline: Option<Instant>,
    /// How long a contender may take over one step, beyond what its size explains.
    pub patience: Duration,
    /// Whether to time again what an earlier run has, and to replace any entry.
    pub fresh: bool,
    /// With one, the run is a rehearsal, and says so in all that it writes.
    pub simulated_clock: Option<SimulatedClock>,
    /// Whether to add contenders that are broken on purpose, and that the simulated clock favours.
    pub plant: bool,
}

#[derive(Default)]
struct Tally {
    tuned: usize,
    resumed: usize,
    skipped: usize,
    failed: usize,
    /// Those of the resumed whose entries no log explains.
    kept: usize,
    has_written: bool,
}

/// What is to be done about a problem.
enum Need {
    /// Nothing, since it has no contenders.
    Nothing(SelectError),
    /// Nothing, since someone has edited its entry or brought it from elsewhere.
    Keep,
    /// The log of an earlier run settles it.
    Record(Log),
    /// With a trial for each contender.
    Contest(Log),
}

impl Tuner {
    /// Tunes the problems that `choose` gives for the device, writing each result as it comes.
    pub fn run(
        &self,
        choose: impl FnOnce(Device) -> Result<Vec<Problem>>,
        out: &mut impl Write,
    ) -> Result<()> {
        // A file that is damaged or cannot be written should be found before the GPU's time is spent.
        let stored = self.store.read()?;
        files::ensure_writable(self.store.path())?;
        let (mut child, hello) = Child::start(&self.worker_arguments)?;
        let is_rehearsal = self.simulated_clock.is_some();
        ensure!(
            is_rehearsal || !hello.site.is_rehearsal(),
            "`tune` needs a GPU, and this is {}, which says nothing about speed; --rehearse goes through the steps with a simulated clock",
            hello.label
        );
        let site = if is_rehearsal { hello.site.rehearsed() } else { hello.site };
        let device = site.hardware.device()?;
        let problems = choose(device)?;
        let clock =
            if is_rehearsal { ", with a simulated clock that measures nothing" } else { "" };
        writeln!(out, "Tuning {} problems on {}{clock}", problems.len(), hello.label)?;

        let (mut out, mut tally) = (Progress::new(out), Tally::default());
        let needs =
            problems.iter().map(|problem| (problem, self.need(&site, device, problem, &stored)));
        let mut needs = needs.peekable();
        for _ in out.track(&problems) {
            let Some((problem, need)) = needs.next() else { break };
            match need? {
                Need::Nothing(error) => {
                    tally.skipped += 1;
                    writeln!(out, "skipped: {error}")?;
                }
                Need::Keep => (tally.resumed, tally.kept) = (tally.resumed + 1, tally.kept + 1),
                Need::Record(log) => {
                    tally.has_written |= self.enter(&log, &stored)?;
                    tally.resumed += 1;
                }
                Need::Contest(blank) => {
                    let next = match needs.peek() {
                        Some((problem, Ok(Need::Contest(blank)))) => Some(card(blank, problem)),
                        _ => None,
                    };
                    let log = match Contest::new(self, &mut child, blank, problem).run(next) {
                        Err(error) if error.is::<OutOfTime>() => break,
                        log => log?,
                    };
                    // The timings are saved even if the entry cannot be.
                    let entered = self.enter(&log, &stored);
                    log.write(&log.path(&self.measurements)?)?;
                    describe(&mut out, problem, &log)?;
                    tally.has_written |= entered?;
                    *(if log.winner().is_some() { &mut tally.tuned } else { &mut tally.failed }) +=
                        1;
                }
            }
        }
        self.conclude(out.finish(), &tally, problems.len())
    }

    /// Adds a log's winner to the file, which held `stored` at the start. Tells whether that changed it.
    fn enter(&self, log: &Log, stored: &Tuning) -> Result<bool> {
        log.record()?.map_or(Ok(false), |entry| self.store.add_if_unchanged(entry, stored))
    }

    fn blank_log(
        &self,
        site: &Site,
        device: Device,
        problem: &Problem,
    ) -> Result<Log, SelectError> {
        match *problem {
            Problem::Product(workload) => self.log_of::<Gemm>(site, device, workload),
            Problem::Task(Task::Transform(own), _) => {
                self.log_of::<Transform>(site, device, TransformWorkload(own))
            }
            Problem::Task(Task::Spmv(spmv, pattern), _) => {
                self.log_of::<Spmv>(site, device, SpmvWorkload { spmv, pattern })
            }
        }
    }

    fn log_of<O: Operation>(
        &self,
        site: &Site,
        device: Device,
        workload: O::Workload,
    ) -> Result<Log, SelectError> {
        let candidates = self.set.declared::<O>().candidates(device, workload, self.contenders)?;
        Ok(Log::new(site, workload, &candidates))
    }

    fn need(
        &self,
        site: &Site,
        device: Device,
        problem: &Problem,
        stored: &Tuning,
    ) -> Result<Need> {
        let blank = match self.blank_log(site, device, problem) {
            Ok(blank) => blank,
            Err(error) => return Ok(Need::Nothing(error)),
        };
        let path = blank.path(&self.measurements)?;
        if !self.fresh {
            let earlier = path.exists().then(|| Log::read(&path)).transpose()?;
            let entry = stored.counterparts(&blank.record_of(&blank.trials[0])?);
            let is_current = entry.origins().any(|(generator, clock)| {
                generator == GENERATOR && (clock == Clock::Simulated) == site.is_rehearsal()
            });
            let own = earlier.as_ref().and_then(|log| log.record().ok()?);
            if is_current && own.is_none_or(|own| own.to_toml() != entry.to_toml()) {
                return Ok(Need::Keep);
            } else if let Some(earlier) = earlier.filter(|log| log.settles(&blank)) {
                return Ok(Need::Record(earlier));
            }
        }
        files::ensure_writable(&path)?;
        Ok(Need::Contest(blank))
    }

    fn conclude(&self, out: &mut impl Write, tally: &Tally, total: usize) -> Result<()> {
        let Tally { tuned, resumed, skipped, failed, kept, has_written } = *tally;
        let left = total - (tuned + resumed + skipped + failed);
        writeln!(
            out,
            "{tuned} tuned, {resumed} from an earlier run, {skipped} skipped, {failed} failed"
        )?;
        if left > 0 {
            writeln!(
                out,
                "The budget ran out with {left} to go; the same command goes on from there."
            )?;
        }
        let path = self.store.path().display();
        if kept > 0 {
            writeln!(
                out,
                "Kept {kept} of the entries, which were edited or timed elsewhere; --fresh replaces them."
            )?;
        }
        if has_written {
            writeln!(out, "Wrote {path}")?;
        } else if tuned + resumed > 0 {
            writeln!(out, "{path} is unchanged")?;
        }
        match (tuned + resumed, failed, left) {
            (_, 1.., _) => bail!("no contender passed for {failed} of the problems"),
            (0, _, 1..) => bail!("the budget is too short for even one problem"),
            (0, ..) if skipped > 0 => {
                bail!("the manifest has no kernel for any of these problems on this device")
            }
            // A shard may have no problems, and its file must still be there to merge.
            (0, ..) => self.store.add(Tuning::default()).map(drop),
            _ => Ok(()),
        }
    }
}

fn describe(out: &mut impl Write, problem: &Problem, log: &Log) -> Result<()> {
    let failed: Vec<_> =
        log.trials.iter().filter(|trial| trial.outcome == Outcome::Failed).collect();
    for alike in failed.chunk_by(|a, b| a.detail == b.detail) {
        let others =
            if alike.len() > 1 { format!(" and {} more", alike.len() - 1) } else { String::new() };
        writeln!(out, "  {}{others} failed: {}", alike[0].name, alike[0].detail)?;
    }
    write!(out, "{problem}: ")?;
    let Some(winner) = log.winner() else { return Ok(writeln!(out, "no contender passed")?) };
    write!(out, "{}, of {}", winner.name, log.trials.len())?;
    if let Some((time, untuned)) = winner.microseconds().zip(log.trials[0].microseconds()) {
        write!(out, "; {time:.1} us, {:.2} times as fast as the model's pick", untuned / time)?;
    }
    Ok(writeln!(out)?)
}

/// A row of a list is timed at its own sizes, and stands for those below them in their buckets.
pub fn workload_of(shape: &Shape, device: Device) -> Option<Workload> {
    let gemm = shape.gemm();
    let is_in_range = shape.size.iter().all(|&side| side <= tilebake::Gemm::MAX_EXTENT);
    let mut workload = is_in_range.then(|| Workload::of(&device, &gemm))??;
    let m = gemm.row_major().m() as u32;
    (workload.shape.m, workload.shape.batch[1]) = ([m_bucket(m)[0], m], shape.batch as u32);
    Some(workload)
}
