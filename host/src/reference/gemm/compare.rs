//! Compares D with what it should hold.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::Case;
use super::expectation::{Column, Expectation, Row};
use super::host::{HostMatrix, products};
use super::operands::HostOperands;
use crate::reference::interval::Interval;
use crate::reference::number;

/// Under a second's worth of multiplies.
pub const THOROUGH: usize = 1 << 28;
/// What an element costs however short its sum is, in multiplies.
const LEAST_COST: usize = 16;
/// The same with an epilogue, which is interpreted.
const LEAST_FUSED_COST: usize = 512;
/// Less work than this, in multiplies, is not worth handing to another thread.
const GRAIN: usize = 1 << 18;
/// The columns that meet a row while it is in the cache.
const COLUMNS_AT_ONCE: usize = 4;

/// What a passed comparison found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verdict {
    /// The elements of D that were compared.
    pub compared: usize,
    /// The greatest distance from the middle of what an element may be before it is rounded.
    pub largest_error: f64,
    /// The largest share of its error bound that an element used.
    pub largest_share: f64,
    /// The elements that the reference could not place within a thousandth, or of 1 if that is more.
    pub vague: usize,
    /// If only some blocks ran, how many.
    pub sampled_blocks: Option<usize>,
}

impl Verdict {
    /// Of two parts. It keeps the earlier error, so the number of threads changes no message.
    fn join(a: Result<Self>, b: Result<Self>) -> Result<Self> {
        let (a, b) = (a?, b?);
        Ok(Self {
            compared: a.compared + b.compared,
            largest_error: a.largest_error.max(b.largest_error),
            largest_share: a.largest_share.max(b.largest_share),
            vague: a.vague + b.vague,
            ..a
        })
    }
}

/// Some blocks of a launch, and what they finish between them.
#[derive(Debug, PartialEq, Eq)]
pub struct Sample {
    pub blocks: Vec<u64>,
    /// The rows and columns of a whole cluster's tile.
    pub tile: [usize; 2],
    /// The product that each finished tile belongs to, in order.
    pub products: Vec<usize>,
}

pub struct Reference<'a> {
    pub case: &'a Case,
    /// As they were before the launch.
    pub operands: &'a HostOperands,
    /// The multiplies that a comparison spends. Beyond them it samples.
    pub budget: usize,
}

/// A rectangle of one product or group, by the rows and columns that D is stored in, before any table of rows.
struct Part {
    product: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Reference<'_> {
    /// Compares all of D.
    pub fn compare(&self, d: &HostMatrix) -> Result<Verdict> {
        let [_, width] = self.sides();
        let whole = |(product, rows)| Part { product, rows, columns: 0..width };
        self.compare_parts(d, self.runs().into_iter().map(whole))
    }

    /// Each product or group, with its rows.
    fn runs(&self) -> Vec<(usize, Range<usize>)> {
        match &self.operands.groups {
            Some(groups) => groups.runs.clone(),
            None => (0..products(&self.case.gemm)).map(|own| (own, 0..self.sides()[0])).collect(),
        }
    }

    /// Compares the elements of `d` that `other` has another value for, as far as the budget goes.
    pub fn compare_differences(&self, d: &HostMatrix, other: &HostMatrix) -> Result<Verdict> {
        let ([_, width], gemm) = (self.sides(), &self.case.gemm);
        let runs = self.runs().into_iter();
        let rows = runs.flat_map(|(product, rows)| rows.map(move |row| (product, row)));
        let rows = rows.filter(|&(product, row)| {
            let bytes = d.placement.bytes(product, self.operands.output_row(row), 0..width);
            width > 0 && d.buffer[bytes.clone()] != other.buffer[bytes]
        });
        let elements = rows.flat_map(|(product, row)| {
            let [own, others] = [d, other].map(|matrix| {
                let bits = matrix.bits(product, self.operands.output_row(row), 0..width);
                bits.map(|bits| number::decode(gemm.output(), bits))
            });
            let columns = own.zip(others).enumerate().filter(|(_, (own, other))| own != other);
            columns.map(move |(j, _)| Part { product, rows: row..row + 1, columns: j..j + 1 })
        });
        let most = (self.budget / gemm.k().max(LEAST_FUSED_COST)).max(1);
        self.compare_parts(d, elements.take(most))
    }

    fn sides(&self) -> [usize; 2] {
        self.operands.d.placement.turn([self.case.gemm.m(), self.case.gemm.n()])
    }

