//! The kernels that might run a product, in order of their lower bounds.

use super::filter::may_admit;
use super::index::Matches;
use crate::gemm::{Kernel, Problem, lower_bound_ns};

/// How many kernels are weighed by their lower bounds before any is estimated.
const CAPACITY: usize = 40;

/// Places in a set, with their lower bounds.
pub(super) struct Shortlist {
    places: [u32; CAPACITY],
    bounds: [f64; CAPACITY],
    len: usize,
}

impl Shortlist {
    pub(super) const EMPTY: Self = Self { places: [0; _], bounds: [0.0; _], len: 0 };

    /// Starts again with the next of the matches, and says whether they have filled it.
    #[inline(never)]
    pub(super) const fn refill(
        &mut self,
        kernels: &[&Kernel],
        matches: &mut Matches<'_>,
        problem: &Problem<'_>,
    ) -> bool {
        let mut len = 0;
        while len < CAPACITY
            && let Some(place) = matches.next()
        {
            let kernel = kernels[place];
            if may_admit(kernel, problem) {
                self.places[len] = place as u32;
                self.bounds[len] = lower_bound_ns(&kernel.profile, problem);
                len += 1;
            }
        }
        self.len = len;
        len == CAPACITY
    }

    /// Takes out the one with the lowest bound, unless that is above `ceiling`.
    pub(super) const fn pop_below(&mut self, ceiling: f64) -> Option<usize> {
        let (at, bound) = lowest(self.bounds.split_at(self.len).0);
        if self.len == 0 || bound > ceiling {
            return None;
        }
        let place = self.places[at];
        self.len -= 1;
        (self.places[at], self.bounds[at]) = (self.places[self.len], self.bounds[self.len]);
        Some(place as usize)
    }
}

/// Inlined, it would be unrolled to the whole capacity.
#[inline(never)]
const fn lowest(bounds: &[f64]) -> (usize, f64) {
    let (mut lowest, mut at) = ((0, f64::INFINITY), 0);
    while at < bounds.len() {
        if bounds[at] < lowest.1 {
            lowest = (at, bounds[at]);
        }
        at += 1;
    }
    lowest
}
