//! What each step of a routing should give.

mod case;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use tilebake::Routing;

pub use self::case::{Case, Logits, random, results};
use super::interval::Interval;
use super::number;

/// One of a token's experts.
pub struct Choice {
    pub id: u32,
    pub weight: Interval,
}

/// Those of every slot. NaN is the greatest logit, and of equal ones the first expert's comes first.
pub fn choose(routing: Routing, logits: &[f64]) -> Vec<Choice> {
    let of_token = |logits: &[f64]| {
        let key = |id: usize| if logits[id].is_nan() { f64::NAN } else { logits[id] + 0.0 };
        let mut ids = Vec::from_iter(0..logits.len());
        ids.sort_by(|&a, &b| key(b).total_cmp(&key(a)));
        let below = |id: usize| logits[ids[0]] - logits[id];
        let counted = if routing.router().normalises { routing.top_k() } else { ids.len() };
        let total: f64 = ids[..counted].iter().map(|&id| (-below(id)).exp()).sum();
        let choice = |&id: &usize| {
            // The difference of two logits is rounded, and then each exponential, addition and quotient.
            let ulps = below(id).min(128.0) + 16.0 + (counted / 32) as f64;
            let weight = (-below(id)).exp() / total;
            let error = weight * ulps * f64::from(f32::EPSILON) + f64::from(f32::MIN_POSITIVE);
            Choice { id: id as u32, weight: Interval::around(weight, error) }
        };
        Vec::from_iter(ids[..routing.top_k()].iter().map(choice))
    };
    logits.chunks(routing.experts()).flat_map(of_token).collect()
}

/// The slots of each group, in their order.
pub fn sort(routing: Routing, ids: &[u32]) -> Vec<Vec<u32>> {
    let mut groups = vec![Vec::new(); routing.groups()];
    for (&id, slot) in ids.iter().zip(0..) {
        group_of(routing, id).into_iter().for_each(|group| groups[group].push(slot));
    }
    groups
}

/// Nothing, for an expert that is not here.
pub fn group_of(routing: Routing, id: u32) -> Option<usize> {
    (id as usize).checked_sub(routing.first_expert()).filter(|&group| group < routing.groups())
}

/// All that a weighted sum reads, for some whole tokens.
pub struct Terms<'a> {
    pub routing: Routing,
    pub ids: &'a [u32],
    pub weights: &'a [f32],
    pub results: &'a [u8],
    /// What the sums start from, unless that is 0.
    pub addends: Option<&'a [u8]>,
}

impl Terms<'_> {
    /// The order of the additions is fixed, so the sums are compared exactly.
    pub fn compare(&self, sums: &[u8]) -> Result<()> {
        let Self { routing, ids, weights, results, addends } = *self;
        let (dtype, top_k) = (routing.dtype(), routing.top_k());
        let row_bytes = routing.width() * dtype.bytes();
        let row = |bytes: &[u8], row: usize| -> Vec<f32> {
            let values = number::from_bytes(dtype, &bytes[row * row_bytes..][..row_bytes]);
            values.map(|value| value as f32).collect()
        };
        let compare = |token: usize| {
            let mut right = addends.map_or(vec![0.0; routing.width()], |all| row(all, token));
            let slots = token * top_k..(token + 1) * top_k;
            for slot in slots.filter(|&slot| group_of(routing, ids[slot]).is_some()) {
                let terms = right.iter_mut().zip(row(results, slot));
                terms.for_each(|(sum, result)| *sum = result.mul_add(weights[slot], *sum));
            }
            for (column, (got, right)) in row(sums, token).into_iter().zip(right).enumerate() {
                let right = Interval::point(number::round(dtype, right.into()));
                let is_right = right.contains(got.into());
                ensure!(is_right, "sum {column} of token {token} is {got}, but should be {right}");
            }
            Ok(())
        };
        (0..ids.len() / top_k).into_par_iter().map(compare).reduce(|| Ok(()), Result::and)
    }
}
