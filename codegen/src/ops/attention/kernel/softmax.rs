//! The softmax of rows whose scores arrive a step at a time.
//!
//! A *logit* here is in units of log₂, so that one `fma` and one `ex2` turn a score into its weight.

use std::f64::consts::{LN_2, LOG2_E};
use std::mem::offset_of;

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::{AttentionArgs, AttentionOperand};

use super::job::{Job, Row};
use super::{address, operand};
use crate::ptx::{Cache, Number, Pred, Sum, U32};
use crate::tiles::Accumulator;

/// The lanes that hold one row of an accumulator.
const ROW_LANES: u32 = 4;

/// What is known of a row's weights after some keys.
#[derive(Clone, Copy)]
pub(super) struct Weights<'k> {
    /// The greatest logit, or minus infinity if there has been none.
    pub(super) maximum: Number<'k>,
    /// The sum of 2 to the power of each logit less that maximum.
    pub(super) total: Number<'k>,
}

/// What to take from logits whose maximum is this. Minus infinity less itself would be NaN.
pub(super) fn offset(maximum: Number<'_>) -> Number<'_> {
    maximum.unless(maximum.eq(f64::NEG_INFINITY), 0.0)
}

impl<'k> Weights<'k> {
    /// The factor that turns a row's sums into its output, once it has seen all its keys. The thread
    /// for which `is_leader` holds stores its log-sum-exp.
    ///
    /// The sink joins here and nowhere else, so it counts once however the keys were split.
    pub(super) fn finish(self, job: &Job<'k>, row: Row<'k>, is_leader: Pred<'k>) -> Number<'k> {
        let (k, variant) = (job.k, job.config.variant);
        let Self { mut maximum, mut total } = self;
        let mut factor = k.number(DType::F32, 1.0);
        if variant.sinks {
            let sink = operand(k, AttentionOperand::Sinks).item(row.head, size_of::<f32>());
            let sink = sink.load_run(DType::F32, 1, Cache::Default, row.exists).widen()[0] * LOG2_E;
            maximum = maximum.max(sink);
            factor = (self.maximum - offset(maximum)).exp2_flushed();
            total = total.mul_add(factor, (sink - offset(maximum)).exp2_flushed());
        }
        k.when(!address(k, AttentionOperand::Lse).is_zero(), || {
            operand(k, AttentionOperand::Lse)
                .item(row.token * variant.heads + row.head, size_of::<f32>())
                .store_run(DType::F32, row.exists & is_leader, &[(maximum + total.log2()) * LN_2]);
        });
        // A row that has no keys gives zeros.
        (factor * total.recip_of_normal()).unless(total.eq(0.0), 0.0)
    }
}

/// The state of a warp's rows.
pub(super) struct Softmax<'a, 'k> {
    job: &'a Job<'k>,
    /// The warp's, in the tile.
    pub(super) first_row: U32<'k>,
    /// For each of this lane's rows.
    maxima: Vec<Sum<'k>>,
    /// Likewise, of this lane's columns alone: the lanes are added up only at the end.
    totals: Vec<Sum<'k>>,
}

impl<'a, 'k> Softmax<'a, 'k> {
    pub(super) fn new(job: &'a Job<'k>, first_row: U32<'k>, scores: &Accumulator<'k>) -> Self {
        let each =
            |value| scores.lane_rows().map(|_| Sum::new(job.k.number(DType::F32, value))).collect();
        Self { job, first_row, maxima: each(f64::NEG_INFINITY), totals: each(0.0) }
    }

    /// Turns a step's scores into weights, in place. The warp's columns start `first_column` keys into
    /// the step. It gives the factor by which each row's earlier sums must shrink.
    pub(super) fn step(
        &self,
        scores: &Accumulator<'k>,
        step: U32<'k>,
        first_column: U32<'k>,
    ) -> Corrections<'k> {
        let Job { k, config, .. } = *self.job;
        let to_logits = self.cap(scores);
        k.when(!self.job.sees_all_of(step), || {
            self.mask(scores, step * config.blocking.keys + first_column);
        });
        let row_step = |(nth, (maximum, total)): (usize, (&Sum<'k>, &Sum<'k>))| {
            let row = lane_row(scores, nth);
            let greatest = reduce(&row, Number::max).fold_over(ROW_LANES, Number::max);
            let before = maximum.get();
            maximum.set(before.max(greatest * to_logits));
            let less = -offset(maximum.peek());
            row.iter()
                .for_each(|score| score.set(score.peek().mul_add(to_logits, less).exp2_flushed()));
            let correction = (before + less).exp2_flushed();
            total.set(total.peek().mul_add(correction, reduce(&row, |a, b| a + b)));
            correction
        };
        Corrections(self.maxima.iter().zip(&self.totals).enumerate().map(row_step).collect())
    }

    /// Applies any soft cap but for its last factor, and gives what then turns a score into a logit.
    fn cap(&self, scores: &Accumulator<'k>) -> Number<'k> {
        let k = self.job.k;
        let scale = k.number_argument(DType::F32, offset_of!(AttentionArgs, scale));
        let Some(cap) = self.job.config.variant.soft_cap.map(f64::from) else {
            return scale * LOG2_E;
        };
        // tanh x = 1 - 2 / (1 + e^2x). A logit needs a small absolute error, which this has and
        // `tanh.approx` has not.
        let twice = scale * (2.0 * LOG2_E / cap);
        for score in Accumulator::registers(std::slice::from_ref(scores)) {
            let power = (score.peek() * twice).exp2_flushed();
            score.set((power + 1.0).recip_of_normal().mul_add(-2.0, 1.0));
        }
        k.number(DType::F32, cap * LOG2_E)
    }

    /// Hides each key that its row does not see, whatever its score is.
    fn mask(&self, scores: &Accumulator<'k>, first_key: U32<'k>) {
        let k = self.job.k;
        let lane = scores.arrangement.first().plus(self.first_row, first_key);
        for (nth, below) in scores.lane_rows().enumerate() {
            let seen = self.job.keys_of(lane.row + below);
            let [start, end] = [seen.start, seen.end].map(|key| key.saturating_sub(lane.column));
            for (score, right) in lane_row(scores, nth).into_iter().zip(scores.lane_columns()) {
                let is_early = if seen.start.known() == Some(0) {
                    k.constant(false)
                } else {
                    !start.le(right)
                };
                score.set(score.peek().unless(is_early | end.le(right), f64::NEG_INFINITY));
            }
        }
    }

    /// Those of each of this lane's rows.
    pub(super) fn weights(&self) -> Vec<Weights<'k>> {
        let weights = |(maximum, total): (&Sum<'k>, &Sum<'k>)| Weights {
            maximum: maximum.peek(),
            total: total.peek().total_over(ROW_LANES),
        };
        self.maxima.iter().zip(&self.totals).map(weights).collect()
    }
}

/// A factor for each of a lane's rows.
pub(super) struct Corrections<'k>(Vec<Number<'k>>);

