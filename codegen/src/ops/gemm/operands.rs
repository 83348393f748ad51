//! A GEMM kernel's arguments. Those that a declared shape fixes are constants.

use std::mem::offset_of;

use tilebake_dispatch::internal::{GemmArgs, GemmConfig, MatrixArgs, Shape, Signature};
use tilebake_dispatch::{DType, Operand, Parameter, Scaling};

use super::matrix::{Extent, Matrix, Point, WORD_BYTES};
use crate::ptx::{Builder, Global, Number, Pred, Scalar, U32, U64, Value};

/// Reads a field of [`GemmArgs`].
macro_rules! argument {
    ($k:expr, $($field:ident).+) => {
        $k.argument(std::mem::offset_of!(tilebake_dispatch::internal::GemmArgs, $($field).+))
    };
}

pub(super) use argument;

/// The matrices that A multiplies.
pub(super) fn weights(signature: Signature) -> &'static [Operand] {
    &[Operand::B, Operand::SecondB][..signature.products() as usize]
}

fn matrix_offset(operand: Operand) -> usize {
    offset_of!(GemmArgs, matrices) + operand.index() * size_of::<MatrixArgs>()
}

/// As much of [`GemmArgs`] as a kernel reads.
pub(super) fn argument_bytes(signature: Signature) -> usize {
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
}

/// The one value in a declared range, if there is only one.
pub(super) fn fixed(config: &GemmConfig, range: impl FnOnce(Shape) -> [u32; 2]) -> Option<u32> {
    config.shape.map(range).and_then(|[least, most]| (least == most).then_some(least))
}

impl<'k> Operands<'k> {
    pub(super) fn new(k: &'k Builder, config: &'k GemmConfig, batch: [U32<'k>; 2]) -> Self {
        Self { k, config, batch }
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
            (index.known() != Some(0)).then(|| (index, self.field(operand, offset)))
        })
    }

    /// Whether the host has set one of the flags of [`MatrixArgs`].
    #[track_caller]
    pub(super) fn has(self, operand: Operand, flag: u32) -> Pred<'k> {
        (self.field::<u32>(operand, offset_of!(MatrixArgs, flags)) & flag).ne(0)
    }

    /// How L2 should treat a factor.
    pub(super) fn eviction_policy(self, operand: Operand) -> U64<'k> {
        self.k.eviction_policy(self.has(operand, MatrixArgs::READ_ONCE))
    }

    pub(super) fn matrix(self, operand: Operand) -> Matrix<'k> {
        let signature = self.config.signature;
        let (rows, columns, dtype) = match operand {
            Operand::A if signature.layout.transposes_a() => {
                (self.depth(), self.m(), signature.dtype)
            }
            Operand::A => (self.m(), self.depth(), signature.dtype),
            Operand::B | Operand::SecondB if signature.layout.transposes_b() => {
                (self.n(), self.depth(), signature.dtype)
            }
            Operand::B | Operand::SecondB => (self.depth(), self.n(), signature.dtype),
            // A scale is looked up by the row or column of D that it belongs to.
            Operand::ScaleA => (self.m(), self.depth(), DType::F32),
            Operand::ScaleB | Operand::SecondScaleB => (self.n(), self.depth(), DType::F32),
            Operand::Extra(parameter) => (self.m(), self.n(), parameter.dtype(signature.output)),
            _ => (self.m(), self.n(), signature.output),
        };
        let first = Global::new(self.field(operand, offset_of!(MatrixArgs, address)));
        let steps = self.batch_steps(operand).into_iter().flatten();
        let base = steps.fold(first, |base, (index, stride)| base.far_strided(stride, index));
        Matrix {
            base,
            pitch: self.field(operand, offset_of!(MatrixArgs, pitch)),
            rows,
            columns,
            dtype,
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
        let scales = self.matrix(match factor {
            Operand::A => Operand::ScaleA,
            Operand::B => Operand::ScaleB,
            _ => Operand::SecondScaleB,
        });
        let is_shared = self.config.signature.scaling == Scaling::Block && factor != Operand::A;
        let row = if is_shared { line / Scaling::BLOCK } else { line };
        scales
            .load(Point { row, column: block }, 1, scales.rows.covers(line) & self.multiplies())
            .widen()[0]
    }

    /// For the product with this B. It includes the scales of whole tensors.
    pub(super) fn alpha(self, weights: Operand) -> Number<'k> {
        let (alpha, zero) = (self.working_number(offset_of!(GemmArgs, alpha)), self.k.constant(0));
        match self.config.signature.scaling {
            Scaling::Tensor => {
                self.scale(Operand::A, zero, zero) * self.scale(weights, zero, zero) * alpha
            }
            _ => alpha,
        }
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

    /// The row of C and D for a row of the product.
    pub(super) fn output_row(self, row: U32<'k>) -> U32<'k> {
        if !self.config.signature.indexed_rows {
            return row;
        }
        let table = Global::new(self.field(Operand::RowIndices, offset_of!(MatrixArgs, address)));
        table.strided(row, WORD_BYTES).load_element_if(WORD_BYTES, self.m().covers(row))
    }
}
