//! What a transform's outputs should hold.

use std::ops::Range;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use tilebake::{Role, Transform};
use tilebake_dispatch::internal::Placement;

use super::Case;
use super::items::{Items, in_pairs, partner};
use crate::reference::formula::{Formula, Input};
use crate::reference::interval::Interval;
use crate::reference::number;

#[derive(Clone, Copy)]
pub enum Argument {
    /// By its place among the buffers.
    Buffer(usize, Role),
    Scalar(f64),
}

/// All that the host knows of a launch, which threads can share.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub case: &'a Case,
    pub transform: Transform,
    /// Without rows, each item counts as a row of its own.
    pub columns: usize,
    /// The outputs are the first.
    pub buffers: &'a [Items],
    pub arguments: &'a [Argument],
    /// Whether a peer has written the outputs.
    pub is_peers: bool,
}

/// Some of an output's elements after the launch.
struct Found {
    first: usize,
    values: Vec<f64>,
}

impl Operands<'_> {
    /// Compares whole rows with the closure as the host evaluates it. What lies between them, or is
    /// skipped, must be as it was.
    pub fn compare(self, rows: Range<usize>) -> Result<()> {
        let (columns, formula) = (self.columns, Formula::of_transform(self.transform)?);
        let read = |output: &Items| {
            let elements = output.elements_of(&in_pairs(&rows));
            Ok(Found { first: elements.start, values: output.read(&elements)? })
        };
        let found = self.buffers[..self.transform.outputs()]
            .iter()
            .map(read)
            .collect::<Result<Vec<_>>>()?;
        let compare_row = |row: usize| {
            let input = |column, input| Interval::point(self.value(row, column, input));
            let expected = formula.evaluate_row(columns, input)?;
            (0..).zip(expected).zip(&found).try_for_each(|((output, expected), found)| {
                self.compare_row((row, output), &expected, found)
            })
        };
        let rows = rows.into_par_iter().with_min_len(1024 / columns);
        rows.map(compare_row).reduce(|| Ok(()), Result::and)
    }

    fn compare_row(
        self,
        (row, output): (usize, usize),
        expected: &[Interval],
        found: &Found,
    ) -> Result<()> {
        let buffer = &self.buffers[output];
        let dtype = buffer.content.dtype;
        let (stored, written) = match self.transform.placement(output) {
            Placement::Dense | Placement::Matrix => (row, self.columns),
            Placement::PerRow => (row, 1),
            Placement::Indexed if self.is_skipped(row) => (partner(row), 0),
            Placement::Indexed => (partner(row), self.columns),
        };
        for (column, element) in buffer.elements_of(&(stored..stored + 1)).enumerate() {
            let found = found.values[element - found.first];
            if column >= written {
                let before = Interval::point(buffer.value(self.case, element));
                ensure!(before.contains(found), "element {element} of output {output} was written");
                continue;
            }
            let mut expected = expected[column].rounded(|x| number::round(dtype, x));
            if let (true, Some((middle, _))) = (self.is_peers, expected.ball()) {
                // A peer may fuse operations, and has approximations of its own.
                let error = 4.0 * number::rounding_error(dtype, self.magnitude(row, column));
                expected = Interval::around(middle, error);
            }
            let item = row * self.columns + column;
            ensure!(
                expected.contains(found),
                "item {item} of output {output} is {found:?}, but should be {expected}"
            );
        }
        Ok(())
    }

    fn is_skipped(self, row: usize) -> bool {
        let index = |table| self.value(row, 0, Input::Argument(table));
        self.transform.expression().row_indices.map(index) != Some(partner(row) as f64)
    }

    /// The sum of the magnitudes of an item's arguments.
    fn magnitude(self, row: usize, column: usize) -> f64 {
        (0..self.arguments.len())
            .map(|nth| self.value(row, column, Input::Argument(nth)).abs())
            .sum()
    }

    fn value(self, row: usize, column: usize, input: Input) -> f64 {
        let (parameter, element) = match input {
            Input::Argument(parameter) => (parameter, None),
            Input::Element(parameter, element) => (parameter, usize::try_from(element).ok()),
            Input::Row => return row as f64,
            Input::Column => return column as f64,
            Input::Index => return (row * self.columns + column) as f64,
            Input::Product(_)
            | Input::PerRow(_)
            | Input::PerColumn(_)
            | Input::Matrix(_)
            | Input::Scalar(_)
            | Input::C => unreachable!("only an epilogue has {input:?}"),
        };
        let (place, item) = match self.arguments[parameter] {
            Argument::Scalar(value) => return value,
            Argument::Buffer(place, Role::Table) => {
                (place, element.filter(|&element| element < self.case.table_len))
            }
            Argument::Buffer(place, Role::PerRow) => (place, Some(row)),
            Argument::Buffer(place, Role::PerColumn) => (place, Some(column)),
            Argument::Buffer(place, _) => {
                (place, Some(row * self.buffers[place].content.pitch + column))
            }
        };
        item.map_or(0.0, |item| self.buffers[place].value(self.case, item))
    }
}
