//! Where each of a closure's parameters gets its value, for one run of adjacent items.

use std::mem::offset_of;

use tilebake_dispatch::internal::{
    DType, Extent, Placement, Role, RowArgs, Transform, TransformArgs,
};

use crate::ops::transform::closure;
use crate::ops::transform::kinds::Input;
use crate::ptx::{Builder, Cache, Global, Number, Pred, U32};

/// A buffer from the run's first item on.
#[derive(Clone, Copy)]
pub(super) struct Buffer<'k> {
    pub(super) start: Global<'k>,
    pub(super) dtype: DType,
}

impl<'k> Buffer<'k> {
    fn at_column(self, column: U32<'k>) -> Self {
        match column.known() {
            Some(0) => self,
            _ => Self { start: self.start.item(column, self.dtype.bytes()), ..self },
        }
    }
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

/// An output that has a value for each item.
#[derive(Clone, Copy)]
pub(super) struct Output<'k> {
    pub(super) buffer: Buffer<'k>,
    /// It is not, if a table sends the row outside it.
    pub(super) is_written: Pred<'k>,
}

/// Where a run starts. One that is in no row has only an index.
#[derive(Clone, Copy)]
pub(super) struct Origin<'k> {
    /// An i64, as is the row.
    pub(super) index: Number<'k>,
    pub(super) row: Number<'k>,
    pub(super) column: U32<'k>,
}

impl<'k> Origin<'k> {
    /// `start` is the index of the row's first item.
    pub(super) fn in_row(row: Number<'k>, start: Number<'k>, column: U32<'k>) -> Self {
        let index = if column.known() == Some(0) { start } else { start + widened(column) };
        Self { index, row, column }
    }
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
    let mut given = transform.parameters().iter().enumerate();
    let argument = |input: &Input| {
        let (nth, parameter) = match input {
            Input::Index => return Argument::Counter(origin.index),
            Input::Column if origin.column.known() == Some(0) => {
                return Argument::Counter(k.number(DType::I64, 0.0));
            }
            Input::Column => return Argument::Counter(widened(origin.column)),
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
            Extent::Columns => Argument::Input(whole().at_column(origin.column)),
            Extent::Rows => Argument::Fixed(of_row(k, transform, nth, origin)),
            Extent::Elements if parameter.role() == Role::Matrix => {
                let pitch = k.argument(offset_of!(RowArgs, parameter_pitches) + 4 * nth);
                let row = buffer(k, slot, dtype, origin.row * widened(pitch));
                Argument::Input(row.at_column(origin.column))
            }
            Extent::Elements => Argument::Input(buffer(k, slot, dtype, origin.index)),
        }
    };
    inputs.iter().map(argument).collect()
}

/// The row's value of a parameter that has one for each.
fn of_row<'k>(k: &'k Builder, transform: Transform, nth: usize, origin: Origin<'k>) -> Number<'k> {
    let dtype = transform.parameter_dtype(&transform.parameters()[nth]);
    let own = buffer(k, offset_of!(TransformArgs, parameters) + 8 * nth, dtype, origin.row);
    own.start.load_run(dtype, 1, Cache::ReadOnly, k.constant(true)).widen()[0]
}

pub(super) fn item_outputs<'k>(
    k: &'k Builder,
    transform: Transform,
    origin: Origin<'k>,
) -> Vec<Output<'k>> {
    // Another kernel may have written the table, so nothing is known of its indices.
    let indexed = transform.expression().row_indices.map(|nth| {
        let row = of_row(k, transform, nth, origin).cast(DType::I64);
        let rows = k.number_argument(DType::I64, offset_of!(RowArgs, indexed_rows));
        (row, !row.lt(0.0) & row.lt(rows))
    });
    let output = |(nth, dtype)| {
        let slot = offset_of!(TransformArgs, outputs) + 8 * nth;
        let in_row = |(row, is_written): (Number<'k>, _)| {
            let pitch = k.argument(offset_of!(RowArgs, output_pitches) + 4 * nth);
            let buffer = buffer(k, slot, dtype, row * widened(pitch)).at_column(origin.column);
            Output { buffer, is_written }
        };
        let always = k.constant(true);
        match transform.placement(nth) {
            Placement::Dense => {
                Some(Output { buffer: buffer(k, slot, dtype, origin.index), is_written: always })
            }
            Placement::Matrix => Some(in_row((origin.row, always))),
            Placement::Indexed => indexed.map(in_row),
            Placement::PerRow => None,
        }
    };
    closure::outputs(transform).enumerate().filter_map(output).collect()
}

/// The row's place in each output that has one value for it.
pub(super) fn row_outputs<'k>(
    k: &'k Builder,
    transform: Transform,
    origin: Origin<'k>,
) -> Vec<Buffer<'k>> {
    let output =
        |(nth, dtype)| buffer(k, offset_of!(TransformArgs, outputs) + 8 * nth, dtype, origin.row);
    let all = closure::outputs(transform).enumerate();
    all.filter(|&(nth, _)| !transform.placement(nth).has_items()).map(output).collect()
}

fn buffer<'k>(k: &'k Builder, slot: usize, dtype: DType, first: Number<'k>) -> Buffer<'k> {
    Buffer { start: Global::new(k.argument(slot)).far_item(first, dtype.bytes()), dtype }
}
