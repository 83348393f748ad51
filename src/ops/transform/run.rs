//! Takes one case of a transform from its buffers to a verdict.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::CudaStream;
use rayon::prelude::*;
use tilebake::{RawArgument, Role, Transform, TransformChoice, TransformKernel};

use super::Case;
use super::buffers::{Buffer, Content};
use crate::harness::timing::replay;
use crate::reference::formula::{Formula, Input};
use crate::reference::gemm::footprint;
use crate::reference::interval::Interval;
use crate::reference::number;
use crate::target::Target;

/// Of a longer case, only some windows are compared, and the emulator runs only their blocks.
const MOST_COMPARED: usize = 1 << 20;
/// Some indices fall inside it and some outside.
const TABLE_LEN: usize = 1000;

/// What a parameter is given.
#[derive(Clone, Copy)]
enum Given {
    /// By its place among the buffers, of which the outputs are the first.
    Buffer(usize, Role),
    Scalar(f64),
}

/// Runs `case` on `kernel`, and gives the number of items that were compared.
pub fn run(target: &Target, kernel: &'static TransformKernel, case: &Case) -> Result<usize> {
    // Without rows, each item can be evaluated as a row of its own.
    let (columns, tile) = match kernel.policy().rows_per_block() {
        Some(rows) => (case.columns, rows as usize * case.columns),
        None => (1, kernel.policy().tile() as usize),
    };
    let (transform, context) =
        (kernel.transform().with_shape(case.len / columns, columns), &target.context);
    let plan =
        TransformChoice::new(kernel, tilebake::describe(context)?, transform)?.load(context)?;
    let stream = &context.new_stream()?;
    let mut rig = Rig::new(stream, case, transform)?;

    let (len, windows) = (transform.len(), windows(transform.len(), tile));
    let filled: usize = windows.iter().map(|window| window.len() + 4 * tile).sum();
    footprint::ensure_room_for_transform(transform, filled.min(len))?;
    for window in &windows {
        // The blocks that reach into a window read a little way around it.
        let around = window.start.saturating_sub(2 * tile)..len.min(window.end + 2 * tile);
        rig.buffers.iter_mut().try_for_each(|buffer| buffer.fill(stream, case, &around))?;
    }
    let blocks = windows
        .iter()
        .flat_map(|window| (window.start / tile) as u64..=(window.end / tile + 1) as u64);

    let addresses: Vec<_> = rig.buffers.iter().map(|buffer| buffer.address(stream)).collect();
    let argument = |given: &Given| match *given {
        Given::Buffer(buffer, Role::Table) => RawArgument::Table(addresses[buffer], TABLE_LEN),
        Given::Buffer(buffer, _) => RawArgument::Address(addresses[buffer]),
        Given::Scalar(value) => RawArgument::Float(value),
    };
    let arguments: Vec<_> = rig.given.iter().map(argument).collect();
    // SAFETY: each buffer has its parameter's length, and lives until the stream has been waited for.
    let launch =
        || Ok(unsafe { plan.run_raw(stream, &arguments, &addresses[..transform.outputs()]) }?);
    target.on_blocks((len > MOST_COMPARED).then(|| blocks.collect()), || {
        let graph = if case.graph {
            Some(replay::capture(stream, launch)?)
        } else {
            launch().map(|()| None)?
        };
        graph.iter().try_for_each(|graph| graph.launch())?;
        Ok(stream.synchronize()?)
    })?;

    let formula = Formula::of_transform(transform)?;
    windows.iter().try_for_each(|window| rig.compare(stream, &formula, window))?;
    rig.buffers.iter().try_for_each(|buffer| buffer.check_guards(stream))?;
    Ok(windows.iter().map(Range::len).sum())
}

struct Rig<'a> {
    case: &'a Case,
    transform: Transform,
    buffers: Vec<Buffer>,
    given: Vec<Given>,
}

