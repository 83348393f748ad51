//! What narrowing a matrix loses, and from that, how far a product can be off.

use half::{bf16, f16};
use tilebake_dispatch::internal::Float;
use tilebake_dispatch::internal::steps::steps_per_task;
use tilebake_dispatch::{DType, Spmv};

use super::{Csr, CsrIndex, CsrValue, InvalidCsr};

/// After a row's sum: alpha is rounded, multiplies it, and beta y is added.
const LAST_ROUNDINGS: usize = 3;
/// The most that a term meets in a row's sum, to first order. The balanced kernel has the most: 8 in a
/// lane, 7 in a step and 8 among the pieces of a cut row, besides one for each step of a task.
/// The CPU's has as many in a slice, and one among the pieces.
const SUM_ROUNDINGS: usize = 23;

#[derive(Clone, Copy, Debug)]
pub struct Accuracy {
    compute: DType,
    pub flushed: usize,
    /// The most that any row's product with an x of magnitude 1 can be, and be off by.
    magnitude: f64,
    error: f64,
    longest_row: usize,
    /// Those of a sum, however long its row is.
    most_roundings: usize,
}

impl Accuracy {
    pub fn measure<I: CsrIndex, V: CsrValue>(
        spmv: Spmv,
        csr: &Csr<'_, I, V>,
    ) -> Result<Self, InvalidCsr> {
        let compute = spmv.compute();
        let longest_row = csr.pattern().longest_row();
        let most_roundings = SUM_ROUNDINGS + steps_per_task(&csr.pattern()) as usize;
        let mut own =
            Self { compute, flushed: 0, magnitude: 0.0, error: 0.0, longest_row, most_roundings };
        let (mut overflows, mut greatest) = (0, 0f64);
        for row in csr.rows() {
            let (mut magnitude, mut lost) = (0.0, 0.0);
            for value in row.clone().map(|entry| csr.value(entry)) {
                let used = as_used(spmv, value);
                own.flushed += usize::from(used == 0.0 && value != 0.0);
                if value.is_finite() && !used.is_finite() {
                    (overflows, greatest) = (overflows + 1, greatest.max(value.abs()));
                }
                magnitude += if used.is_nan() { f64::INFINITY } else { used.abs() };
                lost += (used - value).abs();
            }
            own.magnitude = own.magnitude.max(magnitude);
            own.error = own.error.max(lost + magnitude * own.share_lost(own.roundings(row.len())));
        }
        if overflows == 0 {
            return Ok(own);
        }
        let holds = |dtype: &DType| narrow(*dtype, greatest).1.is_finite();
        let dtype = if holds(&spmv.storage()) { compute } else { spmv.storage() };
        let suggestion = [DType::Bf16, DType::F32].into_iter().find(holds).unwrap_or(DType::F64);
        Err(InvalidCsr::Overflow { count: overflows, dtype, suggestion })
    }

    /// The unit roundoff, the least number above 0, and the greatest.
    fn limits(&self) -> [f64; 3] {
        match self.compute.expect_float() {
            Float::F64 => [f64::EPSILON / 2.0, 0f64.next_up(), f64::MAX],
            Float::F32 => [f32::EPSILON / 2.0, 0f32.next_up(), f32::MAX].map(f64::from),
            Float::F16 | Float::Bf16 => unreachable!("no kernel sums in 16 bits"),
        }
    }

    /// How many a term of a row can meet. Adding 0 is exact, so its sum has at most one for each entry.
    /// In the second order, a compensated sum loses 4 u^2 for each of its terms.
    fn roundings(&self, entries: usize) -> usize {
        let second_order = (4.0 * entries as f64 * self.limits()[0]).ceil() as usize;
        entries.min(self.most_roundings + second_order) + LAST_ROUNDINGS
    }

    /// At least (1 + u)^n - 1.
    fn share_lost(&self, roundings: usize) -> f64 {
        match roundings as f64 * self.limits()[0] {
            // No less than the exponential, and quick enough to do for each row.
            small @ ..1.0 => small * (1.0 + small),
            large => large.exp_m1(),
        }
    }

    /// For elements of x and y of at most these magnitudes.
    pub fn bound(&self, alpha: f64, x: f64, beta: f64, y: f64) -> f64 {
        let [magnitude, error, x] =
            if alpha == 0.0 { [0.0; 3] } else { [self.magnitude, self.error, x] };
        let [alpha, x, beta, y] = [alpha, x, beta, if beta == 0.0 { 0.0 } else { y }].map(f64::abs);
        let ([_, least, greatest], roundings) = (self.limits(), self.longest_row + LAST_ROUNDINGS);
        let growth = 1.0 + self.share_lost(self.roundings(self.longest_row));
        let largest = (alpha.max(1.0) * magnitude * x + beta * y) * growth;
        if ![largest, alpha, beta].iter().all(|&size| size < greatest) {
            return f64::INFINITY;
        }
        // A result that underflows is off by an amount, and not by a share. So may alpha and beta be.
        let underflow = least * growth * (roundings as f64 * alpha.max(1.0) + magnitude * x + y);
        let bound = alpha * x * error + beta * y * self.share_lost(2) + underflow;
        // These sums are rounded too.
        bound * (1.0 + (roundings + 16) as f64 * f64::EPSILON)
    }
}

/// The nearest value of a float type, with ties to even: its bits, and what they stand for.
pub fn narrow(dtype: DType, value: f64) -> (u64, f64) {
    match dtype.expect_float() {
        Float::F16 => {
            let stored = f16::from_f32(to_odd(value));
            (stored.to_bits().into(), stored.into())
        }
        Float::Bf16 => {
            let stored = bf16::from_f32(to_odd(value));
            (stored.to_bits().into(), stored.into())
        }
        Float::F32 => ((value as f32).to_bits().into(), (value as f32).into()),
        Float::F64 => (value.to_bits(), value),
    }
}

/// What a kernel multiplies by: an f64 that is summed in f32 is rounded as it is loaded.
pub fn as_used(spmv: Spmv, value: f64) -> f64 {
    narrow(spmv.compute(), narrow(spmv.storage(), value).1).1
}

/// An f32 whose last bit is set if it is not exact. Rounding that again is the same as rounding once.
fn to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if !nearest.is_finite() || f64::from(nearest) == value {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_tie_rounds_to_its_own_side() {
        for (dtype, ulp) in [(DType::F16, 2f64.powi(-10)), (DType::Bf16, 2f64.powi(-7))] {
            let (tie, round) = (1.0 + ulp / 2.0, |value| narrow(dtype, value).1);
            assert_eq!([tie.next_down(), tie, tie.next_up()].map(round), [1.0, 1.0, 1.0 + ulp]);
            assert_eq!(round(-(tie + ulp).next_down()), -1.0 - ulp);
        }
        assert_eq!(
            [65520f64.next_down(), 65520.0, 1e-300].map(|x| narrow(DType::F16, x).1),
            [65504.0, f64::INFINITY, 0.0]
        );
    }
}
