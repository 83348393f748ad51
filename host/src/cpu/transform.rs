//! A transform's slices, and what its outputs should hold.

use std::ptr;

use anyhow::{Result, ensure};
use fastrand::Rng;
use tilebake::cpu::__private::run_raw;
use tilebake::cpu::Cpu;
use tilebake::{DType, Role, Transform};
use tilebake_dispatch::internal::{Elements, Extent, Given, Placement};

use crate::cpu::HostBuffer;
use crate::reference::formula::{Formula, Input};
use crate::reference::interval::Interval;
use crate::reference::number;

/// Inputs repeat after so many items. It is prime, so no power of two in a wrong address is hidden.
const PERIOD: usize = 65521;
/// Some indices fall inside it and some outside.
const TABLE_LEN: usize = 1000;
/// Beyond this, only some rows are compared.
const MOST_COMPARED: usize = 1 << 16;
const EXTREMES: [f64; 9] = [-100.0, -14.0, 11.0, 100.0, 0.0, -0.0, f64::NAN, f64::INFINITY, 1e-30];

#[derive(Clone, Copy)]
pub struct Case {
    pub rows: usize,
    pub columns: usize,
    /// The items after each row, in every buffer that can have a pitch.
    pub gap: usize,
    /// Whether the first input that can be is also the first output.
    pub in_place: bool,
    /// Whether floats are now and then huge, infinite or NaN.
    pub extremes: bool,
    /// Whether all values are small integers.
    pub is_whole: bool,
}

impl Case {
    pub fn new(rows: usize, columns: usize) -> Self {
        Self { rows, columns, gap: 0, in_place: false, extremes: false, is_whole: false }
    }

    fn draw(&self, dtype: DType, rng: &mut Rng) -> f64 {
        let value = match number::is_integer(dtype) {
            _ if self.is_whole => rng.i8(-3..=3).into(),
            true => rng.i8(-2..).into(),
            false if self.extremes && rng.bool() => EXTREMES[rng.usize(..EXTREMES.len())],
            false => 8.0 * rng.f64() - 4.0,
        };
        number::round(dtype, value)
    }
}

/// One parameter's values, which repeat, and how the call gives them.
struct Argument {
    values: Vec<f64>,
    given: Given,
    buffer: Option<HostBuffer>,
}

pub struct Fixture {
    pub transform: Transform,
    arguments: Vec<Argument>,
    /// Each with a guard of one item at its end.
    outputs: Vec<(Elements, HostBuffer)>,
    /// The bytes that the first output had, if it is in place.
    former: Option<HostBuffer>,
}

impl Fixture {
    pub fn new(entry: Transform, case: Case) -> Self {
        let transform = sized(entry, case);
        let output = |number| {
            let (dtype, len) = (transform.output_dtype(number)?, transform.output_len(number));
            let poison = vec![number::poison(dtype); PERIOD];
            Some((
                Elements { dtype, len },
                HostBuffer::repeating(&poison, (len + 1) * dtype.bytes()),
            ))
        };
        let outputs = (0..).map_while(output).collect();
        let mut fixture = Self { transform, arguments: Vec::new(), outputs, former: None };
        for (number, parameter) in transform.parameters().iter().enumerate() {
            let dtype = transform.parameter_dtype(parameter);
            let role = parameter.role();
            let len =
                if role == Role::Table { TABLE_LEN } else { transform.parameter_len(parameter) };
            let mut rng = Rng::with_seed(number as u64).fork();
            let values = Vec::from_iter((0..len.clamp(1, PERIOD)).map(|at| {
                if Some(number) == transform.expression().row_indices {
                    // They fall, and the first and the last are outside.
                    number::round(dtype, len as f64 - 2.0 - at as f64)
                } else {
                    Case { extremes: case.extremes && role != Role::Scalar, ..case }
                        .draw(dtype, &mut rng)
                }
            }));
            let period = number::to_bytes(dtype, values.iter().copied());
            let buffer = HostBuffer::repeating(&period, len * dtype.bytes());
            let (first, bytes) = &mut fixture.outputs[0];
            let can_be_in_place =
                first.dtype == dtype && transform.check_in_place(parameter, 0).is_ok();
            let (given, buffer) = if role == Role::Scalar {
                (Given::Float(values[0]), None)
            } else if case.in_place && can_be_in_place && fixture.former.is_none() {
                bytes.bytes_mut()[..len * dtype.bytes()].copy_from_slice(buffer.bytes());
                fixture.former = Some(bytes.clone());
                (Given::InPlace(0), None)
            } else {
                (Given::Buffer(Elements { dtype, len }), Some(buffer))
            };
            fixture.arguments.push(Argument { values, given, buffer });
        }
        fixture
    }

