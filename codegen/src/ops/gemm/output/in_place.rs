//! Finishing a warp's sums in their own registers, for a store that takes them as they lie.

use super::{Axis, Line, Output, Source, has_row_scales};
use crate::tiles::{Accumulator, Point};

/// ptxas starts all the work that it can see, and then spills. It sees no further than a branch, so
/// one comes after this many elements, or this many loads for their columns.
const GROUP_ELEMENTS: usize = 32;
const GROUP_LOADS: usize = 16;

impl<'k> Output<'k> {
    /// For a product with no C, whose epilogue is not [scattered](super::is_scattered).
    pub(in crate::ops::gemm) fn finish_in_place(
        &self,
        corner: Point<'k>,
        products: &[Accumulator<'k>],
    ) -> Accumulator<'k> {
        let (signature, alpha) = (self.gemm.config.signature, self.alphas[0]);
        let results = products[0].reused_for(alpha.dtype);
        if signature.epilogue.is_none()
            && !has_row_scales(signature)
            && signature.dtype.sum_type() == alpha.dtype
        {
            let scale =
                || Accumulator::registers(products).into_iter().for_each(|sum| sum.scale(alpha));
            self.k.when(!alpha.eq(1.0), scale);
            return results;
        }
        let first = results.arrangement.first();
        let first = corner.plus(first.row, first.column);
        let rows: Vec<_> = results
            .lane_rows()
            .flat_map(|below| self.lines(Axis::Rows, (first.row, below), 1))
            .collect();
        let columns: Vec<_> = results.lane_columns().enumerate().collect();
        let width = (GROUP_ELEMENTS / rows.len()).min(GROUP_LOADS / self.loads_per_column().max(1));
        let groups: Vec<_> = columns.chunks(width.next_multiple_of(2).max(2)).collect();
        let tile = Tile { output: self, corner, first, rows, products, results: &results };
        tile.finish(&groups, &tile.load(groups[0]));
        results
    }

    fn loads_per_column(&self) -> usize {
        let signature = self.gemm.config.signature;
        let vectors =
            self.sources.iter().filter(|source| matches!(source, Source::Vector(Axis::Columns, _)));
        vectors.count() + if has_row_scales(signature) { signature.products() as usize } else { 0 }
    }
}

/// Some of a lane's columns: the number of each, and how far it lies from the lane's first.
type Group<'a> = &'a [(usize, u32)];

struct Tile<'a, 'k> {
    output: &'a Output<'k>,
    corner: Point<'k>,
    /// This lane's first element.
    first: Point<'k>,
    rows: Vec<Line<'k>>,
    products: &'a [Accumulator<'k>],
    results: &'a Accumulator<'k>,
}

impl<'k> Tile<'_, 'k> {
    fn load(&self, group: Group<'_>) -> Vec<Line<'k>> {
        group
            .iter()
            .flat_map(|&(_, right)| self.output.lines(Axis::Columns, (self.first.column, right), 1))
            .collect()
    }

    /// `columns` are those of the first group. Each group's work covers the next one's loads.
    fn finish(&self, groups: &[Group<'_>], columns: &[Line<'k>]) {
        let (output, next) = (self.output, groups.get(1).map(|next| (next[0].1, self.load(next))));
        for (&(j, _), column) in groups[0].iter().zip(columns) {
            for (i, row) in self.rows.iter().enumerate() {
                let scaled = |product: usize| {
                    output.scaled(product, self.products[product].at(i, j).peek(), row, column)
                };
                self.results.at(i, j).set(output.evaluate(row, column, scaled));
            }
        }
        if let Some((right, columns)) = next {
            let is_inside = output.d.masked(output.k).columns.covers(self.corner.column + right);
            output.k.when(is_inside, || self.finish(&groups[1..], &columns));
        }
    }
}
