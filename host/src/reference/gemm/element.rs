//! What one sum of products should be, and how far from that a right kernel can land.

use tilebake::{DType, Gemm, Math, Scaling};

use super::Case;
use crate::reference::interval::Interval;
use crate::reference::number::{self, compensated_sum};
use crate::reference::quantised::{Checkpoint, WeightRow};

/// The products that one fp8 instruction adds to its accumulator. Ada takes half at a time.
const FP8_GROUP: usize = 32;
/// What an addend of that sum can lose, as a share of the largest: 14 bits of them are kept.
const FP8_LOSS: f64 = 1.0 / (1 << 13) as f64;
/// What a group of other products can lose, as a share of the largest: 2^-24 for each of 8 before
/// Hopper, and 2^-25 for each of 16 from it on. A group of tf32 has half as many.
const GROUP_LOSS: f64 = 1.0 / (1 << 21) as f64;
const BLOCK: usize = Scaling::BLOCK as usize;

/// A row of A or a column of B, as the kernel multiplies it.
pub struct Line {
    values: Vec<f64>,
    /// One for the whole line, or one for each block of it.
    scales: Vec<f64>,
    has_subnormals: bool,
    /// For quantised weights, how far each may be from its value once it has been widened.
    slack: Vec<f64>,
}

impl Line {
    pub fn new(gemm: &Gemm, mut values: Vec<f64>, scales: Vec<f64>) -> Self {
        if gemm.math() == Math::Tf32 {
            values.iter_mut().for_each(|value| *value = number::tf32(*value));
        }
        let least = least_normal(gemm.dtype());
        let has_subnormals = values.iter().any(|&value| raised(value, least) > value.abs());
        Self { values, scales, has_subnormals, slack: Vec::new() }
    }

    /// Row `j` of quantised weights.
    pub fn of_weights(case: &Case, weights: &Checkpoint, j: usize) -> Self {
        let dtype = case.gemm.dtype();
        if case.unfused {
            let values = weights.values(j).into_iter().map(|value| number::round(dtype, value));
            return Self::new(&case.gemm, values.collect(), vec![1.0]);
        }
        let WeightRow { values, slack, scale } = weights.row(j, dtype);
        Self { slack, ..Self::new(&case.gemm, values, vec![scale]) }
    }

    /// The parts that share a scale.
    fn blocks(&self) -> impl Iterator<Item = (&[f64], f64)> {
        let length = if self.scales.len() > 1 { BLOCK } else { self.values.len() };
        self.values.chunks(length).zip(self.scales.iter().copied())
    }
}

/// What alpha a b + beta c can be in the working type.
pub fn expected(case: &Case, a: &Line, b: &Line, c: f64) -> Interval {
    let (gemm, working) = (&case.gemm, number::working_type(case.gemm.output()));
    if working == DType::I32 {
        let addend = (gemm.beta() as i32).wrapping_mul(c as i32);
        let product = (gemm.alpha() as i32).wrapping_mul(wrapped_sum(&a.values, &b.values));
        return Interval::point(product.wrapping_add(addend).into());
    }

    let [alpha, beta] = [gemm.alpha(), gemm.beta()].map(|scalar| number::round(working, scalar));
    let addend = if beta == 0.0 { 0.0 } else { beta * c };
    // Rounding a subnormal number loses as much as rounding the least normal one, before alpha or
    // after it. In f64 the reference loses that too.
    let least = least_normal(working) * if working == DType::F64 { 2.0 } else { 1.0 };
    let underflow = (1.0 + alpha.abs()) * least;
    let (mut value, mut magnitude, mut truncated) = (addend, addend.abs() + underflow, 0.0);
    let has_subnormals = a.has_subnormals || b.has_subnormals;
    if gemm.multiplies() {
        if !case.fill.is_exact() && !b.slack.is_empty() {
            truncated += (alpha * b.scales[0]).abs() * sum(&a.values, &b.slack, f64::abs);
        }
        for ((a, a_scale), (b, b_scale)) in a.blocks().zip(b.blocks()) {
            let scale = alpha * a_scale * b_scale;
            let own = if gemm.dtype() == DType::I8 {
                wrapped_sum(a, b).into()
            } else if gemm.dtype() == DType::F64 && !case.fill.is_exact() {
                compensated_sum(a, b)
            } else {
                sum(a, b, |product| product)
            };
            value += scale * own;
            if !case.fill.is_exact() {
                let is_integer = gemm.dtype() == DType::I8;
                magnitude += scale.abs() * if is_integer { own.abs() } else { sum(a, b, f64::abs) };
                if gemm.dtype().is_fp8() {
                    truncated += scale.abs() * fp8_loss(gemm, a, b);
                } else if has_subnormals {
                    truncated += scale.abs() * subnormal_loss(gemm, a, b);
                }
            }
        }
    }

    let error = match case.tolerance {
        Some(share) => share * value.abs(),
        None if case.fill.is_exact() => 0.0,
        None => truncated + lost_share(gemm, a.scales.len()).exp_m1() * (magnitude + truncated),
    };
    Interval::around(value, error).rounded(|x| number::round(working, x)).with_either_zero()
}

