//! Fitting the cost model's constants to the sweeps, on half of their shapes.

use std::fmt::{self, Display, Formatter};

use anyhow::{Result, ensure};
use tilebake_dispatch::internal::Constants;

use super::regret::Regret;
use crate::measurements::{geomean, mean};

/// The factors by which a constant is moved, coarse to fine.
const STEPS: [f64; 5] = [2.0, 1.4, 1.15, 1.05, 1.02];
/// A figure of the hardware that is off by more than this shows a missing term, and not a bad constant.
const FURTHEST: f64 = 8.0;
/// Holds a constant near its value unless the timings speak against that.
const INERTIA: f64 = 1e-4;
const NEGLIGIBLE: f64 = 1e-6;

/// Constants that suit the timings better, with the evidence.
pub struct Fit<'a> {
    regret: &'a Regret,
    constants: Constants,
}

impl Regret {
    /// Starts from the present constants, and never looks at the held-out shapes.
    pub fn fit(&self) -> Result<Fit<'_>> {
        ensure!(
            self.sweeps(false).next().is_some(),
            "measurements/ has no sweep to fit to; run `tilebake tune` or scripts/gpu-check on a GPU, with more shapes"
        );
        // Regret alone moves in jumps, and says nothing where the pick is right. So the times come
        // first, and then the picks too.
        let timed = descend(Constants::CURRENT, |constants| self.loss(constants, 0.0));
        Ok(Fit { regret: self, constants: descend(timed, |constants| self.loss(constants, 1.0)) })
    }

    fn loss(&self, constants: Constants, weight_of_regret: f64) -> f64 {
        let scores = self.sweeps(false).map(|sweep| sweep.score(&constants));
        let misses = scores
            .map(|score| score.error - weight_of_regret * (score.declared * score.overall).ln());
        let moves = changes(constants).map(|(_, old, new)| (new / old).ln().abs());
        mean(misses) + INERTIA * moves.sum::<f64>()
    }
}

/// Takes the best move of one constant while any helps. Some constants stand in for one another, so
/// when none does, it tries two at once.
fn descend(start: Constants, loss: impl Fn(Constants) -> f64) -> Constants {
    let (mut least, mut best) = (loss(start), start);
    for step in STEPS {
        let better = |than: f64, moves: &mut dyn Iterator<Item = Constants>| {
            let judged = moves.map(|constants| (loss(constants), constants));
            judged.filter(|(loss, _)| *loss < than - NEGLIGIBLE).min_by(|a, b| a.0.total_cmp(&b.0))
        };
        while let Some(found) = better(least, &mut neighbours(best, step)).or_else(|| {
            better(least, &mut neighbours(best, step).flat_map(|one| neighbours(one, step)))
        }) {
            (least, best) = found;
        }
    }
    best
}

/// Each constant's name, with its present value and that in `constants`.
fn changes(constants: Constants) -> impl Iterator<Item = (&'static str, f64, f64)> {
    let pairs = Constants::CURRENT.named().into_iter().zip(constants.named());
    pairs.map(|((name, old), (_, new))| (name, old, new))
}

/// With one constant moved up or down.
fn neighbours(constants: Constants, step: f64) -> impl Iterator<Item = Constants> {
    changes(constants).flat_map(move |(name, old, new)| {
        let is_share = name.ends_with("_share") || name.ends_with("_efficiency");
        let most = if is_share { 1.0 } else { old * FURTHEST };
        [new * step, new / step]
            .map(|value| constants.with(name, value.clamp(old / FURTHEST, most)))
    })
}

impl Display for Fit<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Shapes | Constants | Selection of the declared kernels | Selection of all candidates | Times are off by |"
        )?;
        writeln!(f, "|---|---|---|---|---|")?;
        for (side, held_out) in [("held out", true), ("for fitting", false)] {
            for (which, constants) in [("present", Constants::CURRENT), ("fitted", self.constants)]
            {
                let scores: Vec<_> =
                    self.regret.sweeps(held_out).map(|sweep| sweep.score(&constants)).collect();
                if !scores.is_empty() {
                    let declared = 100.0 * geomean(scores.iter().map(|score| score.declared));
                    let overall = 100.0 * geomean(scores.iter().map(|score| score.overall));
                    let error =
                        100.0 * mean(scores.iter().map(|score| score.error)).sqrt().exp_m1();
                    writeln!(
                        f,
                        "| {side} | {which} | {declared:.1}% | {overall:.1}% | {error:.0}% |"
                    )?;
                }
            }
        }
        writeln!(
            f,
            "\nIf the held-out shapes gain, put these in dispatch/src/estimate/constants.rs:\n"
        )?;
        let mut moved = changes(self.constants).filter(|(_, old, new)| old != new);
        moved.try_for_each(|(name, old, new)| writeln!(f, "    {name} = {new:.3}, // was {old}"))
    }
}
