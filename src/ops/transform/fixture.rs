//! A transform's buffers on the device, and what its outputs should hold.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaStream;
use rayon::prelude::*;
use tilebake::{Gpu, RawArgument, Role, Transform, TransformKernel, TransformPlan};

use super::Case;
use super::items::{Content, Items};
use crate::harness::timing::Enqueue;
use crate::harness::{Fixture, PeerVariant, Side};
use crate::peers::Peers;
use crate::reference::formula::{Formula, Input};
use crate::reference::interval::Interval;
use crate::reference::number;

pub struct TransformFixture {
    case: Case,
    transform: Transform,
    stream: Arc<CudaStream>,
    /// The outputs are the first.
    buffers: Vec<Items>,
    /// For each parameter.
    arguments: Vec<Argument>,
    copies: usize,
}

#[derive(Clone, Copy)]
enum Argument {
    /// By its place among the buffers.
    Buffer(usize, Role),
    Scalar(f64),
}

impl TransformFixture {
    /// A periodic case has all its values. Any other has none until [`Self::fill`] is called.
    pub fn new(
        stream: &Arc<CudaStream>,
        transform: Transform,
        case: Case,
        copies: usize,
    ) -> Result<Self> {
        let output = |dtype| Content { dtype, len: transform.len(), seed: None, is_whole: false };
        let mut contents: Vec<_> =
            (0..).map_while(|nth| transform.output_dtype(nth)).map(output).collect();
        let mut arguments = Vec::new();
        for (seed, parameter) in (0..).zip(transform.parameters()) {
            let dtype = transform.parameter_dtype(parameter);
            let role = parameter.role();
            if role == Role::Scalar {
                let whole = [2.0, -3.0, 5.0][seed as usize % 3];
                let is_whole = case.fill.is_exact() || number::is_integer(dtype);
                let value = if is_whole { whole } else { 0.3 * whole };
                arguments.push(Argument::Scalar(number::round(dtype, value)));
                continue;
            }
            let len = if role == Role::Table {
                case.table_len
            } else {
                transform.parameter_len(parameter)
            };
            let content = Content { dtype, len, seed: Some(seed), is_whole: role != Role::PerItem };
            let is_free = |own: &Content| {
                case.in_place && !content.is_whole && (own.dtype, own.seed) == (dtype, None)
            };
            let place = contents.iter().position(is_free).unwrap_or(contents.len());
            contents.splice(place..contents.len().min(place + 1), [content]);
            arguments.push(Argument::Buffer(place, role));
        }
        let offsets = case.offsets.iter().cycle();
        let buffer = |(nth, (content, &offset))| {
            Items::new(stream, content, offset, nth < transform.outputs(), copies)
        };
        let buffers =
            contents.into_iter().zip(offsets).enumerate().map(buffer).collect::<Result<_>>()?;

        let mut fixture =
            Self { case, transform, stream: Arc::clone(stream), buffers, arguments, copies };
        if fixture.case.period.is_some() {
            fixture.fill(&(0..transform.len()))?;
            fixture.buffers.iter_mut().try_for_each(|items| items.buffer.replicate())?;
        }
        Ok(fixture)
    }

    /// Gives these items their values, and poison in an output.
    pub fn fill(&mut self, items: &Range<usize>) -> Result<()> {
        self.buffers.iter_mut().try_for_each(|buffer| buffer.fill(&self.case, items))
    }

    pub fn reset_outputs(&mut self) -> Result<()> {
        let outputs = &mut self.buffers[..self.transform.outputs()];
        outputs
            .iter_mut()
            .try_for_each(|output| output.fill(&self.case, &(0..self.transform.len())))
    }

    fn outputs(&self) -> &[Items] {
        &self.buffers[..self.transform.outputs()]
    }

    /// The arguments and the outputs of each turn.
    fn addresses(&self) -> Vec<(Vec<RawArgument>, Vec<u64>)> {
        let of_turn = |turn| {
            let raw = |&argument: &Argument| match argument {
                Argument::Buffer(place, Role::Table) => {
                    RawArgument::Table(self.buffers[place].address(turn), self.case.table_len)
                }
                Argument::Buffer(place, _) => {
                    RawArgument::Address(self.buffers[place].address(turn))
                }
                Argument::Scalar(value) => RawArgument::Float(value),
            };
            let outputs = self.outputs().iter().map(|output| output.address(turn));
            (self.arguments.iter().map(raw).collect(), outputs.collect())
        };
        (0..self.copies).map(of_turn).collect()
    }

