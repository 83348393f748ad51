//! A GEMM kernel's arguments. Those that a declared shape fixes are constants.

use std::mem::offset_of;

use tilebake_dispatch::internal::{
    self as host, Format, GemmArgs, GemmConfig, GroupArgs, MAPPED_OPERANDS, MatrixArgs, Record,
    Shape, Signature,
};
use tilebake_dispatch::{Layout, Operand, Parameter, Scaling, Weights};

use crate::ptx::{Builder, Global, Number, Pred, Scalar, TensorMap, U32, U64, Value};
use crate::tiles::quantised::PackedMatrix;
use crate::tiles::{ColumnOrder, Divisor, Extent, Major, Matrix, Point, RowMap, WORD_BYTES};

/// Reads a field of [`GemmArgs`].
macro_rules! argument {
    ($k:expr, $($field:ident).+) => {
        $k.argument(std::mem::offset_of!(tilebake_dispatch::internal::GemmArgs, $($field).+))
    };
}

/// Reads one of its divisors.
macro_rules! divisor {
    ($k:expr, $($field:ident).+) => {
        crate::tiles::Divisor::argument(
            $k,
            std::mem::offset_of!(tilebake_dispatch::internal::GemmArgs, divisors.$($field).+),
        )
    };
}

pub(super) use {argument, divisor};

/// The matrices that A multiplies.
pub(super) fn weights(signature: Signature) -> &'static [Operand] {
    &[Operand::B, Operand::SecondB][..signature.products() as usize]
}

/// Which of a factor's dimensions is contiguous.
pub(super) fn major(layout: Layout, operand: Operand) -> Major {
    let along_k =
        if operand == Operand::A { !layout.transposes_a() } else { layout.transposes_b() };
    if along_k { Major::K } else { Major::Mn }
}

/// The records of an operand that is quantised.
pub(super) fn record(signature: Signature, operand: Operand) -> Option<Record> {
    match signature.format(operand) {
        Format::Plain(_) => None,
        Format::Quantised(weights) => Some(Record::of(weights)),
    }
}

fn matrix_offset(operand: Operand) -> usize {
    offset_of!(GemmArgs, matrices) + operand.index() * size_of::<MatrixArgs>()
}

/// As much of [`GemmArgs`] as a kernel reads.
pub(super) fn argument_bytes(signature: Signature) -> usize {
    if signature.groups.is_some() {
        return size_of::<GemmArgs>();
    }
    signature.product([0; 3]).operands().map(matrix_offset).max().unwrap_or(0)
        + size_of::<MatrixArgs>()
}

/// One product of the batch.
#[derive(Clone, Copy)]
pub(super) struct Operands<'k> {
    pub(super) k: &'k Builder,
    pub(super) config: &'k GemmConfig,
    /// The outer and the inner index.
    batch: [U32<'k>; 2],
    /// In a grouped product, the row after the group's last. The inner index is the group's number.
    end: Option<U32<'k>>,
}

/// The one value in a declared range, if there is only one.
pub(super) fn fixed(config: &GemmConfig, range: impl FnOnce(Shape) -> [u32; 2]) -> Option<u32> {
    config.shape.map(range).and_then(|[least, most]| (least == most).then_some(least))
}

impl<'k> Operands<'k> {
    pub(super) fn new(k: &'k Builder, config: &'k GemmConfig, batch: [U32<'k>; 2]) -> Self {
        Self { k, config, batch, end: None }
    }

    /// One group's product. Its rows keep their numbers among those of all groups.
    pub(super) fn of_group(
        k: &'k Builder,
        config: &'k GemmConfig,
        group: U32<'k>,
        end: U32<'k>,
    ) -> Self {
        Self { k, config, batch: [k.constant(0), group], end: Some(end) }
    }

    /// The first product, for what all of them have in common.
    pub(super) fn first(k: &'k Builder, config: &'k GemmConfig) -> Self {
        Self::new(k, config, [k.constant(0); 2])
    }

    fn extent(self, fixed: Option<u32>, offset: usize, tile_side: u32) -> Extent<'k> {
        let len = fixed.map_or_else(|| self.k.argument(offset), |len| self.k.constant(len));
        Extent {
            len,
            whole: self.k.constant(fixed.is_some_and(|len| len.is_multiple_of(tile_side))),
        }
    }