/// What all roundings together can lose, to first order, as a share of the sum of magnitudes.
fn lost_share(gemm: &Gemm, scales: usize) -> f64 {
    // Alpha and C round twice, and each pair of scales twice more. A piece of a split sum starts
    // from 0, which saves the rounding that adding it in takes.
    let is_scaled = gemm.scaling() != Scaling::None || gemm.weights().is_some();
    let after = 2 + if is_scaled { 2 * scales } else { 0 };
    let (k, single) = (gemm.k(), f64::from(f32::EPSILON));
    match gemm.dtype() {
        // The sum is exact until it becomes an f32.
        DType::I8 => (1 + after) as f64 * single / 2.0,
        // Each product is added with one rounding to nearest. The reference has three of its own.
        DType::F64 => (k + after + 3) as f64 * f64::EPSILON / 2.0,
        DType::F32 if gemm.math() != Math::Tf32 => (k + after) as f64 * single / 2.0,
        // Products are exact. Aligning a group costs each product under half an ulp of a partial
        // sum, and truncating its sum under one. A group has at least 8 products, or 4 of tf32, and
        // the skinny form's order can spread the last few over 4 groups.
        DType::F16 | DType::Bf16 | DType::F32 | DType::E4m3 | DType::E5m2 => {
            let groups = k / if gemm.dtype() == DType::F32 { 4 } else { 8 } + 4;
            (k + 2 * groups + after) as f64 * single / 2.0
        }
        DType::I32 | DType::I64 | DType::U8 | DType::U32 => {
            unreachable!("no product has such factors")
        }
        other => unreachable!("{other} is missing from the reference"),
    }
}

/// The least normal value of a float, or 0.
fn least_normal(dtype: DType) -> f64 {
    match dtype {
        DType::E4m3 => 1.0 / 64.0,
        DType::F16 | DType::E5m2 => 1.0 / 16384.0,
        DType::Bf16 | DType::F32 => f32::MIN_POSITIVE.into(),
        DType::F64 => f64::MIN_POSITIVE,
        DType::I8 | DType::I32 | DType::I64 | DType::U8 | DType::U32 => 0.0,
        other => unreachable!("{other} is missing from the reference"),
    }
}

/// The magnitude by which a tensor core aligns a factor: a subnormal one counts as `least`.
fn raised(value: f64, least: f64) -> f64 {
    if value == 0.0 { 0.0 } else { value.abs().max(least) }
}

