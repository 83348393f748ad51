//! Happens-before, as vector clocks.
//!
//! A clock has a time for each agent of a cluster: a warp, an mbarrier, or a warpgroup's `wgmma`s.
//! A warp's time advances whenever some of its lanes synchronise, and every access is stamped with
//! it. Barriers take whole warps, so what one warp knows of another is one number. Only a
//! `bar.warp.sync` with a partial mask needs a table of lanes. A release or an acquire by one lane
//! counts for its whole warp, which can miss a race but never invents one.

use std::sync::Arc;

use super::each;
use crate::program::{Scope, WARP_SIZE};

/// The time of asynchronous work that nobody has waited for. No thread ever knows it.
pub(super) const IN_FLIGHT: u32 = u32::MAX;

/// A moment in the life of an agent. A warp's agent is its [`Warp::id`](super::warp::Warp::id).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    pub agent: usize,
    pub time: u32,
}

/// What lies between a moment and the present.
#[derive(Clone, Copy)]
pub(super) enum Level {
    /// Any synchronisation.
    Done,
    /// A `fence.proxy.async`, which shows earlier writes to `wgmma` and bulk copies.
    Proxy,
    /// A release of cluster scope, which shows earlier writes to other blocks.
    Cluster,
}

/// What is known to be in the past.
#[derive(Clone, Default)]
pub(super) struct Clock {
    /// The latest time of each agent, at each [`Level`].
    times: Vec<[u32; 3]>,
    /// How many times the cluster's barrier has completed.
    pub cluster_barriers: u32,
    /// Whether a `griddepcontrol.wait` has returned.
    pub has_grid_wait: bool,
    /// For global addresses in ascending order, how many of the releases made there.
    flags: Vec<(u64, u32)>,
}

impl Clock {
    pub fn knows(&self, stamp: Stamp) -> bool {
        self.knows_at(Level::Done, stamp)
    }

    #[inline]
    pub fn knows_at(&self, level: Level, Stamp { agent, time }: Stamp) -> bool {
        time <= self.times.get(agent).map_or(0, |times| times[level as usize])
    }

    pub fn learn(&mut self, stamp: Stamp) {
        self.learn_at(Level::Done, stamp);
    }

    fn learn_at(&mut self, level: Level, Stamp { agent, time }: Stamp) {
        self.cover(agent + 1);
        let known = &mut self.times[agent][level as usize];
        *known = time.max(*known);
    }

    fn cover(&mut self, agents: usize) {
        if self.times.len() < agents {
            self.times.resize(agents, [0; _]);
        }
    }

    pub fn flags(&self) -> &[(u64, u32)] {
        &self.flags
    }

    pub fn learn_flag(&mut self, address: u64, releases: u32) {
        match self.flags.binary_search_by_key(&address, |flag| flag.0) {
            Ok(index) => self.flags[index].1 = releases.max(self.flags[index].1),
            Err(index) => self.flags.insert(index, (address, releases)),
        }
    }

    pub fn join(&mut self, other: &Self) {
        self.cover(other.times.len());
        let pairs = self.times.as_flattened_mut().iter_mut().zip(other.times.as_flattened());
        pairs.for_each(|(mine, &theirs)| *mine = theirs.max(*mine));
        self.cluster_barriers = self.cluster_barriers.max(other.cluster_barriers);
        self.has_grid_wait |= other.has_grid_wait;
        other.flags.iter().for_each(|&(address, releases)| self.learn_flag(address, releases));
    }

    /// Forgets the times that `other` does not know.
    fn meet(&mut self, other: &Self) {
        self.times.truncate(other.times.len());
        let pairs = self.times.as_flattened_mut().iter_mut().zip(other.times.as_flattened());
        pairs.for_each(|(mine, &theirs)| *mine = theirs.min(*mine));
    }
}

