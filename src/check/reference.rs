//! Compares D with what it should hold.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use tilebake::Scaling;

use super::element::{self, Line};
use super::host::{HostMatrix, HostOperands, products};
use super::sample::Sample;
use super::{Case, number};

/// Under a second's worth of multiplies.
pub const THOROUGH: usize = 1 << 28;
/// What an element costs however short its sum is, in multiplies.
const LEAST_COST: usize = 16;

/// What a passed comparison found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verdict {
    /// The elements of D that were compared.
    pub compared: usize,
    pub largest_error: f64,
    /// The largest share of its error bound that an element used.
    pub largest_share: f64,
    /// If only some blocks ran, how many.
    pub sampled_blocks: Option<usize>,
}

pub struct Reference<'a> {
    pub case: &'a Case,
    /// As they were before the launch.
    pub operands: &'a HostOperands,
    /// The multiplies that a comparison spends. Beyond them it samples.
    pub budget: usize,
}

/// A rectangle of one product's D.
struct Part {
    product: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Reference<'_> {
    /// Compares all of D.
    pub fn compare(&self, d: &HostMatrix) -> Result<Verdict> {
        let gemm = &self.case.gemm;
        let whole = |product| Part { product, rows: 0..gemm.m(), columns: 0..gemm.n() };
        self.compare_parts(d, (0..products(gemm)).map(whole))
    }

    /// Compares the tiles that were written when only some blocks ran.
    pub(super) fn compare_sample(&self, d: &HostMatrix, sample: &Sample) -> Result<Verdict> {
        let (gemm, before, [height, width]) = (&self.case.gemm, &self.operands.d, sample.tile);
        let differs = |bytes: Range<usize>| before.buffer[bytes.clone()] != d.buffer[bytes];
        let columns = |left: usize| left..gemm.n().min(left + width);
        let mut written = BTreeSet::new();
        for (product, row, _) in d.placement.rows().filter(|(.., bytes)| differs(bytes.clone())) {
            let lefts = (0..gemm.n()).step_by(width);
            let lefts =
                lefts.filter(|&left| differs(d.placement.bytes(product, row, columns(left))));
            written.extend(lefts.map(|left| (product, row - row % height, left)));
        }

        let found: Vec<_> = written.iter().map(|&(product, ..)| product).collect();
        ensure!(
            found == sample.products,
            "{} blocks should finish {} tiles, but wrote to {}, or to those of other products",
            sample.blocks.len(),
            sample.products.len(),
            found.len()
        );
        let tiles = written.into_iter().map(|(product, top, left)| Part {
            product,
            rows: top..gemm.m().min(top + height),
            columns: columns(left),
        });
        Ok(Verdict { sampled_blocks: Some(sample.blocks.len()), ..self.compare_parts(d, tiles)? })
    }

    fn compare_parts(
        &self,
        d: &HostMatrix,
        parts: impl ExactSizeIterator<Item = Part>,
    ) -> Result<Verdict> {
        let elements = self.budget / parts.len().max(1) / self.case.gemm.k().max(LEAST_COST);
        let mut verdict = Verdict::default();
        for part in parts.filter(|part| !part.rows.is_empty() && !part.columns.is_empty()) {
            self.check_written(d, &part)?;
            self.compare_part(d, part, elements.max(4), &mut verdict)?;
        }
        Ok(verdict)
    }

    fn check_written(&self, d: &HostMatrix, part: &Part) -> Result<()> {
        let output = self.case.gemm.output();
        for i in part.rows.clone() {
            let mut row = d.bits(part.product, i, part.columns.clone());
            if let Some(offset) = row.position(|bits| number::is_poison(output, bits)) {
                let (product, j) = (part.product, part.columns.start + offset);
                bail!(
                    "{} is {}: it was not written, or is made of what should not be read",
                    self.name(product, i, j),
                    d.get(product, i, j)
                );
            }
        }
        Ok(())
    }

    /// Compares about this many elements, on a grid that includes the corners.
    fn compare_part(
        &self,
        d: &HostMatrix,
        Part { product, rows, columns }: Part,
        elements: usize,
        verdict: &mut Verdict,
    ) -> Result<()> {
        let c = self.operands.c.as_ref().unwrap_or(&self.operands.d);
        let row_count = rows.len().min(elements.isqrt().max(elements / columns.len()));
        let a_rows: Vec<_> = spread(rows, row_count).map(|i| (i, self.a_row(product, i))).collect();
        for j in spread(columns, elements / row_count) {
            let b_column = self.b_column(product, j);
            for &(i, ref a_row) in &a_rows {
                let (want, bound) =
                    element::expected(self.case, a_row, &b_column, c.get(product, i, j));
                let got = d.get(product, i, j);
                let error = if got == want { 0.0 } else { (got - want).abs() };
                ensure!(
                    error <= bound,
                    "{} is {got}, but should be {want} within {bound:.1e}",
                    self.name(product, i, j)
                );
                verdict.compared += 1;
                verdict.largest_error = verdict.largest_error.max(error);
                verdict.largest_share = verdict.largest_share.max(error / bound);
            }
        }
        Ok(())
    }

    fn a_row(&self, product: usize, i: usize) -> Line {
        let transposed = self.case.gemm.layout().transposes_a();
        self.line(self.operands.a.line(product, i, transposed), 0, product, i)
    }

    fn b_column(&self, product: usize, j: usize) -> Line {
        let gemm = &self.case.gemm;
        let values = self.operands.b.line(product, j, !gemm.layout().transposes_b());
        let sharing = if gemm.scaling() == Scaling::Block { Scaling::BLOCK as usize } else { 1 };
        self.line(values, 1, product, j / sharing)
    }

    fn line(&self, values: Vec<f32>, factor: usize, product: usize, scale_row: usize) -> Line {
        let gemm = &self.case.gemm;
        let row = if gemm.scaling() == Scaling::Tensor { 0 } else { scale_row };
        let scales = match &self.operands.scales {
            Some(scales) => scales[factor].line(product, row, false),
            None => vec![1.0],
        };
        Line::new(gemm.math(), values, scales)
    }

    fn name(&self, product: usize, i: usize, j: usize) -> String {
        match products(&self.case.gemm) {
            1 => format!("D[{i}, {j}]"),
            _ => format!("D[{i}, {j}] of product {product}"),
        }
    }
}

/// All of a range, or `count` evenly spaced members that include both of its ends.
fn spread(range: Range<usize>, count: usize) -> impl Iterator<Item = usize> {
    let count = count.max(2).min(range.len());
    (0..count).map(move |index| range.start + index * (range.len() - 1) / (count - 1).max(1))
}
