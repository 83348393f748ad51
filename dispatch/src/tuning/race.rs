//! The tuner's state machine: whose turn it is, who is out, and who has won.
//!
//! It knows nothing of kernels or clocks, and allocates nothing. The caller asks for a turn, runs
//! that entrant, and reports its time, at once or after other turns have been handed out.

/// The timings of each entrant that stays in.
const ROUNDS: usize = 7;
/// One timing can be an accident.
const ROUNDS_BEFORE_DROPPING: usize = 2;
/// An entrant is out once even its best time is this many times the leader's median.
const BEHIND: f64 = 1.25;
/// The first entrant is the one that would run anyway. Another must beat it by more than noise does.
const MARGIN: f64 = 1.01;

/// Where an entrant stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    /// It may yet win, or has.
    #[default]
    In,
    /// It was too far behind to be worth more timings.
    Dropped,
    /// It was wrong, or could not run.
    Failed,
}

/// One entrant's record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lane {
    /// The first `timed`, in ascending order.
    times: [f64; ROUNDS],
    timed: usize,
    is_running: bool,
    standing: Standing,
}

impl Lane {
    /// Where it stands.
    pub fn standing(&self) -> Standing {
        self.standing
    }

    /// Its timings, in ascending order.
    pub fn times(&self) -> &[f64] {
        &self.times[..self.timed]
    }

    /// Clocks drift as a GPU warms, so this says more than the least time. Of two middle ones it is
    /// the greater.
    pub fn median(&self) -> Option<f64> {
        self.times().get(self.timed / 2).copied()
    }
}

/// A contest between as many entrants as there are lanes.
#[derive(Clone, Debug)]
pub struct Race<Lanes>(Lanes);

impl<Lanes: AsRef<[Lane]> + AsMut<[Lane]>> Race<Lanes> {
    /// On lanes that have their default value.
    pub fn new(lanes: Lanes) -> Self {
        Self(lanes)
    }

    /// Every entrant's record.
    pub fn lanes(&self) -> &[Lane] {
        self.0.as_ref()
    }

    /// Who is to be timed next. Nothing, if the race is over or the round waits for timings.
    ///
    /// Every other round runs backwards, so that a drifting clock favours nobody.
    pub fn next_turn(&mut self) -> Option<usize> {
        let round = self.round().filter(|_| !self.is_over())?;
        let mut due = self.still_in().filter(|(_, lane)| lane.timed == round && !lane.is_running);
        let (entrant, _) = if round % 2 == 0 { due.next() } else { due.next_back() }?;
        drop(due);
        self.0.as_mut()[entrant].is_running = true;
        Some(entrant)
    }

    /// Ends an entrant's turn with its time, in any unit. What is no time at all is a failure.
    pub fn record(&mut self, entrant: usize, time: f64) {
        if !(time.is_finite() && time >= 0.0) {
            return self.fail(entrant);
        }
        let lane = &mut self.0.as_mut()[entrant];
        if core::mem::take(&mut lane.is_running) {
            // The standard sort would add to the build of every program.
            let place = lane.times().partition_point(|&other| other <= time);
            lane.times.copy_within(place..lane.timed, place + 1);
            lane.times[place] = time;
            lane.timed += 1;
            self.drop_laggards();
        }
    }

    /// Ends an entrant's turn with no timing. It will have that turn again.
    pub fn cancel(&mut self, entrant: usize) {
        self.0.as_mut()[entrant].is_running = false;
    }

    /// Puts an entrant out for good. Those that were dropped come back, since it may be the one that
    /// they were behind.
    pub fn fail(&mut self, entrant: usize) {
        self.cancel(entrant);
        for lane in self.0.as_mut().iter_mut().filter(|lane| lane.standing == Standing::Dropped) {
            lane.standing = Standing::In;
        }
        self.0.as_mut()[entrant].standing = Standing::Failed;
        self.drop_laggards();
    }

    /// Whether more timings would change nothing. If all have failed, it is over with no winner.
    pub fn is_over(&self) -> bool {
        let needed = if self.still_in().count() > 1 { ROUNDS } else { ROUNDS_BEFORE_DROPPING + 1 };
        self.round().is_none_or(|round| round >= needed)
    }

    /// The entrant with the least median, once the race is over.
    pub fn winner(&self) -> Option<usize> {
        let score = |(entrant, lane): (usize, &Lane)| {
            Some((entrant, lane.median()? * if entrant == 0 { 1.0 } else { MARGIN }))
        };
        let best = self.still_in().filter_map(score).min_by(|a, b| a.1.total_cmp(&b.1));
        best.filter(|_| self.is_over()).map(|(entrant, _)| entrant)
    }

    fn still_in(&self) -> impl DoubleEndedIterator<Item = (usize, &Lane)> {
        self.lanes().iter().enumerate().filter(|(_, lane)| lane.standing == Standing::In)
    }

    /// The rounds that all who are still in have finished.
    fn round(&self) -> Option<usize> {
        self.still_in().map(|(_, lane)| lane.timed).min()
    }

    fn drop_laggards(&mut self) {
        if self.round().is_none_or(|round| round < ROUNDS_BEFORE_DROPPING) {
            return;
        }
        let medians = self.still_in().filter_map(|(_, lane)| lane.median());
        let limit = BEHIND * medians.fold(f64::INFINITY, f64::min);
        for lane in self.0.as_mut() {
            if lane.standing == Standing::In && !lane.is_running && lane.times[0] > limit {
                lane.standing = Standing::Dropped;
            }
        }
    }
}
