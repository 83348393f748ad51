//! What each row of an SpMV should be.

mod case;
mod vectors;

use rayon::prelude::*;

pub use self::case::{Case, Values};
use super::number::compensated_sum;
use crate::sparse::Matrix;

/// Each row of alpha A x + beta y, as if in twice the precision of f64.
pub fn expected(matrix: &Matrix, alpha: f64, x: &[f64], beta: f64, y: &[f64]) -> Vec<f64> {
    let row = |pairs: &mut (Vec<f64>, Vec<f64>), row: usize| {
        pairs.0.clear();
        pairs.1.clear();
        pairs.extend(matrix.row(row).map(|(column, value)| (value, x[column])));
        let addend = if beta == 0.0 { 0.0 } else { beta * y[row] };
        let sum = if alpha == 0.0 { 0.0 } else { compensated_sum(&pairs.0, &pairs.1) };
        alpha.mul_add(sum, addend)
    };
    (0..matrix.rows).into_par_iter().with_min_len(1 << 12).map_init(Default::default, row).collect()
}