impl<'a> Rig<'a> {
    fn new(stream: &Arc<CudaStream>, case: &'a Case, transform: Transform) -> Result<Self> {
        let output = |dtype| Content { dtype, len: transform.len(), seed: None, is_whole: false };
        let mut contents: Vec<_> =
            (0..).map_while(|nth| transform.output_dtype(nth)).map(output).collect();
        let mut given = Vec::new();
        for (seed, parameter) in (0..).zip(transform.parameters()) {
            let (dtype, role) = (transform.parameter_dtype(parameter), parameter.role());
            if role == Role::Scalar {
                let (whole, is_whole) = (
                    [2.0, -3.0, 5.0][seed as usize % 3],
                    case.fill.is_exact() || number::is_integer(dtype),
                );
                given.push(Given::Scalar(number::round(
                    dtype,
                    if is_whole { whole } else { 0.3 * whole },
                )));
                continue;
            }
            let len =
                if role == Role::Table { TABLE_LEN } else { transform.parameter_len(parameter) };
            let content = Content { dtype, len, seed: Some(seed), is_whole: role != Role::PerItem };
            let is_free = |own: &Content| {
                case.in_place && !content.is_whole && (own.dtype, own.seed) == (dtype, None)
            };
            let place = contents.iter().position(is_free).unwrap_or(contents.len());
            contents.splice(place..contents.len().min(place + 1), [content]);
            given.push(Given::Buffer(place, role));
        }
        let offsets = case.offsets.iter().cycle();
        let buffer = |(nth, (content, &offset))| {
            Buffer::new(stream, content, offset, nth < transform.outputs())
        };
        let buffers =
            contents.into_iter().zip(offsets).enumerate().map(buffer).collect::<Result<_>>()?;
        Ok(Self { case, transform, buffers, given })
    }

    /// `window` is of whole rows.
    fn compare(
        &self,
        stream: &Arc<CudaStream>,
        formula: &Formula,
        window: &Range<usize>,
    ) -> Result<()> {
        let (outputs, columns) =
            (&self.buffers[..self.transform.outputs()], self.transform.columns());
        let found = outputs
            .iter()
            .map(|output| output.download(stream, window))
            .collect::<Result<Vec<_>>>()?;
        let compare_row = |first: usize| {
            let expected = formula.evaluate_row(columns, |column, input| {
                Interval::point(self.value(first / columns, column, input))
            })?;
            for (number, expected) in expected.into_iter().enumerate() {
                for (item, expected) in (first..).zip(expected) {
                    let (found, expected) = (
                        found[number][item - window.start],
                        expected.rounded(|x| number::round(outputs[number].dtype, x)),
                    );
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

    fn value(&self, row: usize, column: usize, input: Input) -> f64 {
        let index = row * self.transform.columns() + column;
        let (parameter, element) = match input {
            Input::Argument(parameter) => (parameter, None),
            Input::Element(parameter, element) => (parameter, usize::try_from(element).ok()),
            Input::Row => return row as f64,
            Input::Column => return column as f64,
            _ => return index as f64,
        };
        let (buffer, item) = match self.given[parameter] {
            Given::Scalar(value) => return value,
            Given::Buffer(buffer, Role::Table) => {
                (buffer, element.filter(|&element| element < TABLE_LEN))
            }
            Given::Buffer(buffer, Role::PerRow) => (buffer, Some(row)),
            Given::Buffer(buffer, Role::PerColumn) => (buffer, Some(column)),
            Given::Buffer(buffer, _) => (buffer, Some(index)),
        };
        item.map_or(0.0, |item| self.buffers[buffer].value(self.case, item))
    }
}

/// All the items, or those at the ends and wherever a 32-bit count of items or of bytes would wrap.
fn windows(len: usize, tile: usize) -> Vec<Range<usize>> {
    let around =
        |place: usize| (place / tile).saturating_sub(1) * tile..len.min((place / tile + 2) * tile);
    match len {
        0 => Vec::new(),
        1..=MOST_COMPARED => iter::once(0..len).collect(),
        _ => {
            let wraps = (29..=32).map(|power| 1 << power).filter(|&place| place + 8 * tile < len);
            [0, len].into_iter().chain(wraps).map(around).collect()
        }
    }
}
