//! Where each of a closure's parameters gets its value, for one run of adjacent items.

use std::mem::offset_of;

use tilebake_dispatch::internal::{DType, Extent, Transform, TransformArgs};

use crate::ops::transform::closure::{self, Input};
use crate::ptx::{Builder, Cache, Global, Number, U32};

/// A buffer from the run's first item on.
#[derive(Clone, Copy)]
pub(super) struct Buffer<'k> {
    pub(super) start: Global<'k>,
    pub(super) dtype: DType,
}

#[derive(Clone, Copy)]
pub(super) enum Argument<'k> {
    /// It has a value for each item.
    Input(Buffer<'k>),
    /// It is the same for all of them.
    Fixed(Number<'k>),
    /// An i64 that counts up from this.
    Counter(Number<'k>),
    /// A whole buffer, and its length.
    Table(Buffer<'k>, Number<'k>),
}

impl<'k> Argument<'k> {
    /// An element of a table, or 0 if there is none. Both sides of an `if` are computed, so even a
    /// closure that tests its index asks for such elements.
    pub(super) fn read(self, index: Number<'k>) -> Number<'k> {
        let Self::Table(Buffer { start, dtype }, len) = self else {
            unreachable!("only a table can be indexed")
        };
        let index = index.cast(DType::I64);
        start
            .far_item(index, dtype.bytes())
            .load_run(dtype, 1, Cache::ReadOnly, !index.lt(0.0) & index.lt(len))
            .widen()[0]
    }
}

/// Where a run starts, as i64s. One that is no row has only an index.
#[derive(Clone, Copy)]
pub(super) struct Origin<'k> {
    pub(super) index: Number<'k>,
    pub(super) row: Number<'k>,
}

pub(super) fn widened(word: U32<'_>) -> Number<'_> {
    Number::from(word).cast(DType::I64)
}

/// One for each of `inputs`.
pub(super) fn arguments<'k>(
    k: &'k Builder,
    transform: Transform,
    inputs: &[Input],
    origin: Origin<'k>,
) -> Vec<Argument<'k>> {
    let zero = k.number(DType::I64, 0.0);
    let mut given = transform.parameters().iter().enumerate();
    let argument = |input: &Input| {
        let (nth, parameter) = match input {
            Input::Index => return Argument::Counter(origin.index),
            Input::Column => return Argument::Counter(zero),
            Input::Row => return Argument::Fixed(origin.row),
            Input::Given(..) => given.next().expect("each has a parameter"),
        };
        let dtype = transform.parameter_dtype(parameter);
        let slot = offset_of!(TransformArgs, parameters) + 8 * nth;
        let whole = || Buffer { start: Global::new(k.argument(slot)), dtype };
        match parameter.role().extent() {
            Extent::One => Argument::Fixed(k.number_argument(dtype, slot)),
            Extent::Indexed => Argument::Table(
                whole(),
                k.number_argument(DType::I64, offset_of!(TransformArgs, lengths) + 8 * nth),
            ),
            Extent::Columns => Argument::Input(whole()),
            Extent::Rows => {
                let own = buffer(k, slot, dtype, origin.row).start;
                Argument::Fixed(
                    own.load_run(dtype, 1, Cache::ReadOnly, k.constant(true)).widen()[0],
                )
            }
            Extent::Elements => Argument::Input(buffer(k, slot, dtype, origin.index)),
        }
    };
    inputs.iter().map(argument).collect()
}

pub(super) fn outputs<'k>(
    k: &'k Builder,
    transform: Transform,
    origin: Origin<'k>,
) -> Vec<Buffer<'k>> {
    let output =
        |(nth, dtype)| buffer(k, offset_of!(TransformArgs, outputs) + 8 * nth, dtype, origin.index);
    closure::outputs(transform).enumerate().map(output).collect()
}

fn buffer<'k>(k: &'k Builder, slot: usize, dtype: DType, first: Number<'k>) -> Buffer<'k> {
    Buffer { start: Global::new(k.argument(slot)).far_item(first, dtype.bytes()), dtype }
}
