//! Each row in f64, and how far from that a right kernel may be.
//!
//! Let u be 2^-23, which covers an f32 operation that truncates, as tensor cores do. For a row of n
//! keys with heads of d elements:
//!
//! - A score sums d exact or once rounded products, and is scaled by rounded factors. So it errs by at
//!   most (d + 8) u scale Σ|q k|. A soft cap c makes that no larger, and its own steps add 8 u c.
//! - The exponential, and taking the maximum from a logit x, add (4 + 4 |x|) u.
//! - Each addition of a weight, and each rescaling as the maximum rises, adds u: at most (2 n + 16) u.
//!
//! Their sum e bounds the relative error of each weight, and so the absolute error of the log-sum-exp.
//! An element of the output has it in both its numerator and its denominator, on top of the rounding
//! of each weight to the inputs' type. Those act on the weighted mean of |v|. A weight that is too
//! small for that type errs by its least number instead. The result is then rounded once.

use anyhow::{Result, ensure};
use rayon::prelude::*;
use tilebake::DType;

use super::Operands;
use super::batch::visible;
use super::operands::UNUSED;
use crate::reference::number::{decode, from_bytes, rounding_error};

const U: f64 = f32::EPSILON as f64;
/// Beyond this many multiply-adds, only a sample of the rows is computed.
const MOST_WORK: usize = 1 << 29;

/// A number, and the most that a kernel may differ from it.
#[derive(Clone, Copy)]
struct Bounded {
    value: f64,
    error: f64,
}

impl Bounded {
    fn check(self, found: f64, name: impl FnOnce() -> String) -> Result<()> {
        let Self { value, error } = self;
        let agrees = found == value || (found - value).abs() <= error && value.is_finite();
        ensure!(agrees, "{} is {found:?}, but should be {value:?} within {error:e}", name());
        Ok(())
    }
}

impl Operands {
    /// Compares the bytes that a call has left in the output, and in the log-sum-exp if it wrote that.
    /// All that belongs to no sequence must be as it was.
    pub fn compare(&self, out: &[u8], lse: Option<&[u8]>) -> Result<()> {
        let attention = &self.attention;
        let (dtype, heads, head_dim) = (attention.dtype(), attention.heads(), attention.head_dim());
        let tokens = self.starts[self.batch.lengths.len()];
        let (pitch, head_bytes) = (attention.out_pitch() * dtype.bytes(), head_dim * dtype.bytes());
        let is_unwritten = |bytes: &[u8]| bytes.iter().all(|&byte| byte == UNUSED);
        for (token, row) in out.chunks(pitch).enumerate() {
            let written = if token < tokens { heads * head_bytes } else { 0 };
            ensure!(
                is_unwritten(&row[written..]),
                "it wrote outside the sequences' rows, at token {token}"
            );
        }
        let lse_at = |row: usize| lse.map(|lse| &lse[row * size_of::<f32>()..]);
        ensure!(
            lse_at(tokens * heads).is_none_or(is_unwritten),
            "it wrote the lse of a spare token"
        );

        let work: usize = self.batch.lengths.iter().map(|[queries, keys]| queries * keys).sum();
        // It shares no factor with the heads, so that the sample has them all.
        let step = (2 * work * heads * head_dim / MOST_WORK) * heads + 1;
        let rows = (0..tokens * heads).into_par_iter().with_min_len(64);
        let compare_row = |row: usize| {
            let (token, head) = (row / heads, row % heads);
            let sequence = self.starts.partition_point(|&start| start <= token) - 1;
            let query = token - self.starts[sequence];
            let name =
                |what: &str| format!("{what} of sequence {sequence}, query {query}, head {head}");
            let mut found =
                from_bytes(dtype, &out[token * pitch + head * head_bytes..][..head_bytes]);
            let is_last = query + 1 == self.batch.lengths[sequence][0] && head + 1 == heads;
            if !row.is_multiple_of(step) && !is_last {
                ensure!(found.all(f64::is_finite), "{} is not finite", name("the output"));
                return Ok(());
            }
            let (elements, log_total) = self.expected(sequence, query, head);
            for (column, (right, found)) in elements.into_iter().zip(found).enumerate() {
                right.check(found, || name(&format!("element {column}")))?;
            }
            let found = lse_at(row).and_then(|lse| from_bytes(DType::F32, lse).next());
            found.map_or(Ok(()), |found| log_total.check(found, || name("the lse")))
        };
        rows.map(compare_row).reduce(|| Ok(()), Result::and)
    }

    /// One row of the output, and its log-sum-exp.
    fn expected(&self, sequence: usize, query: usize, head: usize) -> (Vec<Bounded>, Bounded) {
        let attention = &self.attention;
        let (dtype, head_dim) = (attention.dtype(), attention.head_dim());
        let kv_head = head * attention.kv_heads() / attention.heads();
        let keys = visible(attention, query, self.batch.lengths[sequence]);
        let [q, k, v] = &self.heads;
        let q = q.values([sequence, query, head]);

        let (logits, errors): (Vec<_>, Vec<_>) = keys
            .clone()
            .map(|key| self.logit(q, k.values([sequence, key, kv_head])))
            .chain(self.sink(head).map(|sink| (sink, 4.0 * U * sink.abs())))
            .unzip();
        let error = errors.into_iter().fold(0.0, f64::max) + (2 * keys.len() + 20) as f64 * U;
        let maximum = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = logits.iter().map(|logit| (logit - maximum).exp()).sum();

        let least = decode(dtype, 1);
        let mut sums = vec![[0.0; 3]; head_dim];
        for (key, logit) in keys.zip(&logits) {
            let weight = (logit - maximum).exp() / total;
            for ([sum, size, lost], value) in
                sums.iter_mut().zip(v.values([sequence, key, kv_head]))
            {
                *sum += weight * value;
                *size += weight * value.abs();
                *lost += least * value.abs();
            }
        }
        let element = |[value, size, lost]: [f64; 3]| {
            let unrounded = (2.0 * error).exp_m1() * size + rounding_error(dtype, size) + lost;
            Bounded { value, error: unrounded + rounding_error(dtype, value.abs() + unrounded) }
        };
        let value = maximum + total.ln();
        (
            sums.into_iter().map(element).collect(),
            Bounded { value, error: error + 4.0 * U * value.abs() },
        )
    }

    /// With its error.
    fn logit(&self, q: &[f64], k: &[f64]) -> (f64, f64) {
        let scale = f64::from(self.attention.scale());
        let products = || q.iter().zip(k).map(|(q, k)| q * k);
        let score = scale * products().sum::<f64>();
        let error = (q.len() + 8) as f64 * U * scale * products().map(f64::abs).sum::<f64>();
        let cap = self.attention.variant().soft_cap.map(f64::from);
        let logit = cap.map_or(score, |cap| cap * (score / cap).tanh());
        (logit, error + U * (8.0 * cap.unwrap_or(0.0) + 4.0 * logit.abs()))
    }
}
