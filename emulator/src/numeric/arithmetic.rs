//! Correctly rounded arithmetic in any format and rounding mode.
//!
//! A format of up to 32 bits computes in `f64`. There its products are exact, its quotients and
//! roots are too precise to round wrongly a second time, and its sums are rounded to odd, which
//! keeps what the second rounding needs. `f64` itself has nothing wider, so its directed modes
//! are done in software.

use std::cmp::Ordering;

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round, StatusAnd};

use super::format::power_of_two;
use super::{Format, Rounding};

impl Format {
    pub fn add(self, a: f64, b: f64, rounding: Rounding) -> u64 {
        self.fma(a, 1.0, b, rounding)
    }

    pub fn mul(self, a: f64, b: f64, rounding: Rounding) -> u64 {
        match self.software(rounding) {
            Some(round) => bits(soft(a).mul_r(soft(b), round)),
            None => self.encode(a * b, rounding),
        }
    }

    pub fn div(self, a: f64, b: f64, rounding: Rounding) -> u64 {
        match self.software(rounding) {
            Some(round) => bits(soft(a).div_r(soft(b), round)),
            None => self.encode(a / b, rounding),
        }
    }

    pub fn fma(self, a: f64, b: f64, c: f64, rounding: Rounding) -> u64 {
        match self.software(rounding) {
            Some(round) => bits(soft(a).mul_add_r(soft(b), soft(c), round)),
            None if self == Self::F64 => a.mul_add(b, c).to_bits(),
            // Only when rounding down do terms that cancel give a negative zero.
            None if rounding == Rounding::Down => self.encode(-odd_sum(-a * b, -c), rounding),
            None => self.encode(odd_sum(a * b, c), rounding),
        }
    }

    pub fn sqrt(self, a: f64, rounding: Rounding) -> u64 {
        let root = a.sqrt();
        if self.software(rounding).is_none() || !root.is_normal() {
            return self.encode(root, rounding);
        }
        // Scaling keeps the residual of a tiny operand from underflowing.
        let scale = power_of_two(if a < 1.0 { 200 } else { 0 });
        let residual = (-root * scale).mul_add(root * scale, a * scale * scale);
        step(root, sign(residual), rounding).to_bits()
    }

    pub fn encode_integer(self, value: i128, rounding: Rounding) -> u64 {
        let nearest = value as f64;
        let error = value.cmp(&(nearest as i128));
        match self {
            Self::F64 => step(nearest, error, rounding).to_bits(),
            _ => self.encode(to_odd(nearest, error), rounding),
        }
    }

    fn software(self, rounding: Rounding) -> Option<Round> {
        match (self, rounding) {
            (Self::F64, Rounding::Zero) => Some(Round::TowardZero),
            (Self::F64, Rounding::Down) => Some(Round::TowardNegative),
            (Self::F64, Rounding::Up) => Some(Round::TowardPositive),
            _ => None,
        }
    }
}

fn soft(value: f64) -> Double {
    Double::from_bits(value.to_bits().into())
}

fn bits(result: StatusAnd<Double>) -> u64 {
    result.value.to_bits() as u64
}

fn sign(value: f64) -> Ordering {
    value.partial_cmp(&0.0).unwrap_or(Ordering::Equal)
}

/// `a + b` rounded to odd, by Knuth's two-sum.
fn odd_sum(a: f64, b: f64) -> f64 {
    let sum = a + b;
    let from_b = sum - a;
    to_odd(sum, sign((a - (sum - from_b)) + (b - from_b)))
}

/// Rounds to odd a value that compares with `nearest` as `error` says.
fn to_odd(nearest: f64, error: Ordering) -> f64 {
    match (nearest.to_bits() & 1, error) {
        (0, Ordering::Less) => nearest.next_down(),
        (0, Ordering::Greater) => nearest.next_up(),
        _ => nearest,
    }
}

/// Rounds in a directed mode a value that compares with `nearest` as `error` says.
fn step(nearest: f64, error: Ordering, rounding: Rounding) -> f64 {
    let toward_zero = if nearest < 0.0 { Rounding::Up } else { Rounding::Down };
    match (if rounding == Rounding::Zero { toward_zero } else { rounding }, error) {
        (Rounding::Down, Ordering::Less) => nearest.next_down(),
        (Rounding::Up, Ordering::Greater) => nearest.next_up(),
        _ => nearest,
    }
}
