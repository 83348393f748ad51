//! The cases of each step of a routing, and the values that they give it.

use std::ops::Range;

use tilebake::__private::RoutingStep;
use tilebake::{Routing, RoutingKernel};

use crate::reference::number;

/// What a router gives its tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logits {
    /// Some experts are several times as popular as the mean.
    Skewed,
    /// So far apart that most weights underflow.
    Steep,
    /// A few values, with both zeros and -inf among them.
    Tied,
    /// Each token has one that is NaN or infinite.
    Broken,
    /// Every token chooses the same experts.
    Alike,
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub name: &'static str,
    pub routing: Routing,
    pub logits: Logits,
    /// Whether the last slot's id is that of no expert.
    pub has_bad_id: bool,
    /// Whether the sums are added to what their buffer holds.
    pub adds: bool,
    /// How many elements past an aligned address each buffer starts.
    pub offset: usize,
}

impl Case {
    pub fn new(name: &'static str, routing: Routing) -> Self {
        Self { name, routing, logits: Logits::Skewed, has_bad_id: false, adds: false, offset: 0 }
    }

    fn with(self, logits: Logits) -> Self {
        Self { logits, ..self }
    }

    fn local(self, experts: Range<usize>) -> Self {
        Self { routing: self.routing.with_local_experts(experts.start, experts.len()), ..self }
    }

    /// A row for each token, as their type holds them.
    pub fn logits(&self) -> Vec<f64> {
        let (experts, mut rng) = (self.routing.experts(), fastrand::Rng::with_seed(1));
        let tied = [f64::NEG_INFINITY, -3.0, -0.0, 0.0, 0.5];
        let broken = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
        let popularity = Vec::from_iter((0..experts).map(|_| 2.0 * rng.f64()));
        let logit = |place: usize| {
            let (token, expert) = (place / experts, place % experts);
            // With Gumbel noise, an expert is chosen in proportion to the exponential of its popularity.
            let skewed = popularity[expert] - (-(1.0 - rng.f64()).ln()).ln();
            let logit = match self.logits {
                Logits::Steep => 40.0 * skewed,
                Logits::Tied => tied[rng.usize(..=token % tied.len())],
                Logits::Broken if expert == 37 * token % experts => broken[token % broken.len()],
                Logits::Skewed | Logits::Broken => skewed,
                Logits::Alike => expert as f64 / 4.0,
            };
            number::round(self.routing.logits_dtype(), logit)
        };
        (0..self.routing.tokens() * experts).map(logit).collect()
    }
}

/// Every case for this kernel's step.
pub fn battery(kernel: &RoutingKernel) -> Vec<Case> {
    let routing = kernel.routing();
    let (experts, top_k) = (routing.experts(), routing.top_k());
    let case = |name, tokens, width| Case::new(name, routing.with_shape(tokens, width));
    // A sort has a block for each expert that is here, so most cases keep few.
    let (middle, last) = (experts / 2..(experts / 2 + 3).min(experts), experts - 1..experts);
    match kernel.step() {
        RoutingStep::Choose => [
            case("one token", 1, 0),
            case("no tokens", 0, 0),
            Case { offset: 1, ..case("a ragged block of tokens, unaligned", 11, 0) },
            case("weights that underflow", 5, 0).with(Logits::Steep),
            case("ties, and too few finite logits", 10, 0).with(Logits::Tied),
            case("NaN and infinities", 6, 0).with(Logits::Broken),
        ]
        .map(|case| case.local(last.clone()))
        .into(),
        RoutingStep::Sort => {
            // A warp takes 128 slots in a turn, and a block has 16 warps.
            let [few, many] = [experts / 8 + 130, 2200].map(|slots| slots.div_ceil(top_k));
            vec![
                case("every expert, and empty groups", few, 0),
                case("every token on the same experts", few, 0).with(Logits::Alike).local(last),
                case("ids of other GPUs, in several turns", many, 0).local(middle.clone()),
                Case { has_bad_id: true, ..case("a bad id", few, 0).local(middle) },
            ]
        }
        RoutingStep::Combine => vec![
            case("one token", 1, 1024),
            case("no tokens", 0, 8),
            case("no columns", 2, 0),
            case("a ragged row of whole runs", 3, 1032),
            case("an odd width", 3, 1031),
            Case { offset: 1, ..case("unaligned", 3, 16) },
            Case { adds: true, ..case("added to the residual", 3, 24) },
            Case { adds: true, offset: 1, ..case("added, unaligned", 2, 9) },
            case("ids of other GPUs, over NaN", 9, 8).local(experts / 2..experts),
            Case { has_bad_id: true, ..case("a bad id", 2, 8) },
        ],
    }
}
