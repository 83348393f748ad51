//! Tuning by live calls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use tilebake_dispatch::internal::{Lane, Race, batch_bucket};
use tilebake_dispatch::{DType, Epilogue, Gemm, Layout};

use crate::gemm::candidates;
use crate::gemm::problem::Problem;
use crate::{Cpu, Error, Plan, Schedule};

/// Products beyond so many kinds keep the heuristic's schedule, which bounds the tuner's memory.
const MOST_CONTESTS: usize = 4096;

/// The seconds that a call with this schedule is said to take.
type SimulatedClock = fn(Schedule) -> f64;

/// What the products of one contest have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Key {
    kind: (DType, DType, Layout, Epilogue),
    /// The greatest m of the bucket, n, k, and the greatest batch of the bucket.
    size: [usize; 4],
    batch_invariant: bool,
    is_packed: bool,
}

/// Makes plans whose calls take turns through the candidate schedules until one has won.
///
/// There is a contest for each kind of product, n and k, with m and the batch each up to a power of
/// two. Every call runs exactly once, so results are right throughout.
#[derive(Debug)]
pub struct OnlineTuner {
    cpu: Cpu,
    clock: Option<SimulatedClock>,
    contests: Mutex<HashMap<Key, Arc<Contest>>>,
}

impl OnlineTuner {
    /// One that has timed nothing yet.
    pub fn new(cpu: Cpu) -> Self {
        Self { cpu, clock: None, contests: Mutex::default() }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn __with_simulated_clock(self, clock: SimulatedClock) -> Self {
        Self { clock: Some(clock), ..self }
    }

    /// The set on this machine. Its own plans are not tuned.
    pub fn cpu(&self) -> &Cpu {
        &self.cpu
    }

    /// As [`Cpu::plan`], but the plan's calls take part in a contest, and then go to its winner.
    ///
    /// # Errors
    ///
    /// As for [`Cpu::plan`].
    pub fn plan(&self, gemm: Gemm) -> Result<Plan, Error> {
        let (mut plan, mut contests) = (self.cpu.plan(gemm)?, lock(&self.contests));
        for way in &mut plan.ways {
            let Problem { m, n, k, count, dtype, layout, batch_invariant, is_packed, .. } =
                way.problem;
            let most =
                |size: usize| batch_bucket(size.clamp(1, Gemm::MAX_EXTENT) as u32)[1] as usize;
            let (kind, size) =
                ((dtype, gemm.output(), layout, gemm.epilogue()), [most(m), n, k, most(count)]);
            let key = Key { kind, size, batch_invariant, is_packed };
            if contests.len() < MOST_CONTESTS || contests.contains_key(&key) {
                // Blocks that suit the bucket's largest m only shrink for the others.
                let problem = Problem { m: most(m), ..way.problem };
                let new =
                    || Arc::new(Contest::new(candidates::all(&problem, &self.cpu), self.clock));
                way.contest = Some(Arc::clone(contests.entry(key).or_insert_with(new)));
            }
        }
        Ok(plan)
    }

    /// How many contests have begun and are not over yet.
    pub fn unsettled(&self) -> usize {
        let has_begun = |contest: &Contest| !lock(&contest.race).lanes()[0].times().is_empty();
        let contests = lock(&self.contests);
        contests.values().filter(|contest| contest.winner().is_none() && has_begun(contest)).count()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
pub(crate) struct Contest {
    schedules: Vec<Schedule>,
    race: Mutex<Race<Vec<Lane>>>,
    winner: OnceLock<Schedule>,
    clock: Option<SimulatedClock>,
}

impl Contest {
    fn new(schedules: Vec<Schedule>, clock: Option<SimulatedClock>) -> Self {
        let race = Mutex::new(Race::new(vec![Lane::default(); schedules.len()]));
        Self { schedules, race, winner: OnceLock::new(), clock }
    }

    pub(crate) fn winner(&self) -> Option<Schedule> {
        self.winner.get().copied()
    }

    /// While other threads hold all the turns of a round, a call takes the first schedule, untimed.
    pub(crate) fn turn(&self) -> Turn<'_> {
        let winner = self.winner();
        let entrant = if winner.is_none() { lock(&self.race).next_turn() } else { None };
        let schedule = winner.unwrap_or(self.schedules[entrant.unwrap_or(0)]);
        Turn { contest: self, entrant, schedule }
    }
}

/// If it is dropped before it is timed, the entrant has that turn again.
pub(crate) struct Turn<'a> {
    contest: &'a Contest,
    entrant: Option<usize>,
    pub(crate) schedule: Schedule,
}

impl Turn<'_> {
    pub(crate) fn time(mut self, problem: &Problem, run: impl FnOnce()) {
        let Some(entrant) = self.entrant else { return run() };
        let (contest, start) = (self.contest, Instant::now());
        run();
        let measured = start.elapsed().as_secs_f64();
        let seconds = contest.clock.map_or(measured, |clock| clock(self.schedule));
        let mut race = lock(&contest.race);
        // The calls of a bucket differ in size.
        race.record(entrant, seconds / (problem.m as f64 * problem.count as f64));
        self.entrant = None;
        if race.is_over() {
            contest.winner.get_or_init(|| contest.schedules[race.winner().unwrap_or(0)]);
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(entrant) = self.entrant {
            lock(&self.contest.race).cancel(entrant);
        }
    }
}
