//! One problem's race, from the checks to the winner.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tilebake_dispatch::internal::{Lane, Race, Standing};

use super::Tuner;
use super::child::Child;
use super::log::{Contender, Log, Outcome};
use super::problem::Problem;
use super::protocol::{Answer, ContenderSpec, Failure, ProblemSpec, Request};
use crate::harness::Planted;

/// A rehearsal need not wait long for what cannot end.
const PLANTED_HANG_LIMIT: Duration = Duration::from_millis(400);
/// A step launches a kernel a few times, and the model may be far out.
const LAUNCHES_OF_GRACE: f64 = 50.0;
/// Making the operands, or compiling every kernel, may take this many times the patience.
const PREPARATION: u32 = 10;

/// The budget has run out. It is no fault of the contender whose turn it was.
#[derive(Debug, thiserror::Error)]
#[error("the budget has run out")]
pub struct OutOfTime;

/// What the child is told of a blank log. Planted contenders are copies of the first.
pub fn spec(tuner: &Tuner, log: &Log, problem: &Problem) -> ProblemSpec {
    let spec = |own: &Contender, fault| ContenderSpec {
        kernel: own.kernel.clone(),
        parts: own.parts,
        fault,
    };
    let faults = Planted::ALL.into_iter().filter(|_| tuner.plant && problem.has_planted_faults);
    let planted = faults.map(|fault| spec(&log.contenders[0], Some(fault)));
    ProblemSpec {
        operation: problem.operation.to_owned(),
        workload: log.problem.clone(),
        matrix: problem.matrix.clone(),
        contenders: log.contenders.iter().map(|own| spec(own, None)).chain(planted).collect(),
        modelled_us: log.contenders[0].modelled_us,
    }
}

/// Tells the child whose turn it is, and takes out whoever fails.
pub struct Supervisor<'a> {
    tuner: &'a Tuner,
    child: &'a mut Child,
    /// Any planted contenders are its last.
    log: Log,
    spec: ProblemSpec,
    race: Race<Vec<Lane>>,
    /// Whether the child has the operands. After any failure they may be spoilt, or the child gone.
    is_loaded: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(tuner: &'a Tuner, child: &'a mut Child, mut log: Log, problem: &Problem) -> Self {
        let spec = spec(tuner, &log, problem);
        for fault in spec.contenders.iter().filter_map(|contender| contender.fault) {
            let planted = Contender { name: fault.name().to_owned(), ..log.contenders[0].clone() };
            log.contenders.push(planted);
        }
        let race = Race::new(vec![Lane::default(); log.contenders.len()]);
        Self { tuner, child, log, spec, race, is_loaded: false }
    }

    /// The child gets ready for `next` meanwhile.
    pub fn run(mut self, next: Option<ProblemSpec>) -> Result<Log> {
        let everyone = 0..self.log.contenders.len();
        if let Err(Failure { why, .. }) = self.load()? {
            everyone.for_each(|entrant| self.fail(entrant, &why));
            return Ok(self.finish());
        }
        // Whichever kernel this fails on will fail again in its own check.
        _ = self.ask(&Request::Compile, PREPARATION * self.tuner.patience)?;
        if let Some(next) = next.filter(|_| self.is_loaded) {
            _ = self.ask(&Request::Prepare(next), self.tuner.patience)?;
        }
        for entrant in everyone {
            self.step(entrant, Request::Check)?;
        }
        loop {
            while let Some(entrant) = self.race.next_turn() {
                if let Some(measured) = self.step(entrant, Request::Time)? {
                    self.race.record(entrant, self.time(entrant, measured));
                }
            }
            match self.race.winner() {
                Some(winner) if self.step(winner, Request::Confirm)?.is_none() => {}
                _ => return Ok(self.finish()),
            }
        }
    }

    fn time(&self, entrant: usize, measured: Option<f64>) -> f64 {
        match (&self.tuner.simulated_clock, self.fault(entrant)) {
            (Some(clock), None) => clock(&self.log.contenders[entrant]),
            (Some(_), Some(_)) => 0.0,
            (None, _) => measured.unwrap_or(f64::NAN),
        }
    }

    fn fault(&self, entrant: usize) -> Option<Planted> {
        self.spec.contenders[entrant].fault
    }

    fn load(&mut self) -> Result<Answer> {
        self.ask(&Request::Load(self.spec.clone()), PREPARATION * self.tuner.patience)
    }

    /// The child's answer about an entrant. Nothing, if that has put the entrant out.
    fn step(
        &mut self,
        entrant: usize,
        request: fn(usize) -> Request,
    ) -> Result<Option<Option<f64>>> {
        if !self.is_loaded
            && let Err(Failure { why, .. }) = self.load()?
        {
            bail!("the GPU has not recovered: {why}");
        }
        let grace = LAUNCHES_OF_GRACE * self.log.contenders[entrant].modelled_us / 1e6;
        let limit = match self.fault(entrant) {
            Some(Planted::Hang) => PLANTED_HANG_LIMIT,
            _ => self.tuner.patience + Duration::from_secs_f64(grace.min(1e6)),
        };
        let answer = self.ask(&request(entrant), limit)?;
        Ok(answer.inspect_err(|failure| self.fail(entrant, &failure.why)).ok())
    }

    fn ask(&mut self, request: &Request, limit: Duration) -> Result<Answer> {
        let deadline = self.tuner.deadline;
        let left =
            || deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
        if left().is_zero() {
            bail!(OutOfTime);
        }
        match self.child.ask(request, limit.min(left()))? {
            Err(_) if left().is_zero() => bail!(OutOfTime),
            answer => {
                self.is_loaded = answer.is_ok();
                Ok(answer)
            }
        }
    }

    fn fail(&mut self, entrant: usize, why: &str) {
        self.race.fail(entrant);
        self.log.contenders[entrant].detail = why.to_owned();
    }

    fn finish(mut self) -> Log {
        let winner = self.race.winner();
        for (entrant, (contender, lane)) in
            self.log.contenders.iter_mut().zip(self.race.lanes()).enumerate()
        {
            contender.outcome = match lane.standing() {
                Standing::In if winner == Some(entrant) => Outcome::Won,
                Standing::In => Outcome::Lost,
                Standing::Dropped => Outcome::Dropped,
                Standing::Failed => Outcome::Failed,
            };
            // A simulated time is written nowhere.
            if self.tuner.simulated_clock.is_none() && contender.outcome != Outcome::Failed {
                contender.times_us =
                    lane.times().iter().map(|time| (time * 1e3).round() / 1e3).collect();
            }
        }
        self.log
    }
}
