//! What one element of D should be, and how far from that a right kernel can land.

use tilebake::{DType, Math, Scaling};

use super::{Case, number};

/// The products that one fp8 `wgmma` adds to its accumulator.
const FP8_GROUP: usize = 32;
/// What an addend of that sum can lose, as a share of the largest: 14 bits of them are kept.
const FP8_LOSS: f64 = 1.0 / (1 << 13) as f64;
const BLOCK: usize = Scaling::BLOCK as usize;

/// A row of A or a column of B, as the tensor cores see it.
pub struct Line {
    values: Vec<f32>,
    /// One for the whole line, or one for each block of it.
    scales: Vec<f32>,
}

impl Line {
    pub fn new(math: Math, mut values: Vec<f32>, scales: Vec<f32>) -> Self {
        if math == Math::Tf32 {
            values.iter_mut().for_each(|value| *value = number::tf32(*value));
        }
        Self { values, scales }
    }

    /// The parts that share a scale.
    fn blocks(&self) -> impl Iterator<Item = (&[f32], f64)> {
        let length = if self.scales.len() > 1 { BLOCK } else { self.values.len() };
        self.values.chunks(length).zip(self.scales.iter().map(|&scale| f64::from(scale)))
    }
}

/// The element and its error bound.
pub fn expected(case: &Case, a: &Line, b: &Line, c: f64) -> (f64, f64) {
    let (gemm, output) = (&case.gemm, case.gemm.output());
    if output == DType::I32 {
        // The sum is below 2^45, which f64 holds.
        let sum = sum(&a.values, &b.values, |product| product) as i64 as i32;
        let addend = (gemm.beta() as i32).wrapping_mul(c as i32);
        return ((gemm.alpha() as i32).wrapping_mul(sum).wrapping_add(addend).into(), 0.0);
    }

    let (alpha, beta) = (f64::from(gemm.alpha() as f32), f64::from(gemm.beta() as f32));
    let addend = if beta == 0.0 { 0.0 } else { beta * c };
    let (mut value, mut magnitude, mut truncated) = (addend, addend.abs(), 0.0);
    if gemm.multiplies() {
        for ((a, a_scale), (b, b_scale)) in a.blocks().zip(b.blocks()) {
            let scale = alpha * a_scale * b_scale;
            value += scale * sum(a, b, |product| product);
            if !case.fill.is_exact() {
                magnitude += scale.abs() * sum(a, b, f64::abs);
                if gemm.dtype().is_fp8() {
                    truncated += scale.abs() * fp8_loss(gemm.math(), a, b);
                }
            }
        }
    }

    let summing = match case.tolerance {
        Some(share) => share * value.abs(),
        None if case.fill.is_exact() => {
            return (number::decode(output, number::encode(output, value as f32)), 0.0);
        }
        None => {
            // Products are exact. A tensor core adds four or more at a time, and truncates each of
            // them, the accumulator and their sum: every such step loses under one f32 ulp of a
            // partial sum, which `magnitude` bounds. A piece of a split sum starts from 0, which
            // saves the step that adding it in takes. Alpha and C round twice more, and each pair of
            // scales twice.
            let scalings = if gemm.scaling() == Scaling::None { 0 } else { 2 * a.scales.len() };
            let steps = (gemm.k() + 2 * gemm.k().div_ceil(4) + 2 + scalings) as f64;
            truncated + (steps * f64::from(f32::EPSILON)).exp_m1() * (magnitude + truncated)
        }
    };
    (value, summing + number::rounding_error(output, value.abs() + summing))
}

/// The sum of `term` of each product, in lanes that the compiler can keep in vectors.
fn sum(a: &[f32], b: &[f32], term: impl Fn(f64) -> f64) -> f64 {
    let term = |a: f32, b: f32| term(f64::from(a) * f64::from(b));
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<4>(), b.as_chunks::<4>());
    let [mut w, mut x, mut y, mut z] = [0.0; 4];
    for (a, b) in a.iter().zip(b) {
        (w, x) = (w + term(a[0], b[0]), x + term(a[1], b[1]));
        (y, z) = (y + term(a[2], b[2]), z + term(a[3], b[3]));
    }
    a_rest.iter().zip(b_rest).fold(w + x + y + z, |total, (&a, &b)| total + term(a, b))
}

/// The most that the short accumulator of fp8 products can lose.
///
/// Each instruction truncates its products and the accumulator relative to the largest of them, and
/// then their sum. The accumulator may have started at any earlier instruction of the run, since K
/// can be split, so it is bounded by the distance to the furthest earlier partial sum.
fn fp8_loss(math: Math, a: &[f32], b: &[f32]) -> f64 {
    let run = if math == Math::FastAccumulation { a.len() } else { BLOCK };
    let run_loss = |(a, b): (&[f32], &[f32])| {
        let [mut sum, mut lowest, mut highest, mut held, mut loss] = [0.0f64; 5];
        for (a, b) in a.chunks(FP8_GROUP).zip(b.chunks(FP8_GROUP)) {
            let mut largest = held + loss;
            for (&a, &b) in a.iter().zip(b) {
                let product = f64::from(a) * f64::from(b);
                (sum, largest) = (sum + product, largest.max(product.abs()));
            }
            (lowest, highest) = (lowest.min(sum), highest.max(sum));
            held = (sum - lowest).max(highest - sum);
            loss += (a.len() + 1) as f64 * FP8_LOSS * largest;
            loss += FP8_LOSS * (held + loss);
        }
        loss
    };
    a.chunks(run).zip(b.chunks(run)).map(run_loss).sum()
}

#[cfg(test)]
mod tests {
    use tilebake::{Gemm, Layout};

    use super::*;
    use crate::check::Fill;

    fn of(gemm: Gemm, fill: Fill, values: &[f32], scales: &[f32]) -> (f64, f64) {
        let line = Line::new(gemm.math(), values.to_vec(), scales.to_vec());
        expected(&Case::new("square", gemm.with_k(values.len()), fill), &line, &line, 5.0)
    }

    fn product(dtype: DType) -> Gemm {
        Gemm::new(1, 1, 1, dtype, Layout::NT)
    }

    #[test]
    fn tf32_inputs_are_truncated() {
        let gemm = product(DType::F32).with_math(Math::Tf32);
        assert_eq!(of(gemm, Fill::Integers, &[1024.75], &[1.0]), (1_048_576.0, 0.0));
    }

    #[test]
    fn integers_wrap() {
        let gemm = product(DType::I8).with_alpha(131_072.0).with_beta(-1.0);
        assert_eq!(of(gemm, Fill::Random, &[-128.0, 1.0], &[1.0]), (-2_147_352_581.0, 0.0));
    }

    #[test]
    fn each_block_has_its_own_scales() {
        let gemm = product(DType::E4m3).with_output(DType::F32).with_scaling(Scaling::Block);
        assert_eq!(of(gemm, Fill::Ones, &[1.0; 130], &[0.5, 4.0]), (64.0, 0.0));
    }

    #[test]
    fn only_fast_accumulation_may_lose_the_small_products_after_a_large_one() {
        let mut values = vec![1.0; 16384];
        values[0] = 256.0;
        let gemm = product(DType::E4m3).with_output(DType::F32);
        let (value, bound) = of(gemm, Fill::Random, &values, &[1.0]);
        assert!(value == 81919.0 && (127.0..2000.0).contains(&bound), "{value} within {bound}");
        let (_, bound) = of(gemm.with_math(Math::FastAccumulation), Fill::Random, &values, &[1.0]);
        assert!(bound >= 16383.0, "{bound}");
    }
}
