//! Happens-before, as vector clocks.
//!
//! Each warp has one time, which advances whenever some of its lanes synchronise, and every access
//! is stamped with it. Block barriers take whole warps, so what one warp knows of another is one
//! number. Only a `bar.warp.sync` with a partial mask needs a table of lanes. A release or an
//! acquire by one lane counts for its whole warp, which can miss a race but never invents one.

use super::each;
use crate::program::WARP_SIZE;

/// For each warp of a block, the latest of its times that is known to be in the past.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Clock([u32; 32]);

impl Clock {
    pub fn join(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(mine, theirs)| *mine = theirs.max(*mine));
    }
}

#[derive(Default)]
pub(super) struct Order {
    warp: usize,
    pub now: u32,
    /// What every lane knows.
    known: Clock,
    /// `lanes[a][b]` is the latest time of lane `b` that lane `a` knows beyond that.
    lanes: Option<Box<[[u32; WARP_SIZE]; WARP_SIZE]>>,
    /// What a strong write publishes: the past as of the latest fence or release.
    pub released: Option<Clock>,
    /// What strong reads have seen published, which the next fence acquires.
    observed: Clock,
}

impl Order {
    pub fn new(warp: usize) -> Self {
        Self { warp, now: 1, ..Self::default() }
    }

    /// Whether everything that `warp` did at `time` is in the past of every lane here.
    pub fn knows_warp(&self, warp: usize, time: u32) -> bool {
        time <= self.known.0[warp % 32]
    }

    /// Whether what the `earlier` lanes of this warp did at `time` precedes all `later` lanes.
    pub fn knows_lanes(&self, later: u32, earlier: u32, time: u32) -> bool {
        let knows =
            |a: usize, b: usize| self.lanes.as_ref().is_some_and(|lanes| lanes[a][b] >= time);
        each(later).all(|a| each(earlier & !(1 << a)).all(|b| knows(a, b)))
    }

    /// Ends the current time, and returns all that the warp has done and known up to here.
    pub fn publish(&mut self) -> Clock {
        let mut past = self.known;
        past.0[self.warp] = self.now;
        self.now += 1;
        past
    }

    pub fn acquire(&mut self, past: &Clock) {
        self.known.join(past);
    }

    pub fn observe(&mut self, past: &Clock) {
        self.observed.join(past);
    }

    pub fn release(&mut self) {
        self.released = Some(self.publish());
    }

    pub fn fence(&mut self, acquires: bool, releases: bool) {
        if acquires {
            self.known.join(&self.observed);
        }
        if releases {
            self.release();
        }
    }

    /// A `bar.warp.sync` among `members`, of the warp's `live` lanes.
    pub fn synchronize(&mut self, members: u32, live: u32) {
        if members == live {
            self.known = self.publish();
            return;
        }
        let lanes = self.lanes.get_or_insert_default();
        let mut pooled = [0; WARP_SIZE];
        for lane in each(members) {
            pooled.iter_mut().zip(lanes[lane]).for_each(|(time, known)| *time = known.max(*time));
            pooled[lane] = self.now;
        }
        each(members).for_each(|lane| lanes[lane] = pooled);
        self.now += 1;
    }
}