impl<'k> Corrections<'k> {
    pub(super) fn apply(self, sums: &Accumulator<'k>) {
        for (nth, factor) in self.0.into_iter().enumerate() {
            lane_row(sums, nth).into_iter().for_each(|sum| sum.scale(factor));
        }
    }
}

/// The weights of a band's 16 keys from number `16 * slice` on, rounded, as the left factor of a
/// multiply. Two blocks of an accumulator lie in the lanes just as that does, so nothing moves.
pub(super) fn left_factor<'k>(
    job: &Job<'k>,
    weights: &Accumulator<'k>,
    band: u32,
    slice: u32,
) -> Vec<Number<'k>> {
    let blocks = [0, 1].map(|next| weights.block(band, 2 * slice + next).map(Sum::peek));
    let pack = |pair| job.k.pack(job.config.variant.dtype, pair).into();
    blocks.as_flattened().chunks(2).map(pack).collect()
}

/// This lane's sums in one of its rows, from left to right.
fn lane_row<'k>(sums: &Accumulator<'k>, nth: usize) -> Vec<Sum<'k>> {
    (0..sums.lane_columns().count()).map(|column| sums.at(nth, column)).collect()
}

/// In two chains, so that one waits while the other runs.
fn reduce<'k>(
    sums: &[Sum<'k>],
    combine: impl Fn(Number<'k>, Number<'k>) -> Number<'k>,
) -> Number<'k> {
    let chain = |first: usize| {
        let rest = sums[first + 2..].iter().step_by(2);
        rest.fold(sums[first].peek(), |so_far, sum| combine(so_far, sum.peek()))
    };
    combine(chain(0), chain(1))
}
