//! Timing a product's candidate schedules by its live calls.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use tilebake_dispatch::internal::{Lane, Race};

use super::{Problem, Schedule};

/// The seconds that a call with this schedule is said to take.
pub(crate) type SimulatedClock = fn(Schedule) -> f64;

/// The candidates for one workload, and how they stand.
#[derive(Debug)]
pub(crate) struct ScheduleTuning {
    schedules: Vec<Schedule>,
    race: Mutex<Race<Vec<Lane>>>,
    winner: OnceLock<Schedule>,
    clock: Option<SimulatedClock>,
}

impl ScheduleTuning {
    pub(crate) fn new(schedules: Vec<Schedule>, clock: Option<SimulatedClock>) -> Self {
        let race = Mutex::new(Race::new(vec![Lane::default(); schedules.len()]));
        Self { schedules, race, winner: OnceLock::new(), clock }
    }

    pub(crate) fn winner(&self) -> Option<Schedule> {
        self.winner.get().copied()
    }

    /// Whether a call has been timed, and none has won yet.
    pub(crate) fn is_under_way(&self) -> bool {
        self.winner().is_none() && !self.race().lanes()[0].times().is_empty()
    }

    fn race(&self) -> MutexGuard<'_, Race<Vec<Lane>>> {
        self.race.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// While other threads hold all the turns of a round, a call takes the first schedule, untimed.
    pub(crate) fn turn(&self) -> Turn<'_> {
        let winner = self.winner();
        let entrant = if winner.is_none() { self.race().next_turn() } else { None };
        let schedule = winner.unwrap_or(self.schedules[entrant.unwrap_or(0)]);
        Turn { tuning: self, entrant, schedule }
    }
}

/// If it is dropped before it is timed, the entrant has that turn again.
pub(crate) struct Turn<'a> {
    tuning: &'a ScheduleTuning,
    entrant: Option<usize>,
    pub(crate) schedule: Schedule,
}

impl Turn<'_> {
    pub(crate) fn time(mut self, problem: &Problem, run: impl FnOnce()) {
        let Some(entrant) = self.entrant else { return run() };
        let tuning = self.tuning;
        let start = Instant::now();
        run();
        let measured = start.elapsed().as_secs_f64();
        let seconds = tuning.clock.map_or(measured, |clock| clock(self.schedule));
        let mut race = tuning.race();
        // The calls of a bucket differ in size.
        race.record(entrant, seconds / (problem.m as f64 * problem.count as f64));
        self.entrant = None;
        if race.is_over() {
            tuning.winner.get_or_init(|| tuning.schedules[race.winner().unwrap_or(0)]);
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(entrant) = self.entrant {
            self.tuning.race().cancel(entrant);
        }
    }
}
