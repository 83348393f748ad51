//! A run of adjacent items that some threads share, from their loads to their stores.

use std::mem::offset_of;

use tilebake_dispatch::internal::{DType, Policy, Transform, TransformArgs};

use super::arguments::{self, Argument, Buffer, Origin, Output, widened};
use super::rows::held::Held;
use crate::expression::{Program, Variation};
use crate::ops::transform::kinds::Input;
use crate::ptx::{Builder, Cache, Global, Loaded, Number, Pred, Shared, U32};

#[derive(Clone, Copy)]
pub(super) enum Source<'a, 'k> {
    /// Global memory, for a tile of any number of whole vectors.
    Partial,
    /// The same, but for the inputs that may be held in shared memory.
    Row(&'a Held<'k>),
    Whole,
    /// A copy of each input's whole tile.
    Staged(&'a [Shared<'k>]),
}

/// One way to go through a tile: in vectors of `width` items, with neighbouring threads on neighbouring
/// ones. An output may be an input, so ptxas moves no load above a store. Hence `unroll` loads go first.
#[derive(Clone, Copy)]
pub(super) struct Sweep<'a, 'k> {
    pub(super) source: Source<'a, 'k>,
    pub(super) width: u32,
    pub(super) unroll: u32,
}

#[derive(Clone)]
pub(super) struct Tile<'k> {
    k: &'k Builder,
    policy: Policy,
    pub(super) arguments: Vec<Argument<'k>>,
    outputs: Vec<Output<'k>>,
    pub(super) len: U32<'k>,
    /// How many threads share it, and which of them this is.
    pub(super) threads: u32,
    pub(super) thread: U32<'k>,
}

impl<'k> Tile<'k> {
    pub(super) fn new(
        k: &'k Builder,
        (transform, inputs): (Transform, &[Input]),
        policy: Policy,
        origin: Origin<'k>,
        len: U32<'k>,
    ) -> Self {
        let threads = policy.threads / policy.rows_per_block().unwrap_or(1);
        Self {
            k,
            policy,
            arguments: arguments::arguments(k, transform, inputs, origin),
            outputs: arguments::item_outputs(k, transform, origin),
            len,
            threads,
            thread: if threads < policy.threads { k.thread_id() % threads } else { k.thread_id() },
        }
    }

    /// A block's share of a transform that has no rows.
    pub(super) fn of_block(
        k: &'k Builder,
        declared: (Transform, &[Input]),
        policy: Policy,
    ) -> Self {
        let size = f64::from(policy.tile());
        let start =
            widened(k.block_id()) * size - widened(k.argument(offset_of!(TransformArgs, shift)));
        let (index, end) = (
            start.max(0.0),
            (start + size).min(k.number_argument(DType::I64, offset_of!(TransformArgs, len))),
        );
        Self::new(
            k,
            declared,
            policy,
            Origin { index, row: k.number(DType::I64, 0.0), column: k.constant(0) },
            (end - index).words()[0],
        )
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = Buffer<'k>> {
        self.arguments.iter().filter_map(|argument| {
            if let Argument::Input(input) = *argument { Some(input) } else { None }
        })
    }

