//! One routing to check, and the values that it is given.

use std::ops::Range;

use tilebake::{DType, Routing};

use super::group_of;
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

    #[must_use]
    pub fn with(self, logits: Logits) -> Self {
        Self { logits, ..self }
    }

    #[must_use]
    pub fn local(self, experts: Range<usize>) -> Self {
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

/// No product writes the row of a slot whose expert is not here, so that is NaN.
pub fn results(routing: Routing, ids: &[u32]) -> Vec<u8> {
    let (dtype, width) = (routing.dtype(), routing.width());
    let row = |(&id, slot): (&u32, u64)| match group_of(routing, id) {
        Some(_) => random(dtype, width, slot + 1),
        None => vec![number::poison(dtype); width * dtype.bytes()],
    };
    ids.iter().zip(0..).flat_map(row).collect()
}

pub fn random(dtype: DType, len: usize, seed: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed).fork();
    number::to_bytes(dtype, (0..len).map(|_| 2.0 * rng.f64() - 1.0))
}