/// What groups can lose by being aligned to a product that has a subnormal factor, and so is
/// smaller than its exponent says.
fn subnormal_loss(gemm: &Gemm, a: &[f64], b: &[f64]) -> f64 {
    let share = match gemm.dtype() {
        DType::F16 | DType::Bf16 => GROUP_LOSS,
        DType::F32 if gemm.math() == Math::Tf32 => GROUP_LOSS / 2.0,
        DType::F32 | DType::F64 | DType::E4m3 | DType::E5m2 => return 0.0,
        DType::I8 | DType::I32 | DType::I64 | DType::U8 | DType::U32 => return 0.0,
        other => unreachable!("{other} is missing from the reference"),
    };
    let least = least_normal(gemm.dtype());
    let pairs = a.iter().zip(b).filter(|(a, b)| a.abs() < least || b.abs() < least);
    share * pairs.map(|(&a, &b)| raised(a, least) * raised(b, least)).sum::<f64>()
}

fn wrapped_sum(a: &[f64], b: &[f64]) -> i32 {
    // The sum is below 2^45, which f64 holds.
    sum(a, b, |product| product) as i64 as i32
}

/// The sum of `term` of each product, in lanes that the compiler can keep in vectors.
fn sum(a: &[f64], b: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let term = |a: f64, b: f64| term(a * b);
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
/// then their sum. Ada does so for each half. The accumulator may have started at any earlier
/// instruction of the run, since K can be split, so it is bounded by the distance to the furthest
/// earlier partial sum.
fn fp8_loss(gemm: &Gemm, a: &[f64], b: &[f64]) -> f64 {
    let run = if gemm.math() == Math::FastAccumulation { a.len() } else { BLOCK };
    let least = least_normal(gemm.dtype());
    let run_loss = |(a, b): (&[f64], &[f64])| {
        let [mut sum, mut lowest, mut highest, mut accumulated, mut loss] = [0.0f64; 5];
        for (a, b) in a.chunks(FP8_GROUP).zip(b.chunks(FP8_GROUP)) {
            let [mut largest, mut sums] = [0.0f64; 2];
            for (a, b) in a.chunks(FP8_GROUP / 2).zip(b.chunks(FP8_GROUP / 2)) {
                largest = largest.max(accumulated);
                for (&a, &b) in a.iter().zip(b) {
                    (sum, largest) =
                        (sum + a * b, largest.max(raised(a, least) * raised(b, least)));
                }
                accumulated = (sum - lowest).abs().max((highest - sum).abs());
                sums += accumulated;
            }
            (lowest, highest) = (lowest.min(sum), highest.max(sum));
            // The largest term is not cut. The errors so far are in the accumulator too.
            let (terms, own) = ((a.len() + 2) as f64, a.len() as f64 * largest + sums);
            loss = (loss + FP8_LOSS * own) / (1.0 - terms * FP8_LOSS);
        }
        loss
    };
    a.chunks(run).zip(b.chunks(run)).map(run_loss).sum()
}

#[cfg(test)]
mod tests {
    use tilebake::Layout;

    use super::*;
    use crate::reference::Fill;

    fn of(gemm: Gemm, fill: Fill, values: &[f64], scales: &[f64]) -> (f64, f64) {
        let line = Line::new(&gemm, values.to_vec(), scales.to_vec());
        let case = Case::new("square", gemm.with_k(values.len()), fill);
        expected(&case, &line, &line, 5.0).ball().unwrap()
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
    fn true_f32_has_a_bound_that_tf32_would_break() {
        let (value, bound) = of(product(DType::F32), Fill::Random, &[1024.5], &[1.0]);
        assert!((value - 1_049_600.25).abs() <= bound && bound < 0.5, "{value} within {bound}");
    }

    #[test]
    fn the_sum_for_f64_keeps_what_f64_would_lose() {
        let near_one = 1.0 + f64::EPSILON;
        let (a, b) =
            ([near_one, 1e30, -1e30, -1.0], [near_one, 1.0, 1.0, 1.0 + 2.0 * f64::EPSILON]);
        assert_eq!(compensated_sum(&[a[0], a[3]], &[b[0], b[3]]), f64::EPSILON.powi(2));
        assert_eq!(compensated_sum(&a[..3], &b[..3]), b[3]);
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
