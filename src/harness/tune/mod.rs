//! Offline tuning. docs/tuning.md gives the method.
//!
//! This process decides whose turn it is and keeps the files. A child process does all that touches
//! the GPU, so that a contender that hangs or faults costs only that child.

mod child;
mod comments;
mod device_info;
pub mod log;
mod problem;
mod protocol;
mod store;
mod supervisor;
mod worker;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tilebake::{Device, SelectError};
use tilebake_build::internal::{KernelSet, Tuning};
use tilebake_dispatch::internal::{Clock, GENERATOR};

use self::child::Child;
pub use self::device_info::DeviceInfo;
use self::log::{Contender, Log, Outcome};
pub use self::problem::{Problem, Tunable, prepare};
pub use self::protocol::ProblemSpec;
pub use self::store::Store;
use self::supervisor::{OutOfTime, Supervisor, spec};
pub use self::worker::{Contenders, Entrant, Loader, Worker, serve};
use crate::files;
use crate::progress::Progress;

/// Stands in for the GPU's clock: the microseconds that a contender is said to take.
pub type SimulatedClock = Box<dyn Fn(&Contender) -> f64>;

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
enum Action {
    /// Nothing, since it has no contenders.
    Skip(SelectError),
    /// Nothing, since someone has edited its entry or brought it from elsewhere.
    Keep,
    /// The log of an earlier run settles it.
    Record(Log),
    /// With its contenders, none of which has been timed.
    Race(Log),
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
        files::ensure_writable(&self.store.0)?;
        let (mut child, hello) = Child::start(&self.worker_arguments)?;
        let is_rehearsal = self.simulated_clock.is_some();
        ensure!(
            is_rehearsal || !hello.info.is_rehearsal(),
            "`tune` needs a GPU, and this is {}, which says nothing about speed; --rehearse goes through the steps with a simulated clock",
            hello.label
        );
        let info = if is_rehearsal { hello.info.rehearsed() } else { hello.info };
        let device = info.hardware.device()?;
        let problems = choose(device)?;
        let clock =
            if is_rehearsal { ", with a simulated clock that measures nothing" } else { "" };
        writeln!(out, "Tuning {} problems on {}{clock}", problems.len(), hello.label)?;

        let (mut out, mut tally) = (Progress::new(out), Tally::default());
        let actions =
            problems.iter().map(|problem| (problem, self.action(&info, device, problem, &stored)));
        let mut actions = actions.peekable();
        for _ in out.counting(&problems) {
            let Some((problem, action)) = actions.next() else { break };
            match action? {
                Action::Skip(error) => {
                    tally.skipped += 1;
                    writeln!(out, "skipped: {error}")?;
                }
                Action::Keep => (tally.resumed, tally.kept) = (tally.resumed + 1, tally.kept + 1),
                Action::Record(log) => {
                    tally.has_written |= self.enter(problem, &log, &stored)?;
                    tally.resumed += 1;
                }
                Action::Race(blank) => {
                    let next = match actions.peek() {
                        Some((problem, Ok(Action::Race(blank)))) => {
                            Some(spec(self, blank, problem))
                        }
                        _ => None,
                    };
                    let log = match Supervisor::new(self, &mut child, blank, problem).run(next) {
                        Err(error) if error.is::<OutOfTime>() => break,
                        log => log?,
                    };
                    // The timings are saved even if the entry cannot be.
                    let entered = self.enter(problem, &log, &stored);
                    log.write(&problem.log_path(&log, &self.measurements)?)?;
                    describe(&mut out, problem, &log)?;
                    tally.has_written |= entered?;
                    tally.tuned += usize::from(log.winner().is_some());
                    tally.failed += usize::from(log.winner().is_none());
                }
            }
        }
        self.conclude(out.finish(), &tally, problems.len())
    }

    /// Adds a log's winner to the file, which held `stored` at the start. Tells whether that changed it.
    fn enter(&self, problem: &Problem, log: &Log, stored: &Tuning) -> Result<bool> {
        let Some(winner) = log.winner() else { return Ok(false) };
        self.store.add_if_unchanged((problem.entry)(log, winner)?, stored)
    }

    fn action(
        &self,
        info: &DeviceInfo,
        device: Device,
        problem: &Problem,
        stored: &Tuning,
    ) -> Result<Action> {
        let blank = match (problem.blank_log)(&self.set, info, device, self.contenders) {
            Ok(blank) => blank,
            Err(error) => return Ok(Action::Skip(error)),
        };
        let path = problem.log_path(&blank, &self.measurements)?;
        if !self.fresh {
            let earlier = path.exists().then(|| Log::read(&path)).transpose()?;
            let entry = stored.counterparts(&(problem.entry)(&blank, &blank.contenders[0])?);
            let is_current = entry.origins().any(|(generator, clock)| {
                generator == GENERATOR && (clock == Clock::Simulated) == info.is_rehearsal()
            });
            let own = earlier.as_ref().and_then(|log| (problem.entry)(log, log.winner()?).ok());
            if is_current && own.is_none_or(|own| own.to_toml() != entry.to_toml()) {
                return Ok(Action::Keep);
            } else if let Some(earlier) = earlier.filter(|log| log.settles(&blank)) {
                return Ok(Action::Record(earlier));
            }
        }
        files::ensure_writable(&path)?;
        Ok(Action::Race(blank))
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
        let path = self.store.0.display();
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
        log.contenders.iter().filter(|contender| contender.outcome == Outcome::Failed).collect();
    for alike in failed.chunk_by(|a, b| a.detail == b.detail) {
        let others =
            if alike.len() > 1 { format!(" and {} more", alike.len() - 1) } else { String::new() };
        writeln!(out, "  {}{others} failed: {}", alike[0].name, alike[0].detail)?;
    }
    write!(out, "{}: ", problem.description)?;
    let Some(winner) = log.winner() else { return Ok(writeln!(out, "no contender passed")?) };
    write!(out, "{}, of {}", winner.name, log.contenders.len())?;
    if let Some((time, untuned)) = winner.microseconds().zip(log.contenders[0].microseconds()) {
        write!(out, "; {time:.1} us, {:.2} times as fast as the model's pick", untuned / time)?;
    }
    Ok(writeln!(out)?)
}
