//! A case's x and y on either target, and the check of its result.

use anyhow::{Result, ensure};
use fastrand::Rng;
use rayon::prelude::*;
use tilebake::DType;

use super::{Case, Values, expected};
use crate::reference::number::{round, rounding_error};

/// What y holds before a timed run. It is finite, since cuSPARSE may multiply it by a beta of 0.
const UNWRITTEN: f64 = 1e30;

impl Case {
    /// x, and y before the call.
    pub fn vectors(&self, compute: DType) -> [Vec<f64>; 2] {
        let matrix = &self.matrix;
        let mut rng = Rng::with_seed(matrix.rows as u64).fork();
        let mut draw = || match self.values {
            Values::Random | Values::Timed => round(compute, 2.0 * rng.f64() - 1.0),
            Values::Integers | Values::Poisoned => rng.i8(-3..=3).into(),
        };
        let mut x = vec![f64::NAN; matrix.columns];
        if self.values == Values::Poisoned {
            matrix.indices.iter().for_each(|&column| x[column as usize] = draw());
        } else {
            x.fill_with(&mut draw);
        }
        let unread = if self.values == Values::Timed { UNWRITTEN } else { f64::NAN };
        let y = (0..matrix.rows).map(|_| if self.beta == 0.0 { unread } else { draw() }).collect();
        [x, y]
    }

    /// Compares y with what those should give. `bound` is the error that a row may have.
    pub fn compare(&self, vectors: [&[f64]; 2], y: &[f64], bound: f64) -> Result<()> {
        self.compare_rows(vectors, y, &|_| bound)
    }

    /// The worst-case bound of a long row would pass anything. With signs at random, errors add up
    /// as the root of their count, and so do the partial sums that are rounded.
    pub fn compare_timed(
        &self,
        vectors @ [x, _]: [&[f64]; 2],
        y: &[f64],
        [storage, compute]: [DType; 2],
    ) -> Result<()> {
        self.compare_rows(vectors, y, &|row| {
            let terms = self.matrix.row(row).map(|(column, value)| value * x[column]);
            let roundings = (terms.len() as f64).sqrt();
            let norm = terms.map(|term| term * term).sum::<f64>().sqrt();
            8.0 * rounding_error(storage, norm) + 16.0 * roundings * rounding_error(compute, norm)
        })
    }

    fn compare_rows(
        &self,
        [x, former]: [&[f64]; 2],
        y: &[f64],
        bound: &(dyn Fn(usize) -> f64 + Sync),
    ) -> Result<()> {
        let Case { matrix, alpha, beta, .. } = self;
        let right = expected(matrix, *alpha, x, *beta, former);
        let compare_row = |row: usize| {
            let (found, right) = (y[row], right[row]);
            let bound = bound(row);
            let agrees = found == right
                || (found - right).abs() <= bound
                || (found.is_nan() && right.is_nan());
            ensure!(agrees, "y[{row}] is {found:?}, but should be {right:?} within {bound:e}");
            Ok(())
        };
        let rows = (0..y.len()).into_par_iter().with_min_len(1 << 12);
        rows.map(compare_row).reduce(|| Ok(()), Result::and)
    }
}