    /// # Safety
    ///
    /// As for [`Fixture::ours`]. The plan is of this transform.
    pub unsafe fn enqueue(&self, plan: TransformPlan) -> Enqueue<'static> {
        let stream = Arc::clone(&self.stream);
        let addresses = self.addresses();
        Box::new(move |turn| {
            let (arguments, outputs) = &addresses[turn % addresses.len()];
            // SAFETY: each buffer has its parameter's type and length, and the caller keeps them.
            Ok(unsafe { plan.run_raw(&stream, arguments, outputs) }?)
        })
    }

    /// The first period of each output, if the others repeat it.
    pub fn repeated_outputs(&self) -> Result<Vec<Vec<u8>>> {
        let period = self.case.period.context("the inputs do not repeat")?;
        self.outputs().iter().map(|output| output.repeated_start(period)).collect()
    }

    pub fn check_guards(&self) -> Result<()> {
        self.buffers.iter().try_for_each(Items::check_guards)
    }

    /// Compares whole rows with the closure as the host evaluates it.
    pub fn compare(&self, side: Side, window: &Range<usize>) -> Result<()> {
        let formula = Formula::of_transform(self.transform)?;
        let columns = self.columns();
        let found = self.outputs().iter().map(|output| output.read(window));
        let found = found.collect::<Result<Vec<_>>>()?;
        let compare_row = |first: usize| {
            let expected = formula.evaluate_row(columns, |column, input| {
                Interval::point(self.value(first / columns, column, input))
            })?;
            for (number, expected) in expected.into_iter().enumerate() {
                let dtype = self.buffers[number].content.dtype;
                for (item, expected) in (first..).zip(expected) {
                    let found = found[number][item - window.start];
                    let mut expected = expected.rounded(|x| number::round(dtype, x));
                    if let (Side::Peer, Some((middle, _))) = (side, expected.ball()) {
                        // A peer may fuse operations, and has approximations of its own.
                        let error = 4.0 * number::rounding_error(dtype, self.magnitude(item));
                        expected = Interval::around(middle, error);
                    }
                    ensure!(
                        expected.contains(found),
                        "item {item} of output {number} is {found:?}, but should be {expected}"
                    );
                }
            }
            Ok(())
        };
        let firsts = window.clone().into_par_iter().step_by(columns).with_min_len(1024 / columns);
        firsts.map(compare_row).reduce(|| Ok(()), Result::and)
    }

    /// Without rows, each item can be evaluated as a row of its own.
    fn columns(&self) -> usize {
        if self.transform.has_rows() { self.transform.columns() } else { 1 }
    }

    /// The sum of the magnitudes of an item's arguments.
    fn magnitude(&self, item: usize) -> f64 {
        let (row, column) = (item / self.columns(), item % self.columns());
        (0..self.arguments.len())
            .map(|nth| self.value(row, column, Input::Argument(nth)).abs())
            .sum()
    }

    fn value(&self, row: usize, column: usize, input: Input) -> f64 {
        let index = row * self.columns() + column;
        let (parameter, element) = match input {
            Input::Argument(parameter) => (parameter, None),
            Input::Element(parameter, element) => (parameter, usize::try_from(element).ok()),
            Input::Row => return row as f64,
            Input::Column => return column as f64,
            Input::Index => return index as f64,
            Input::Product(_)
            | Input::PerRow(_)
            | Input::PerColumn(_)
            | Input::Matrix(_)
            | Input::Scalar(_) => {
                unreachable!("only an epilogue has {input:?}")
            }
        };
        let (place, item) = match self.arguments[parameter] {
            Argument::Scalar(value) => return value,
            Argument::Buffer(place, Role::Table) => {
                (place, element.filter(|&element| element < self.case.table_len))
            }
            Argument::Buffer(place, Role::PerRow) => (place, Some(row)),
            Argument::Buffer(place, Role::PerColumn) => (place, Some(column)),
            Argument::Buffer(place, _) => (place, Some(index)),
        };
        item.map_or(0.0, |item| self.buffers[place].value(&self.case, item))
    }
}

/// The name by which the benchmarks and `benchmarks/cub_transform.cu` know a transform.
pub fn benchmark_name(transform: Transform) -> String {
    format!("{}-{}", transform.name(), transform.output_dtype(0).unwrap_or(transform.dtype()))
}

impl Fixture for TransformFixture {
    type Variant = &'static TransformKernel;

    unsafe fn ours(&self, gpu: &Gpu, &kernel: &Self::Variant) -> Result<Enqueue<'static>> {
        let plan = gpu.plan_transform_with(kernel, self.transform)?;
        // SAFETY: it is such a plan, and the caller vouches for the rest.
        Ok(unsafe { self.enqueue(plan) })
    }

    unsafe fn peers<'a>(&self, peers: &'a Peers) -> Result<Vec<PeerVariant<'a>>> {
        let cub = peers.cub()?;
        let mut scalar = 0.0;
        let mut inputs = vec![Vec::new(); self.copies];
        for &argument in &self.arguments {
            match argument {
                Argument::Scalar(value) => scalar = value,
                Argument::Buffer(place, _) => {
                    for (turn, inputs) in inputs.iter_mut().enumerate() {
                        inputs.push(self.buffers[place].address(turn));
                    }
                }
            }
        }
        let outputs = Vec::from_iter((0..self.copies).map(|turn| self.buffers[0].address(turn)));
        let stream = Arc::clone(&self.stream);
        let name = benchmark_name(self.transform);
        let len = self.transform.len();
        let enqueue = move |turn: usize| {
            let copy = turn % outputs.len();
            // SAFETY: these are the buffers of the benchmark of this name, and the caller keeps them.
            unsafe { cub.launch(&stream, &name, (&inputs[copy], outputs[copy]), len, scalar) }
        };
        Ok(vec![PeerVariant {
            name: "CUB".to_owned(),
            description: "DeviceTransform".to_owned(),
            enqueue: Ok(Box::new(enqueue)),
        }])
    }

    /// For a periodic case, whose outputs must repeat as its inputs do.
    fn check(&mut self, side: Side, run: impl FnOnce() -> Result<()>) -> Result<()> {
        self.reset_outputs()?;
        run()?;
        self.repeated_outputs()?;
        self.compare(side, &(0..self.case.period.unwrap_or_default()))?;
        self.check_guards()
    }
}
