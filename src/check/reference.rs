//! What D should hold, in f64, and how far from that it may be.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use tilebake::Tile;

use super::Case;
use super::host::{HostMatrix, Number};

/// About a second's worth of multiplies.
pub const THOROUGH: usize = 1 << 28;

/// What a passed comparison found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verdict {
    /// The elements of D that were compared.
    pub compared: usize,
    pub largest_error: f64,
    /// The largest share of its error bound that an element used.
    pub largest_share: f64,
}

pub struct Reference<'a, T, U> {
    pub case: &'a Case,
    pub a: &'a HostMatrix<T>,
    pub b: &'a HostMatrix<T>,
    pub c: &'a HostMatrix<U>,
    /// The multiplies that a comparison spends. Beyond them it samples.
    pub budget: usize,
}

impl<T: Number, U: Number> Reference<'_, T, U> {
    /// Compares all of D.
    pub fn compare(&self, d: &HostMatrix<U>) -> Result<Verdict> {
        let (m, n) = (self.case.gemm.m(), self.case.gemm.n());
        let mut verdict = Verdict::default();
        self.compare_part(d, 0..m, 0..n, self.budget, &mut verdict)?;
        Ok(verdict)
    }

    /// Compares the tiles that were written when only this many blocks ran.
    pub fn compare_tiles(&self, d: &HostMatrix<U>, tile: Tile, blocks: usize) -> Result<Verdict> {
        let (m, n) = (self.case.gemm.m(), self.case.gemm.n());
        let mut verdict = Verdict::default();
        let spans = |end: usize, side: u32| {
            (0..end).step_by(side as usize).map(move |start| start..end.min(start + side as usize))
        };
        let written: Vec<_> = spans(m, tile.m)
            .flat_map(|rows| spans(n, tile.n).map(move |columns| (rows.clone(), columns)))
            .filter(|(rows, columns)| places(rows, columns).any(|(i, j)| !d.get(i, j).is_nan()))
            .collect();
        ensure!(written.len() == blocks, "{blocks} blocks wrote to {} tiles", written.len());
        for (rows, columns) in written {
            self.compare_part(d, rows, columns, self.budget / blocks, &mut verdict)?;
        }
        Ok(verdict)
    }

    fn compare_part(
        &self,
        d: &HostMatrix<U>,
        rows: Range<usize>,
        columns: Range<usize>,
        budget: usize,
        verdict: &mut Verdict,
    ) -> Result<()> {
        if rows.is_empty() || columns.is_empty() {
            return Ok(());
        }
        if let Some((i, j)) = places(&rows, &columns).find(|&(i, j)| d.get(i, j).is_nan()) {
            bail!("D[{i}, {j}] is NaN: it was not written, or is made of what should not be read");
        }
        let gemm = &self.case.gemm;
        let elements = (budget / gemm.k().max(1)).max(4);
        let row_count = rows.len().min(elements.isqrt().max(elements / columns.len()));
        let a_rows: Vec<_> = spread(rows, row_count)
            .map(|i| (i, self.a.line(i, gemm.layout().transposes_a())))
            .collect();
        for j in spread(columns, elements / row_count) {
            let b_column = self.b.line(j, !gemm.layout().transposes_b());
            for &(i, ref a_row) in &a_rows {
                let (want, bound) = self.expected(a_row, &b_column, self.c.get(i, j));
                let got = d.get(i, j);
                let error = if got == want { 0.0 } else { (got - want).abs() };
                ensure!(
                    error <= bound,
                    "D[{i}, {j}] is {got}, but should be {want} within {bound:.1e}"
                );
                verdict.compared += 1;
                verdict.largest_error = verdict.largest_error.max(error);
                verdict.largest_share = verdict.largest_share.max(error / bound);
            }
        }
        Ok(())
    }

    /// One element of D, and the most that a right kernel can differ from it.
    fn expected(&self, a_row: &[f32], b_column: &[f32], c: f64) -> (f64, f64) {
        let gemm = &self.case.gemm;
        let (alpha, beta) = (f64::from(gemm.alpha() as f32), f64::from(gemm.beta() as f32));
        let (mut value, mut magnitude) = (0.0, 0.0);
        if alpha != 0.0 && gemm.k() != 0 {
            for (&a, &b) in a_row.iter().zip(b_column) {
                let product = f64::from(a) * f64::from(b);
                (value, magnitude) = (value + product, magnitude + product.abs());
            }
            (value, magnitude) = (value * alpha, magnitude * alpha.abs());
        }
        if beta != 0.0 {
            (value, magnitude) = (value + beta * c, magnitude + (beta * c).abs());
        }
        if self.case.fill.is_exact() {
            return (U::round(value as f32).widen(), 0.0);
        }
        // Products are exact. A tensor core adds four or more at a time, and truncates each of them
        // and then their sum: every such step loses under one f32 ulp of a partial sum, which
        // `magnitude` bounds. Scaling and adding C round twice more, and the store once.
        let steps = (gemm.k() + 2 * gemm.k().div_ceil(4) + 2) as f64;
        let summing = (steps * f64::from(f32::EPSILON)).exp_m1() * magnitude;
        (value, summing + U::UNIT_ROUNDOFF * (value.abs() + summing) + U::SMALLEST)
    }
}

fn places(rows: &Range<usize>, columns: &Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    rows.clone().flat_map(|i| columns.clone().map(move |j| (i, j)))
}

/// All of a range, or `count` evenly spaced members that include both of its ends.
fn spread(range: Range<usize>, count: usize) -> impl Iterator<Item = usize> {
    let count = count.max(2).min(range.len());
    (0..count).map(move |index| range.start + index * (range.len() - 1) / (count - 1).max(1))
}
