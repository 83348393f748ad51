//! One problem's race, from the checks to the winner.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use tilebake_dispatch::internal::{Lane, Race, Standing};

use super::Tuner;
use super::child::Child;
use super::log::{Log, Outcome, Trial};
use super::problem::Problem;
use super::protocol::{Answer, Card, Entrant, Failure, Request};

/// In the order of `planted::kernels`.
const FAULTS: [&str; 3] = ["planted_hang", "planted_fault", "planted_wrong"];
/// Less than the emulator takes to report an endless loop, so that the limit is what ends it.
const PLANTED_HANG_LIMIT: Duration = Duration::from_millis(400);
/// A step launches a kernel a few times, and the model may be far out.
const LAUNCHES_OF_GRACE: f64 = 50.0;
/// Making the operands, or compiling every kernel, may take this many times the patience.
const PREPARATION: u32 = 10;

/// The budget has run out. It is no fault of the contender whose turn it was.
#[derive(Debug)]
pub struct OutOfTime;

impl fmt::Display for OutOfTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the budget has run out")
    }
}

impl std::error::Error for OutOfTime {}

pub fn card(log: &Log, problem: &Problem) -> Card {
    let entrant =
        |trial: &Trial| Entrant { kernel: trial.kernel.clone(), parts: trial.parts, fault: None };
    Card {
        problem: log.problem.clone(),
        matrix: problem.matrix().cloned(),
        entrants: log.trials.iter().map(entrant).collect(),
        modelled_us: log.trials[0].modelled_us,
    }
}

pub struct Contest<'a> {
    tuner: &'a Tuner,
    child: &'a mut Child,
    /// Its trials are those of the contenders, and then any planted ones.
    log: Log,
    problem: &'a Problem,
    /// How many of the trials are not planted.
    contenders: usize,
    race: Race<Vec<Lane>>,
    /// Whether the child has the operands. After any failure they may be spoilt, or the child gone.
    is_loaded: bool,
}

impl<'a> Contest<'a> {
    pub fn new(tuner: &'a Tuner, child: &'a mut Child, mut log: Log, problem: &'a Problem) -> Self {
        let contenders = log.trials.len();
        if tuner.plant && matches!(problem, Problem::Product(_)) {
            let planted =
                FAULTS.map(|name| Trial { name: name.to_owned(), ..log.trials[0].clone() });
            log.trials.extend(planted);
        }
        let race = Race::new(vec![Lane::default(); log.trials.len()]);
        Self { tuner, child, log, problem, contenders, race, is_loaded: false }
    }

    /// The child gets ready for `next` meanwhile.
    pub fn run(mut self, next: Option<Card>) -> Result<Log> {
        let everyone = 0..self.log.trials.len();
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
            (Some(clock), None) => clock(&self.log.trials[entrant]),
            (Some(_), Some(_)) => 0.0,
            (None, _) => measured.unwrap_or(f64::NAN),
        }
    }

    fn fault(&self, entrant: usize) -> Option<usize> {
        entrant.checked_sub(self.contenders)
    }

    fn load(&mut self) -> Result<Answer> {
        let mut card = card(&self.log, self.problem);
        for (number, entrant) in card.entrants.iter_mut().enumerate() {
            entrant.fault = self.fault(number);
        }
        self.ask(&Request::Load(card), PREPARATION * self.tuner.patience)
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
        let grace = LAUNCHES_OF_GRACE * self.log.trials[entrant].modelled_us / 1e6;
        let limit = match self.fault(entrant) {
            Some(0) => PLANTED_HANG_LIMIT,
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
        self.log.trials[entrant].detail = why.to_owned();
    }

    fn finish(mut self) -> Log {
        let winner = self.race.winner();
        for (entrant, (trial, lane)) in
            self.log.trials.iter_mut().zip(self.race.lanes()).enumerate()
        {
            trial.outcome = match lane.standing() {
                Standing::In if winner == Some(entrant) => Outcome::Won,
                Standing::In => Outcome::Lost,
                Standing::Dropped => Outcome::Dropped,
                Standing::Failed => Outcome::Failed,
            };
            // A simulated time is written nowhere.
            if self.tuner.simulated_clock.is_none() && trial.outcome != Outcome::Failed {
                trial.times_us =
                    lane.times().iter().map(|time| (time * 1e3).round() / 1e3).collect();
            }
        }
        self.log
    }
}
