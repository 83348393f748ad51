//! Many variants of our kernel on one row, for tuning by hand.

use anyhow::{Context, Result};
use rayon::prelude::*;
use tilebake::{Gemm, Plan};
use tilebake_host::timing::Timing;

use super::rotation;
use super::variants::Labelled;
use crate::harness::bench::{Bench, Contest, PeerTimes};
use crate::ops::gemm::fixture::{GemmFixture, timed_case};
use crate::target::Scale;

/// The variants that go on from the heat, besides the set's own selection.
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
    /// In the contest, for each timing.
    entrants: Vec<usize>,
}

impl Standing {
    pub fn microseconds(&self) -> f64 {
        self.timings.iter().map(|timing| timing.microseconds).fold(f64::NAN, f64::min)
    }
}

/// The first variant is always a finalist.
pub fn compare(bench: &Bench, gemm: Gemm, variants: &[Labelled]) -> Result<Comparison> {
    let plans = plans(bench, gemm, variants)?;
    let mut contest = contest(bench, gemm, &plans[0])?;
    let mut standings = Vec::new();
    for (Labelled { label, variant }, plan) in variants.iter().zip(plans) {
        let launches = [*variant].into_iter().chain(variant.dependent(&bench.gpu));
        let entrants = launches.map(|own| contest.enter(&own)).collect::<Result<Vec<_>>>();
        let entrants = entrants.with_context(|| format!("{label} fails"))?;
        let timings = contest.heat(&entrants).with_context(|| format!("{label} fails"))?;
        let label = label.clone();
        standings.push(Standing { label, plan, timings, is_finalist: false, entrants });
    }

    let by_time = |a: &Standing, b: &Standing| a.microseconds().total_cmp(&b.microseconds());
    standings[1..].sort_by(by_time);
    let finalists = standings.len().min(1 + FINALISTS);
    let mut entrants = Vec::new();
    for Standing { label, entrants: own, .. } in &standings[..finalists] {
        for (&entrant, launch) in own.iter().zip(["", " with dependent launch"]) {
            contest.check(entrant).with_context(|| format!("{label} fails{launch}"))?;
            entrants.push(entrant);
        }
    }
    let notes = contest.enter_peers()?;
    let (mut timings, peer) = contest.decide(&entrants, &[])?;
    for standing in &mut standings[..finalists] {
        standing.timings = timings.drain(..standing.entrants.len()).collect();
        standing.is_finalist = true;
    }
    standings.sort_by(by_time);
    Ok(Comparison { standings, peer, notes })
}

/// Finds the peer's best algorithm, and then launches each variant and that once, between the marks
/// that start and stop a profiler. Gives the notes on the peer.
pub fn launch_once(bench: &Bench, gemm: Gemm, variants: &[Labelled]) -> Result<Vec<String>> {
    let mut contest = contest(bench, gemm, &plans(bench, gemm, variants)?[0])?;
    for Labelled { label, variant } in variants {
        contest.enter(variant).with_context(|| format!("{label} fails"))?;
    }
    let notes = contest.enter_peers()?;
    let _profiler = (bench.scale == Scale::Full).then(cudarc::driver::Profiler::new).transpose()?;
    contest.launch_once()?;
    Ok(notes)
}

fn contest<'a>(bench: &'a Bench, gemm: Gemm, plan: &Plan) -> Result<Contest<'a, GemmFixture>> {
    let rotation = rotation(bench, &gemm, plan.estimate().roofline_microseconds());
    let fixture = GemmFixture::new(&bench.stream, &timed_case(gemm), rotation.copies)?;
    Ok(Contest::new(bench, fixture, rotation))
}

/// The driver compiles each kernel on one core, so they are planned side by side.
fn plans(bench: &Bench, gemm: Gemm, variants: &[Labelled]) -> Result<Vec<Plan>> {
    let gpu = &bench.gpu;
    let plan = |own: &Labelled| own.variant.plan(gpu, gemm).with_context(|| own.label.clone());
    Vec::from_par_iter(variants.par_iter().with_max_len(1).map(plan)).into_iter().collect()
}