    /// Compares the tiles that were written when only some blocks ran.
    pub fn compare_sample(&self, d: &HostMatrix, sample: &Sample) -> Result<Verdict> {
        let ([all_rows, all_columns], [height, width]) = (self.sides(), sample.tile);
        let differs = |product, row, columns| {
            let bytes = d.placement.bytes(product, self.operands.output_row(row), columns);
            self.operands.d.buffer[bytes.clone()] != d.buffer[bytes]
        };
        let columns = |left: usize| left..all_columns.min(left + width);
        let mut written = BTreeSet::new();
        for product in 0..products(&self.case.gemm) {
            for row in (0..all_rows).filter(|&row| differs(product, row, 0..all_columns)) {
                let lefts = (0..all_columns).step_by(width);
                let lefts = lefts.filter(|&left| differs(product, row, columns(left)));
                written.extend(lefts.map(|left| (product, row - row % height, left)));
            }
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
            rows: top..all_rows.min(top + height),
            columns: columns(left),
        });
        Ok(Verdict { sampled_blocks: Some(sample.blocks.len()), ..self.compare_parts(d, tiles)? })
    }

    fn compare_parts(&self, d: &HostMatrix, parts: impl Iterator<Item = Part>) -> Result<Verdict> {
        let parts: Vec<_> = parts.collect();
        let elements = (self.budget / parts.len().max(1) / self.element_cost()).max(4);
        let expectation = Expectation::new(self.case, self.operands)?;
        parts
            .into_par_iter()
            .filter(|part| !part.rows.is_empty() && !part.columns.is_empty())
            .map(|part| {
                let rows =
                    part.rows.clone().into_par_iter().with_min_len(GRAIN / part.columns.len());
                rows.map(|row| self.check_written(d, &expectation, &part, row))
                    .reduce(|| Ok(()), Result::and)?;
                self.compare_part(d, &expectation, part, elements)
            })
            .reduce(|| Ok(Verdict::default()), Verdict::join)
    }

    /// In multiplies.
    fn element_cost(&self) -> usize {
        let gemm = &self.case.gemm;
        gemm.k().max(if gemm.epilogue().is_none() { LEAST_COST } else { LEAST_FUSED_COST })
    }

    /// Looks at every element of a row, however few there is time to compare.
    fn check_written(
        &self,
        d: &HostMatrix,
        expectation: &Expectation<'_>,
        part: &Part,
        row: usize,
    ) -> Result<()> {
        let (output, product) = (self.case.gemm.output(), part.product);
        let bits = d.bits(product, self.operands.output_row(row), part.columns.clone());
        let elements = part.columns.clone().zip(bits);
        for (column, bits) in elements.filter(|&(_, bits)| number::is_poison(output, bits)) {
            let ([i, j], got) = (d.placement.turn([row, column]), number::decode(output, bits));
            let (a, b) = (expectation.row(product, i), expectation.column(product, j));
            ensure!(
                self.rounded(expectation.element(product, &a, &b)?).contains(got),
                "{} is {got}: it was not written, or is made of what should not be read",
                self.name(product, i, j),
            );
        }
        Ok(())
    }

    /// Compares about this many elements, on a grid that includes the corners.
    fn compare_part(
        &self,
        d: &HostMatrix,
        expectation: &Expectation<'_>,
        Part { product, rows, columns }: Part,
        elements: usize,
    ) -> Result<Verdict> {
        let (rows, columns) =
            if d.placement.transposed { (columns, rows) } else { (rows, columns) };
        let row_count = rows.len().min(elements.isqrt().max(elements / columns.len()));
        let (rows, columns) = (spread(rows, row_count), spread(columns, elements / row_count));
        let lines = GRAIN / self.element_cost();
        let a_rows = rows.par_iter().with_min_len(lines).map(|&i| expectation.row(product, i));
        let a_rows: Vec<_> = a_rows.collect();
        let compare_columns = |columns: &[usize]| {
            let b_columns: Vec<_> =
                columns.iter().map(|&j| expectation.column(product, j)).collect();
            let compare_rows = |a_rows: &[Row]| {
                let mut verdict = Verdict::default();
                for (a, b) in a_rows.iter().flat_map(|a| b_columns.iter().map(move |b| (a, b))) {
                    self.compare_element(d, expectation, product, (a, b), &mut verdict)?;
                }
                Ok(verdict)
            };
            let chunks = a_rows.par_chunks(lines.max(1));
            chunks.map(compare_rows).reduce(|| Ok(Verdict::default()), Verdict::join)
        };
        let chunks =
            columns.par_chunks(COLUMNS_AT_ONCE).with_min_len(lines / COLUMNS_AT_ONCE / rows.len());
        chunks.map(compare_columns).reduce(|| Ok(Verdict::default()), Verdict::join)
    }

    fn compare_element(
        &self,
        d: &HostMatrix,
        expectation: &Expectation<'_>,
        product: usize,
        (a, b): (&Row, &Column),
        verdict: &mut Verdict,
    ) -> Result<()> {
        let exact = expectation.element(product, a, b)?;
        let (got, want) = (d.get(product, self.operands.output_row(a.i), b.j), self.rounded(exact));
        ensure!(
            want.contains(got),
            "{} is {got:?}, but should be {want}",
            self.name(product, a.i, b.j)
        );
        verdict.compared += 1;
        verdict.vague += usize::from(exact.ends().is_some_and(|[low, high]| {
            low != high && high - low > 1e-3 * low.abs().min(high.abs()).max(1.0)
        }));
        if let Some((middle, radius)) = exact.ball().filter(|_| got.is_finite()) {
            let error = (got - middle).abs();
            let rounding = number::rounding_error(d.placement.dtype, middle.abs() + radius);
            verdict.largest_error = verdict.largest_error.max(error);
            verdict.largest_share = verdict.largest_share.max(error / (radius + rounding));
        }
        Ok(())
    }

    fn rounded(&self, value: Interval) -> Interval {
        value.rounded(|x| number::round(self.case.gemm.output(), x))
    }

    fn name(&self, product: usize, i: usize, j: usize) -> String {
        match products(&self.case.gemm) {
            1 if self.operands.groups.is_some() => {
                format!("D[{}, {j}] of group {product}", self.operands.output_row(i))
            }
            1 => format!("D[{i}, {j}]"),
            _ => format!("D[{i}, {j}] of product {product}"),
        }
    }
}

/// All of a range, or `count` evenly spaced members that include both of its ends.
fn spread(range: Range<usize>, count: usize) -> Vec<usize> {
    let count = count.max(2).min(range.len());
    (0..count).map(|index| range.start + index * (range.len() - 1) / (count - 1).max(1)).collect()
}