    pub fn run(&mut self, cpu: &Cpu) -> Result<()> {
        let start =
            |own: &Argument| own.buffer.as_ref().map_or(ptr::null(), |own| own.bytes().as_ptr());
        let arguments = Vec::from_iter(self.arguments.iter().map(|own| (own.given, start(own))));
        let outputs = self
            .outputs
            .iter_mut()
            .map(|(elements, own)| (*elements, own.bytes_mut().as_mut_ptr()));
        // SAFETY: each buffer has the elements that are given for it, and the outputs are borrowed.
        Ok(unsafe {
            run_raw(&cpu.plan_transform(self.transform)?, &arguments, &Vec::from_iter(outputs))
        }?)
    }

    pub fn has_the_bits_of(&self, other: &Self) -> bool {
        self.outputs.iter().zip(&other.outputs).all(|(own, other)| own.1 == other.1)
    }

    /// With the closure as the host evaluates it. What no row writes must be as it was.
    pub fn compare(&self) -> Result<()> {
        let transform = self.transform;
        let formula = Formula::of_transform(transform)?;
        let step = transform.len().div_ceil(MOST_COMPARED).max(1);
        let mut unwritten = Vec::from_iter(
            self.outputs.iter().map(|(own, _)| vec![true; if step == 1 { own.len + 1 } else { 0 }]),
        );
        for row in (0..transform.rows()).rev().step_by(step) {
            let input = |column, input| Interval::point(self.value(row, column, input));
            for (number, expected) in
                formula.evaluate_row(transform.columns(), input)?.iter().enumerate()
            {
                let (Elements { dtype, .. }, buffer) = &self.outputs[number];
                let Some(stored) = self.stored_row(number, row) else { continue };
                let first = stored * transform.output_pitch(number);
                let found = number::from_bytes(*dtype, &buffer.bytes()[first * dtype.bytes()..]);
                let items =
                    if transform.placement(number).has_items() { expected.len() } else { 1 };
                for (column, (found, expected)) in found.zip(&expected[..items]).enumerate() {
                    let expected = expected.rounded(|x| number::round(*dtype, x));
                    ensure!(
                        expected.contains(found),
                        "item {column} of row {row} of output {number} is {found:?}, but should be {expected}"
                    );
                }
                unwritten[number].iter_mut().skip(first).take(items).for_each(|own| *own = false);
            }
        }
        for (number, (Elements { dtype, .. }, buffer)) in self.outputs.iter().enumerate() {
            let former = self.former.as_ref().filter(|_| number == 0);
            let is_intact = |at: usize| {
                buffer.bytes()[at] == former.map_or(number::poison(*dtype), |own| own.bytes()[at])
            };
            let mut bytes = 0..unwritten[number].len() * dtype.bytes();
            ensure!(
                bytes.all(|at| !unwritten[number][at / dtype.bytes()] || is_intact(at)),
                "it wrote outside the rows of output {number}"
            );
        }
        Ok(())
    }

    /// Nothing, if the row is skipped.
    fn stored_row(&self, output: usize, row: usize) -> Option<usize> {
        let indices = self.transform.expression().row_indices;
        let Some(indices) =
            indices.filter(|_| self.transform.placement(output) == Placement::Indexed)
        else {
            return Some(row);
        };
        let index = usize::try_from(self.value(row, 0, Input::Argument(indices)) as i64).ok();
        index.filter(|&index| Some(index) < self.transform.indexed_rows())
    }

    fn value(&self, row: usize, column: usize, input: Input) -> f64 {
        let (number, element) = match input {
            Input::Argument(number) => (number, None),
            Input::Element(number, element) => (number, usize::try_from(element).ok()),
            Input::Row => return row as f64,
            Input::Column => return column as f64,
            Input::Index => return (row * self.transform.columns() + column) as f64,
            Input::Product(_)
            | Input::PerRow(_)
            | Input::PerColumn(_)
            | Input::Matrix(_)
            | Input::Scalar(_)
            | Input::C => {
                unreachable!("only an epilogue has {input:?}")
            }
        };
        let parameter = &self.transform.parameters()[number];
        let at = match parameter.role().extent() {
            Extent::One => Some(0),
            Extent::Rows => Some(row),
            Extent::Columns => Some(column),
            Extent::Elements => Some(row * self.transform.pitch(parameter) + column),
            Extent::Indexed => element.filter(|&element| element < TABLE_LEN),
        };
        at.map_or(0.0, |at| self.arguments[number].values[at % PERIOD])
    }
}

/// With the case's shape and gaps.
fn sized(entry: Transform, Case { rows, columns, gap, .. }: Case) -> Transform {
    let mut transform = entry.with_shape(rows, columns);
    for parameter in entry.parameters().iter().filter(|own| own.role() == Role::Matrix) {
        transform = transform.with_pitch(parameter.name(), columns + gap);
    }
    for output in (0..entry.outputs()).filter(|&own| entry.placement(own).has_pitch()) {
        transform = transform.with_output_pitch(output, columns + 2 * gap);
    }
    match entry.expression().row_indices {
        Some(_) => transform.with_indexed_rows(rows.saturating_sub(2).max(1)),
        None => transform,
    }
}