#[derive(Default)]
pub(super) struct Order {
    warp: usize,
    pub now: u32,
    /// What every lane knows.
    pub known: Clock,
    /// `lanes[a][b]` is the latest time of lane `b` that lane `a` knows beyond that.
    lanes: Option<Box<[[u32; WARP_SIZE]; WARP_SIZE]>>,
    /// The lanes that have run a `griddepcontrol.wait` themselves.
    pub grid_waits: u32,
    /// What a strong write publishes: the past as of the latest fence or release.
    pub released: Option<Arc<Clock>>,
    /// The same for other clusters, for which only a fence or release of device scope counts.
    pub released_to_device: Option<Arc<Clock>>,
    /// What strong reads have seen published, which the next fence acquires.
    pub observed: Clock,
    /// What they have seen other clusters publish, which takes a fence of device scope.
    pub observed_in_device: Clock,
}

impl Order {
    pub fn new(warp: usize) -> Self {
        Self { warp, now: 1, ..Self::default() }
    }

    /// What all of some warps know, for an access that they make together.
    pub fn common_to<'a>(orders: impl Iterator<Item = &'a Self>) -> Self {
        let known = orders.map(Self::past).reduce(|mut common, past| {
            common.meet(&past);
            common
        });
        Self { known: known.unwrap_or_default(), ..Self::default() }
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { agent: self.warp, time: self.now }
    }

    /// Whether what the `earlier` lanes of this warp did at `time` precedes all `later` lanes.
    pub fn knows_lanes(&self, later: u32, earlier: u32, time: u32) -> bool {
        let knows =
            |a: usize, b: usize| self.lanes.as_ref().is_some_and(|lanes| lanes[a][b] >= time);
        each(later).all(|a| each(earlier & !(1 << a)).all(|b| knows(a, b)))
    }

    /// All that the warp has done and known up to here.
    pub fn past(&self) -> Clock {
        let mut past = self.known.clone();
        past.learn(self.stamp());
        past.has_grid_wait |= self.grid_waits != 0;
        past
    }

    /// Ends the current time, and returns the past.
    pub fn publish(&mut self) -> Clock {
        let past = self.past();
        self.now += 1;
        past
    }

    pub fn acquire(&mut self, past: &Clock) {
        self.known.join(past);
    }

    /// Ends the current time, and raises the whole past to `level`.
    pub fn raise(&mut self, level: Level) {
        for times in &mut self.known.times {
            times[level as usize] = times[level as usize].max(times[Level::Done as usize]);
        }
        self.known.learn_at(level, self.stamp());
        self.now += 1;
    }

    /// What an arrival at a barrier publishes. A relaxed one passes on only an earlier release.
    pub fn arrive(&mut self, releases: bool, scope: Scope) -> Option<Arc<Clock>> {
        if !releases {
            return self.released.clone();
        }
        if scope >= Scope::Cluster {
            self.raise(Level::Cluster);
        }
        Some(Arc::new(self.publish()))
    }

    pub fn release(&mut self, scope: Scope) {
        self.released = self.arrive(true, scope);
        if scope == Scope::Device {
            self.released_to_device = self.released.clone();
        }
    }

    pub fn fence(&mut self, acquires: bool, releases: bool, scope: Scope) {
        if acquires {
            self.known.join(&self.observed);
            if scope == Scope::Device {
                self.known.join(&self.observed_in_device);
            }
        }
        if releases {
            self.release(scope);
        }
    }

    /// A `bar.warp.sync` among `members`, of the warp's `live` lanes.
    pub fn synchronize(&mut self, members: u32, live: u32) {
        if members & self.grid_waits != 0 {
            self.grid_waits |= members;
        }
        if members == live {
            self.known.learn(self.stamp());
        } else {
            let lanes = self.lanes.get_or_insert_default();
            let mut pooled = [0; WARP_SIZE];
            for lane in each(members) {
                pooled
                    .iter_mut()
                    .zip(lanes[lane])
                    .for_each(|(time, known)| *time = known.max(*time));
                pooled[lane] = self.now;
            }
            each(members).for_each(|lane| lanes[lane] = pooled);
        }
        self.now += 1;
    }
}
