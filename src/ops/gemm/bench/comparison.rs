//! Many variants of our kernel on one row, for tuning by hand.

use std::thread;

use anyhow::{Context, Result};
use tilebake::{Gemm, Plan};

use super::roofline::bytes;
use super::variants::Variant;
use crate::harness::bench::contest::{Contest, HEAT_ROUNDS, PeerTimes};
use crate::harness::bench::{Bench, Rotation};
use crate::harness::timing::Timing;
use crate::ops::gemm::Scale;

/// The variants that go on from the heat, besides the set's own pick.
const FINALISTS: usize = 3;

pub struct Comparison {
    /// Fastest first.
    pub standings: Vec<Standing>,
    pub peer: PeerTimes,
    pub notes: Vec<String>,
}

pub struct Standing {
    pub label: String,
    pub plan: Plan,
    /// With plain launches, and then with dependent ones if it has them.
    pub timings: Vec<Timing>,
    /// Only a finalist's result is checked, and only it is timed in the peer's rounds.
    pub is_finalist: bool,
}

impl Standing {
    pub fn microseconds(&self) -> f64 {
        self.timings.iter().map(|timing| timing.microseconds).fold(f64::NAN, f64::min)
    }
}

impl Bench {
    /// The first variant is always a finalist.
    pub fn compare(&self, gemm: Gemm, variants: &[Variant]) -> Result<Comparison> {
        let plans = self.plans(gemm, variants)?;
        let mut contest = Contest::new(self, gemm, self.rotation_for(&plans[0]))?;
        let (mut standings, mut entrants) = (Vec::new(), Vec::new());
        for (variant, plan) in variants.iter().zip(plans) {
            let ours = contest.ours(&plan)?;
            let timings = contest.race(&Vec::from_iter(&ours.graphs), HEAT_ROUNDS);
            let timings = timings.with_context(|| format!("{} fails", variant.label))?;
            standings.push(Standing {
                label: variant.label.clone(),
                plan,
                timings,
                is_finalist: false,
            });
            entrants.push(ours);
        }

        let mut places = Vec::from_iter(1..standings.len());
        places
            .sort_by(|&a, &b| standings[a].microseconds().total_cmp(&standings[b].microseconds()));
        places.truncate(FINALISTS);
        places.push(0);
        for &place in &places {
            contest.check_ours(&entrants[place]).context(standings[place].label.clone())?;
        }
        let peers = contest.finalists(gemm)?;
        let graphs = Vec::from_iter(places.iter().flat_map(|&place| &entrants[place].graphs));
        let (mut timings, peer) = contest.decide(&graphs, &peers)?;
        for place in places {
            standings[place].timings = timings.drain(..entrants[place].graphs.len()).collect();
            standings[place].is_finalist = true;
        }
        standings.sort_by(|a, b| a.microseconds().total_cmp(&b.microseconds()));
        Ok(Comparison { standings, peer, notes: contest.notes })
    }

    /// Finds the peer's best algorithm, and then launches each variant and that once, between the
    /// marks that start and stop a profiler. Gives the notes on the peer.
    pub fn launch_once(&self, gemm: Gemm, variants: &[Variant]) -> Result<Vec<String>> {
        let plans = self.plans(gemm, variants)?;
        let mut contest = Contest::new(self, gemm, self.rotation_for(&plans[0]))?;
        let peers = contest.finalists(gemm)?;
        let _profiler =
            (self.scale == Scale::Full).then(cudarc::driver::Profiler::new).transpose()?;
        contest.launch_once(&Vec::from_iter(&plans), peers.first().map(|best| &best.algorithm))?;
        Ok(contest.notes)
    }

    fn rotation_for(&self, plan: &Plan) -> Rotation {
        let (floor_us, l2) =
            (plan.estimate().roofline_microseconds(), self.gpu.device().hardware());
        match self.scale {
            Scale::Full => Rotation::new(bytes(&plan.gemm()), floor_us, l2.l2_bytes),
            Scale::Rehearsal => Rotation::PAIR,
        }
    }

    /// The driver compiles each kernel on one core, so all are started at once.
    fn plans(&self, gemm: Gemm, variants: &[Variant]) -> Result<Vec<Plan>> {
        let gpu = &self.gpu;
        let plan = |variant: &Variant| {
            let plan = gpu.plan_with(variant.kernel, gemm.with_split(variant.split));
            plan.with_context(|| variant.label.clone())
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter(variants.iter().map(|own| scope.spawn(move || plan(own))));
            threads
                .into_iter()
                .map(|thread| thread.join().expect("planning does not panic"))
                .collect()
        })
    }
}