    pub(super) fn m(self) -> Extent<'k> {
        if let Some(len) = self.end {
            return Extent { len, whole: self.k.constant(false) };
        }
        let schedule = &self.config.schedule;
        let fixed = fixed(self.config, |shape| shape.m);
        self.extent(fixed, offset_of!(GemmArgs, m), schedule.tile.m * schedule.cluster[0])
    }

    pub(super) fn n(self) -> Extent<'k> {
        let schedule = &self.config.schedule;
        let fixed = fixed(self.config, |shape| shape.n);
        self.extent(fixed, offset_of!(GemmArgs, n), schedule.tile.n * schedule.cluster[1])
    }

    /// The length of each sum.
    pub(super) fn depth(self) -> Extent<'k> {
        let fixed = fixed(self.config, |shape| shape.k);
        self.extent(fixed, offset_of!(GemmArgs, k), self.config.schedule.tile.k)
    }

    /// Whether A, B and their scales may be read at all.
    pub(super) fn multiplies(self) -> Pred<'k> {
        U32::ne(argument!(self.k, partition.steps), 0)
    }

    #[track_caller]
    fn field<T: Scalar>(self, operand: Operand, offset: usize) -> Value<'k, T> {
        self.k.argument(matrix_offset(operand) + offset)
    }

    /// The index and the stride of each batch dimension that there may be.
    fn batch_steps(self, operand: Operand) -> [Option<(U32<'k>, U64<'k>)>; 2] {
        [0, 1].map(|dimension| {
            let offset = offset_of!(MatrixArgs, stride_bytes) + dimension * size_of::<u64>();
            let index = self.batch[dimension];
            let steps = self.end.is_none() || operand.is_per_group();
            (steps && index.known() != Some(0)).then(|| (index, self.field(operand, offset)))
        })
    }

    /// Whether the host has set one of the flags of [`MatrixArgs`].
    #[track_caller]
    pub(super) fn has(self, operand: Operand, flag: u32) -> Pred<'k> {
        (self.field::<u32>(operand, offset_of!(MatrixArgs, flags)) & flag).ne(0)
    }

    pub(super) fn tensor_map(self, operand: Operand) -> TensorMap<'k> {
        let place = MAPPED_OPERANDS.iter().position(|&mapped| mapped == operand);
        self.k.tensor_map(place.expect("only factors and D are asked for"))
    }

    /// How L2 should treat a factor.
    pub(super) fn eviction_policy(self, operand: Operand) -> U64<'k> {
        self.k.eviction_policy(self.has(operand, MatrixArgs::READ_ONCE))
    }

    /// A factor, or an operand that has the sides of D.
    pub(super) fn matrix(self, operand: Operand) -> Matrix<'k> {
        let signature = self.config.signature;
        if operand != Operand::A && !weights(signature).contains(&operand) {
            return self.with_sides(operand, [self.m(), self.n()]);
        }
        let side = if operand == Operand::A { Self::m } else { Self::n };
        let sides = major(signature.layout, operand).orient(side, Self::depth);
        self.with_sides(operand, sides.map(|side| side(self)))
    }

    /// One of the Bs, if they are quantised.
    pub(super) fn packed(self, operand: Operand) -> Option<PackedMatrix<'k>> {
        let record = record(self.config.signature, operand)?;
        Some(PackedMatrix { base: self.base(operand), record, rows: self.n(), depth: self.depth() })
    }

    /// The order in which A's columns meet weights that were sorted into their groups.
    fn column_order(self) -> Option<ColumnOrder<'k>> {
        let Some(Weights::Int4(group)) = self.config.signature.weights else { return None };
        group.size()?;
        let table = self.packed(Operand::B)?.end();
        Some(ColumnOrder { table, applies: self.has(Operand::B, MatrixArgs::SORTED) })
    }

    /// Whether the host has set one of the flags of [`GroupArgs`].
    #[track_caller]
    pub(super) fn is_routed(self, flag: u32) -> Pred<'k> {
        let flags: U32 = argument!(self.k, groups.flags);
        (flags & flag).ne(0)
    }

    /// From a row of a grouped product to its slot, where the host has asked for that with `flag`.
    fn slots(self, flag: u32) -> Option<RowMap<'k>> {
        self.end?;
        Some(RowMap {
            table: Global::new(argument!(self.k, groups.order)),
            has_table: self.is_routed(flag),
            len: Self::first(self.k, self.config).m().len,
            divisor: Divisor::constant(self.k, host::Divisor::new(1)),
        })
    }

    fn gathered_rows(self) -> Option<RowMap<'k>> {
        let slots = self.slots(GroupArgs::GATHERS)?;
        Some(RowMap {
            divisor: Divisor::argument(self.k, offset_of!(GemmArgs, groups.top_k)),
            ..slots
        })
    }

    /// The row that an epilogue knows a row of the product by. The order of a routing is not its concern.
    pub(super) fn epilogue_row(self, row: U32<'k>) -> U32<'k> {
        self.slots(GroupArgs::HAS_ORDER).map_or(row, |slots| slots.row(row))
    }

    fn base(self, operand: Operand) -> Global<'k> {
        let first = Global::new(self.field(operand, offset_of!(MatrixArgs, address)));
        let steps = self.batch_steps(operand).into_iter().flatten();
        steps.fold(first, |base, (index, stride)| base.far_strided(stride, index))
    }

    fn with_sides(self, operand: Operand, [rows, columns]: [Extent<'k>; 2]) -> Matrix<'k> {
        Matrix {
            base: self.base(operand),
            pitch: self.field(operand, offset_of!(MatrixArgs, pitch)),
            rows,
            columns,
            dtype: self.config.signature.format(operand).dtype(),
            order: if operand == Operand::A { self.column_order() } else { None },
            row_map: matches!(operand, Operand::A | Operand::ScaleA)
                .then(|| self.gathered_rows())
                .flatten(),
        }
    }

    /// The inner and the outer coordinate in an operand's tensor map, which holds a repeated matrix
    /// only once.
    pub(super) fn batch_coordinates(self, operand: Operand) -> [U32<'k>; 2] {
        let [outer, inner] = self.batch_steps(operand).map(|step| {
            step.map_or(self.k.constant(0), |(index, stride)| stride.is_zero().select(0, index))
        });
        [inner, outer]
    }

    /// The scale of a row of A or a column of a B, in block number `block` along K. 0 outside D.
    #[track_caller]
    pub(super) fn scale(self, factor: Operand, line: U32<'k>, block: U32<'k>) -> Number<'k> {
        // A scale is looked up by the row or column of D that it belongs to.
        let scales = if factor == Operand::A {
            self.with_sides(Operand::ScaleA, [self.m(), self.depth()])
        } else {
            let scales = if factor == Operand::B { Operand::ScaleB } else { Operand::SecondScaleB };
            self.with_sides(scales, [self.n(), self.depth()])
        };
        let is_shared = self.config.signature.scaling == Scaling::Block && factor != Operand::A;
        let row = if is_shared { line / Scaling::BLOCK } else { line };
        scales
            .load(Point { row, column: block }, 1, scales.rows.covers(line) & self.multiplies())
            .widen()[0]
    }

    /// For the product with this B. It includes the scales of whole tensors.
    pub(super) fn alpha(self, weights: Operand) -> Number<'k> {
        let alpha = self.working_number(offset_of!(GemmArgs, alpha));
        if self.config.signature.scaling != Scaling::Tensor {
            return alpha;
        }
        let zero = self.k.constant(0);
        self.scale(Operand::A, zero, zero) * self.scale(weights, zero, zero) * alpha
    }

    pub(super) fn beta(self) -> Number<'k> {
        self.working_number(offset_of!(GemmArgs, beta))
    }

    fn working_number(self, offset: usize) -> Number<'k> {
        self.k.number_argument(self.config.signature.output.working_type(), offset)
    }

    pub(super) fn scalar(self, parameter: &'static Parameter) -> Number<'k> {
        let offset = matrix_offset(Operand::Extra(parameter)) + offset_of!(MatrixArgs, address);
        self.k.number_argument(parameter.dtype(self.config.signature.output), offset)
    }

    /// Whether D has this row of [`Self::output_row`]'s. Another kernel may have written the table, so
    /// nothing is known of its indices.
    pub(super) fn has_output_row(self, row: U32<'k>) -> Pred<'k> {
        if !self.config.signature.indexed_rows {
            return self.k.constant(true);
        }
        let rows: U32 = argument!(self.k, indexed_rows);
        row.lt(rows)
    }

    /// The row of C and D for a row of the product.
    pub(super) fn output_row(self, row: U32<'k>) -> U32<'k> {
        if let Some(slots) = self.slots(GroupArgs::SCATTERS) {
            return slots.row(row);
        } else if !self.config.signature.indexed_rows {
            return row;
        }
        let table = Global::new(self.field(Operand::RowIndices, offset_of!(MatrixArgs, address)));
        table.strided(row, WORD_BYTES).load_element_if(WORD_BYTES, self.m().covers(row))
    }
}
