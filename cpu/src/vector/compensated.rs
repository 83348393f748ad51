//! A sum that keeps what rounding takes from it.

#[derive(Clone, Copy, Default)]
pub(crate) struct Compensated {
    pub(crate) sum: f64,
    pub(crate) lost: f64,
}

impl Compensated {
    /// Knuth's TwoSum, which needs no comparison.
    #[inline(always)]
    pub(crate) fn plus(self, term: f64) -> Self {
        let sum = self.sum + term;
        let taken = sum - self.sum;
        Self { sum, lost: self.lost + ((self.sum - (sum - taken)) + (term - taken)) }
    }

    /// An infinite sum stays one, though what it has lost is NaN.
    #[inline(always)]
    pub(crate) fn value(self) -> f64 {
        if self.lost.is_nan() { self.sum } else { self.sum + self.lost }
    }
}
