//! One problem: our kernels against the peer's, on the same fixture.

use anyhow::{Context, Result};
use tilebake_host::timing::Timing;

use super::Bench;
use crate::harness::timing::{Enqueue, Replay, Rotation};
use crate::harness::{Fixture, PeerVariant, Side};

/// The peer's variants that go on from a short heat to the final, besides its first choice.
const FINALISTS: usize = 3;
const HEAT_ROUNDS: usize = 2;

/// Our entrants go by the numbers that [`Self::enter`] gives.
pub struct Contest<'a, F> {
    bench: &'a Bench,
    rotation: Rotation,
    // Dropped in this order, since the graphs use the fixture's memory.
    ours: Vec<Replay<'a>>,
    /// The fastest in the heat first.
    peers: Vec<PeerEntrant<'a>>,
    fixture: F,
}

struct PeerEntrant<'a> {
    name: String,
    description: String,
    is_first_choice: bool,
    replay: Replay<'a>,
}

#[derive(Default)]
pub struct PeerTimes {
    /// With the description of that variant.
    pub best: Option<(Timing, String)>,
    pub first_choice: Option<Timing>,
}

impl<'a, F: Fixture> Contest<'a, F> {
    pub fn new(bench: &'a Bench, fixture: F, rotation: Rotation) -> Self {
        Self { bench, rotation, ours: Vec::new(), peers: Vec::new(), fixture }
    }

    /// Adds one of our variants, which is not yet checked.
    pub fn enter(&mut self, variant: &F::Variant) -> Result<usize> {
        // SAFETY: its graph never leaves this value, which drops it before the fixture.
        let enqueue = unsafe { self.fixture.ours(&self.bench.gpu, variant) }?;
        self.ours.push(self.capture(enqueue)?);
        Ok(self.ours.len() - 1)
    }

    /// Checks the very graph that is timed.
    pub fn check(&mut self, entrant: usize) -> Result<()> {
        self.fixture.check(Side::Ours, || self.ours[entrant].launch())
    }

    pub fn enter_checked(&mut self, variant: &F::Variant) -> Result<usize> {
        let entrant = self.enter(variant)?;
        self.check(entrant).map(|()| entrant)
    }

    /// Adds the peer's fastest few variants and its first choice, if they give the right result. The
    /// notes say why any is left out.
    pub fn enter_peers(&mut self) -> Result<Vec<String>> {
        // SAFETY: their graphs never leave this value, which drops them before the fixture.
        let variants = match unsafe { self.fixture.peers(&self.bench.peers) } {
            Ok(variants) => variants,
            Err(reason) => return Ok(vec![format!("{reason:#}")]),
        };
        let mut notes = Vec::new();
        let mut heat = Vec::new();
        for (place, variant) in variants.into_iter().enumerate() {
            let PeerVariant { name, description, enqueue } = variant;
            let is_first_choice = place == 0;
            match enqueue.and_then(|enqueue| self.capture(enqueue)) {
                Ok(replay) => heat.push(PeerEntrant { name, description, is_first_choice, replay }),
                Err(error) => notes.push(self.leave_out(&name, &error)?),
            }
        }

        let timings = self.race(heat.iter().map(|entrant| &entrant.replay), &[], HEAT_ROUNDS)?;
        let mut ranked = Vec::from_iter(timings.into_iter().zip(heat));
        ranked.sort_by(|(a, _), (b, _)| a.microseconds.total_cmp(&b.microseconds));
        for (_, entrant) in ranked {
            if self.peers.len() < FINALISTS || entrant.is_first_choice {
                match self.fixture.check(Side::Peer, || entrant.replay.launch()) {
                    Ok(()) => self.peers.push(entrant),
                    Err(error) => notes.push(self.leave_out(&entrant.name, &error)?),
                }
            }
        }
        Ok(notes)
    }

    /// A first, rough timing of some of our entrants.
    pub fn heat(&self, entrants: &[usize]) -> Result<Vec<Timing>> {
        self.race(entrants.iter().map(|&entrant| &self.ours[entrant]), &[], HEAT_ROUNDS)
    }

    /// Times these entrants, the yardsticks and the peer in the same rounds. The timings of the first
    /// two come in that order.
    pub fn decide(
        &self,
        entrants: &[usize],
        yardsticks: &[&dyn Fn() -> Result<()>],
    ) -> Result<(Vec<Timing>, PeerTimes)> {
        let ours = entrants.iter().map(|&entrant| &self.ours[entrant]);
        let replays = self.peers.iter().map(|entrant| &entrant.replay).chain(ours);
        let mut timings = self.race(replays, yardsticks, self.bench.rounds())?;
        let peers = timings.drain(..self.peers.len()).zip(&self.peers);
        let times =
            PeerTimes::of(peers.map(|(time, own)| (time, &*own.description, own.is_first_choice)));
        Ok((timings, times))
    }

    /// Enqueues all the launches of an entrant's rotation.
    pub fn replay(&self, entrant: usize) -> Result<()> {
        self.ours[entrant].launch()
    }

    /// Launches each of our entrants and the peer's fastest variant once, outside any graph.
    pub fn launch_once(&mut self) -> Result<()> {
        let best = self.peers.first_mut().map(|entrant| &mut entrant.replay);
        self.ours.iter_mut().chain(best).try_for_each(Replay::launch_once)?;
        Ok(self.bench.stream.synchronize()?)
    }

    fn capture(&self, enqueue: Enqueue<'a>) -> Result<Replay<'a>> {
        Replay::warmed_up(&self.bench.stream, self.rotation.launches, enqueue)
    }

    fn race<'r>(
        &self,
        replays: impl Iterator<Item = &'r Replay<'a>>,
        yardsticks: &[&dyn Fn() -> Result<()>],
        rounds: usize,
    ) -> Result<Vec<Timing>>
    where
        'a: 'r,
    {
        let replays = Vec::from_iter(replays.map(|replay| move || replay.launch()));
        let replays = replays.iter().map(|run| run as &dyn Fn() -> _);
        let contenders = Vec::from_iter(replays.chain(yardsticks.iter().map(|&run| run as _)));
        self.bench.race(&contenders, self.rotation, rounds)
    }

    /// The note that says why a variant is left out. If it faulted the device, nothing more can be timed.
    fn leave_out(&self, name: &str, error: &anyhow::Error) -> Result<String> {
        let note = format!("{name} is left out: {error:#}");
        self.bench.stream.synchronize().context(note.clone())?;
        Ok(note)
    }
}

impl PeerTimes {
    /// From each variant's timing and description, and whether it is the peer's first choice.
    pub(super) fn of<'a>(variants: impl Iterator<Item = (Timing, &'a str, bool)>) -> Self {
        let variants = Vec::from_iter(variants);
        let best = variants.iter().min_by(|a, b| a.0.microseconds.total_cmp(&b.0.microseconds));
        Self {
            best: best.map(|&(time, description, _)| (time, description.to_owned())),
            first_choice: variants.iter().find(|(.., is_first)| *is_first).map(|&(time, ..)| time),
        }
    }
}
