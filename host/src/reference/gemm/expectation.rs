//! What each element of D may be, from the operands as they were before the launch.

use anyhow::Result;
use tilebake::{Math, Operand, Scaling, Weights};

use super::Case;
use super::element::{self, Line};
use super::host::HostMatrix;
use super::operands::HostOperands;
use crate::reference::formula::{Formula, Input};
use crate::reference::interval::Interval;
use crate::reference::number;

pub struct Expectation<'a> {
    case: &'a Case,
    operands: &'a HostOperands,
    epilogue: Option<Formula>,
}

/// Row `i` of A.
pub struct Row {
    pub i: usize,
    line: Line,
}

/// Column `j` of B, and of a second B.
pub struct Column {
    pub j: usize,
    first: Line,
    second: Option<Line>,
}

impl<'a> Expectation<'a> {
    pub fn new(case: &'a Case, operands: &'a HostOperands) -> Result<Self> {
        let epilogue = (!case.gemm.epilogue().is_none()).then(|| Formula::new(&case.gemm));
        Ok(Self { case, operands, epilogue: epilogue.transpose()? })
    }

    pub fn row(&self, product: usize, i: usize) -> Row {
        let stored = self.operands.groups.as_ref().map_or(i, |groups| groups.input_row(i));
        let mut values = self.operands.matrix(Operand::A).row(product, stored);
        let gemm = &self.case.gemm;
        if gemm.math() == Math::Int8 && !matches!(gemm.weights(), Some(Weights::E4m3(_))) {
            values.chunks_mut(32).for_each(round_to_int8);
        }
        Row { i, line: self.line(values, Operand::ScaleA, product, stored) }
    }

    pub fn column(&self, product: usize, j: usize) -> Column {
        let is_blocked = self.case.gemm.scaling() == Scaling::Block;
        let scale_row = if is_blocked { j / Scaling::BLOCK as usize } else { j };
        let line = |values, scales| {
            let group = self.case.gemm.groups().map_or(0, |_| product);
            if let Some(weights) = self.operands.checkpoints(values).nth(group) {
                return Some(Line::of_weights(self.case, weights, j));
            }
            Some(self.line(
                self.operands.input(values)?.column(product, j),
                scales,
                product,
                scale_row,
            ))
        };
        let first = line(Operand::B, Operand::ScaleB).expect("every product has a B");
        Column { j, first, second: line(Operand::SecondB, Operand::SecondScaleB) }
    }

    fn line(&self, values: Vec<f64>, scales: Operand, product: usize, scale_row: usize) -> Line {
        let gemm = &self.case.gemm;
        let row = if gemm.scaling() == Scaling::Tensor { 0 } else { scale_row };
        let scales = self.operands.input(scales).map_or(vec![1.0], |all| all.row(product, row));
        Line::new(gemm, values, scales)
    }

    /// The element where a row and a column meet, before it is rounded.
    pub fn element(&self, product: usize, a: &Row, b: &Column) -> Result<Interval> {
        let (operands, i, j) = (self.operands, a.i, b.j);
        let before = |matrix: &HostMatrix| matrix.get(product, operands.output_row(i), j);
        if operands.skips(i) {
            return Ok(Interval::point(before(&operands.d)));
        }
        let c = before(operands.input(Operand::C).unwrap_or(&operands.d));
        let sum = |b| element::expected(self.case, &a.line, b, c);
        let Some(epilogue) = &self.epilogue else { return Ok(sum(&b.first)) };

        let i = operands.groups.as_ref().map_or(i, |groups| groups.slot(i));
        let element = |operand, i, j| Interval::point(operands.matrix(operand).get(product, i, j));
        epilogue.evaluate(|input| match input {
            Input::Product(operand) => {
                let second = b.second.as_ref().filter(|_| operand == Operand::SecondB);
                let (sum, output) = (sum(second.unwrap_or(&b.first)), self.case.gemm.output());
                if self.case.unfused { sum.rounded(|x| number::round(output, x)) } else { sum }
            }
            Input::PerRow(operand) => element(operand, 0, i),
            Input::PerColumn(operand) => element(operand, 0, j),
            Input::Matrix(operand) => element(operand, i, j),
            Input::Scalar(operand) => Interval::point(operands.scalar(operand)),
            Input::C => Interval::point(c),
            Input::Row => Interval::point(i as f64),
            Input::Column => Interval::point(j as f64),
            Input::Argument(_) | Input::Index | Input::Element(..) => Interval::EMPTY,
        })
    }
}

/// The largest magnitude becomes 127. The codes are worked out in f32, since that decides ties.
fn round_to_int8(block: &mut [f64]) {
    let most = block.iter().fold(1e-30, |most, value| value.abs().max(most));
    let factor = 127.0 / most as f32;
    for value in block {
        *value = f64::from((*value as f32 * factor).round_ties_even()) * most / 127.0;
    }
}