    pub(super) fn is_whole(&self) -> Pred<'k> {
        self.len.eq(self.policy.tile())
    }

    /// Whether the vectors of a whole tile, or of every row, are aligned in every buffer.
    pub(super) fn is_aligned(&self) -> Pred<'k> {
        match self.policy.vector {
            1 => self.k.constant(true),
            _ => self.k.argument::<u32>(offset_of!(TransformArgs, aligned)).ne(0),
        }
    }

    /// Asks L2 for all of the inputs at once, which takes no registers.
    pub(super) fn prefetch(&self) {
        let (k, stride) = (self.k, self.policy.prefetch_stride);
        for input in self.inputs() {
            let bytes = self.len * input.dtype.bytes() as u32;
            k.for_range(self.thread * stride..bytes, self.threads * stride, |offset| {
                input.start.item(offset, 1).prefetch_if(k.constant(true));
            });
        }
    }

    /// Writes the outputs.
    pub(super) fn store(&self, sweep: Sweep<'_, 'k>, program: &Program) {
        self.compute(sweep, program, |place, results| {
            for (&Output { buffer, is_written }, results) in self.outputs.iter().zip(results) {
                place.in_buffer(buffer).store_run(
                    buffer.dtype,
                    place.exists & is_written,
                    &results,
                );
            }
        });
    }

    /// Shows `take` a vector of each result, for each of this thread's vectors.
    pub(super) fn compute(
        &self,
        sweep: Sweep<'_, 'k>,
        program: &Program,
        take: impl Fn(Place<'k>, Vec<Vec<Number<'k>>>),
    ) {
        let (k, Sweep { source, width, unroll }) = (self.k, sweep);
        let (is_partial, stride) =
            (matches!(source, Source::Partial | Source::Row(_)), self.threads * width);
        let end = if is_partial { self.len } else { k.constant(self.policy.tile()) };
        k.for_range(k.constant(0)..end, stride * unroll, |done| {
            let item = done + self.thread * width;
            let load = |turn: u32| {
                let ahead = turn * stride;
                let exists = if is_partial { (item + ahead).lt(end) } else { k.constant(true) };
                let place = Place { item, ahead, width, exists };
                (place, self.load(source, place, program))
            };
            for (place, loaded) in (0..unroll).map(load).collect::<Vec<_>>() {
                take(place, self.evaluate(place, loaded, program));
            }
        });
    }

    /// For each argument that is an input and is used.
    fn load(
        &self,
        source: Source<'_, 'k>,
        place: Place<'k>,
        program: &Program,
    ) -> Vec<Option<Loaded<'k>>> {
        let (width, mut copies) = (
            place.width as usize,
            if let Source::Staged(copies) = source { copies.iter() } else { [].iter() },
        );
        let load = |(position, argument): (usize, &Argument<'k>)| {
            let Argument::Input(input @ Buffer { dtype, .. }) = *argument else { return None };
            let copy = copies.next();
            let global = |mask| place.in_buffer(input).load_run(dtype, width, Cache::Default, mask);
            let held = if let Source::Row(held) = source { held.copy_of(position) } else { None };
            program.uses(position).then(|| match (copy, held) {
                (Some(&copy), _) => place.in_copy(copy, dtype).load_elements(dtype, width),
                (None, Some((copy, is_held))) => {
                    let loaded = global(place.exists & !is_held);
                    place.in_copy(copy, dtype).reload(place.exists & is_held, &loaded);
                    loaded
                }
                (None, None) => global(place.exists),
            })
        };
        self.arguments.iter().enumerate().map(load).collect()
    }

    /// Computes what all its items have in common. It gives itself with those values, and the rest of
    /// the program. ptxas would leave a division in the loop, since that has a branch.
    pub(super) fn hoist(&self, program: &Program) -> (Self, Program) {
        let variation = |position: usize| match self.arguments[position] {
            Argument::Fixed(_) | Argument::Table(..) => Variation::Uniform,
            Argument::Counter(_) => Variation::Counting,
            Argument::Input(_) => Variation::Any,
        };
        let [common, rest] = program.hoisted(self.arguments.len(), variation);
        let mut tile = self.clone();
        tile.arguments.extend(self.evaluate_first(&common).into_iter().map(Argument::Fixed));
        (tile, rest)
    }

    /// The results for its first item, of a program that reads no input.
    pub(super) fn evaluate_first(&self, program: &Program) -> Vec<Number<'k>> {
        let parameter = |position: usize| match self.arguments[position] {
            Argument::Fixed(number) | Argument::Counter(number) => number,
            Argument::Input(_) | Argument::Table(..) => unreachable!("it varies by no input"),
        };
        program.emit_with(self.k, &parameter, &|table, index| self.arguments[table].read(index))
    }

    fn evaluate(
        &self,
        place: Place<'k>,
        loaded: Vec<Option<Loaded<'k>>>,
        program: &Program,
    ) -> Vec<Vec<Number<'k>>> {
        let inputs: Vec<_> =
            loaded.into_iter().map(|loaded| loaded.map_or(Vec::new(), Loaded::widen)).collect();
        let mut results = Vec::new();
        for within in 0..place.width {
            let parameter = |position: usize| match self.arguments[position] {
                Argument::Fixed(number) => number,
                Argument::Counter(first) => first + widened(place.item + (place.ahead + within)),
                Argument::Input(_) | Argument::Table(..) => inputs[position][within as usize],
            };
            let own = program
                .emit_with(self.k, &parameter, &|table, index| self.arguments[table].read(index));
            results.resize(own.len(), Vec::new());
            results.iter_mut().zip(own).for_each(|(vector, result)| vector.push(result));
        }
        results
    }
}

/// One vector of a tile. The constant part of its position goes into the instructions.
#[derive(Clone, Copy)]
pub(super) struct Place<'k> {
    item: U32<'k>,
    ahead: u32,
    width: u32,
    pub(super) exists: Pred<'k>,
}

impl<'k> Place<'k> {
    /// The number of its first item in the tile.
    pub(super) fn item(self) -> U32<'k> {
        self.item + self.ahead
    }

    fn in_buffer(self, buffer: Buffer<'k>) -> Global<'k> {
        let bytes = buffer.dtype.bytes();
        buffer.start.item(self.item, bytes).plus(self.ahead * bytes as u32)
    }

    fn in_copy(self, copy: Shared<'k>, dtype: DType) -> Shared<'k> {
        let bytes = dtype.bytes() as u32;
        copy.plus(self.item * bytes).plus(self.ahead * bytes)
    }
}
