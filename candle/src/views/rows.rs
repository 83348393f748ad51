//! The rows of a layer's input, as a batch of matrices.

use std::cmp::Reverse;

use candle_core::Layout;
use tilebake::{Gemm, Operand};

/// Neighbouring dimensions that one stride walks, with that stride in x and in the contiguous y.
#[derive(Clone, Copy)]
struct Run {
    count: usize,
    x: usize,
    y: usize,
}

/// The product that reads a view in place and writes a contiguous result, if there is one. `plain` is
/// the product over a contiguous copy, and is not empty.
///
/// A product has three runs: its rows, and two levels of batch.
pub(crate) fn product_over(x: &Layout, plain: Gemm) -> Option<Gemm> {
    let (k, is_quantised) = (plain.k(), plain.weights().is_some());
    let k_stride = *x.stride().last()?;
    let is_transposed = k > 1 && k_stride != 1;
    if is_transposed && is_quantised {
        return None;
    }

    // Each matrix of a batch reads the weights anew, so the longest run should be the rows.
    let mut runs = runs(x, plain.n())?;
    runs.sort_by_key(|run| Reverse(run.count));
    let rows = if runs.is_empty() {
        Run { count: 1, x: k, y: plain.n() }
    } else {
        runs.remove(runs.iter().position(|run| !is_transposed || run.x == 1)?)
    };
    let gemm = plain.with_m(rows.count).with_pitch(Operand::D, rows.y);
    let gemm = if is_transposed {
        gemm.with_layout(tilebake::Layout::TT).with_pitch(Operand::A, k_stride)
    } else {
        gemm.with_pitch(Operand::A, rows.x)
    };

    let batch = match runs[..] {
        [] => return Some(gemm),
        [inner] => [Run { count: 1, ..inner }, inner],
        [inner, outer] => [outer, inner],
        _ => return None,
    };
    let gemm = gemm
        .with_batches(batch.map(|run| run.count))
        .with_strides(Operand::A, batch.map(|run| run.x))
        .with_strides(Operand::D, batch.map(|run| run.y));
    // Quantised weights are one matrix for the whole batch already, and take no strides.
    Some(if is_quantised { gemm } else { gemm.with_strides(Operand::B, [0, 0]) })
}

/// Those of all dimensions but the last, innermost first.
fn runs(x: &Layout, n: usize) -> Option<Vec<Run>> {
    let (mut runs, mut y) = (Vec::<Run>::new(), n);
    let dimensions = x.dims().iter().zip(x.stride()).rev().skip(1);
    for (&count, &stride) in dimensions.filter(|&(&count, _)| count > 1) {
        let next_y = y.checked_mul(count)?;
        match runs.last_mut() {
            Some(inner) if inner.x.checked_mul(inner.count) == Some(stride) => inner.count *= count,
            _ => runs.push(Run { count, x: stride, y }),
        }
        y = next_y;
    }
    Some(runs)
}
