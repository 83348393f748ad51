//! Rounding a value to the type that it is stored in.

use tilebake_dispatch::internal::Float;

use crate::{DType, Spmv, bf16, f16};

/// The nearest value of a float type, with ties to even: its bits, and what they stand for.
pub(super) fn narrow(dtype: DType, value: f64) -> (u64, f64) {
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
pub(super) fn as_used(spmv: Spmv, value: f64) -> f64 {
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
