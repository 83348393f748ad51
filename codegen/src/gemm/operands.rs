//! A GEMM kernel's arguments, as matrices.

use std::mem::offset_of;

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::GemmArgs;

use super::Plan;
use crate::ptx::{Builder, F32, Global, IntoValue, Pred, U32};

/// A position in a matrix or a tile, in elements.
#[derive(Clone, Copy)]
pub(super) struct Point<'k> {
    pub(super) row: U32<'k>,
    pub(super) column: U32<'k>,
}

impl<'k> Point<'k> {
    #[track_caller]
    pub(super) fn plus(
        self,
        rows: impl IntoValue<'k, u32>,
        columns: impl IntoValue<'k, u32>,
    ) -> Self {
        Self { row: self.row + rows, column: self.column + columns }
    }
}

/// A row-major matrix in global memory, with the shape that it is stored in.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'k> {
    base: Global<'k>,
    pitch: U32<'k>,
    pub(super) rows: U32<'k>,
    pub(super) columns: U32<'k>,
    pub(super) dtype: DType,
}

impl<'k> Matrix<'k> {
    pub(super) fn element_bytes(self) -> u32 {
        self.dtype.bytes() as u32
    }

    /// Exact for 16-bit elements, since a pitch is below 2^31. Wider ones keep the low bits.
    #[track_caller]
    pub(super) fn pitch_bytes(self) -> U32<'k> {
        self.pitch * self.element_bytes()
    }

    #[track_caller]
    pub(super) fn at(self, point: Point<'k>) -> Global<'k> {
        self.base.indexed(point.row, self.pitch, point.column, self.element_bytes())
    }

    #[track_caller]
    pub(super) fn contains(self, point: Point<'k>) -> Pred<'k> {
        point.row.lt(self.rows) & point.column.lt(self.columns)
    }

    /// Whether every row starts on a multiple of `bytes`.
    #[track_caller]
    pub(super) fn is_aligned(self, bytes: u32) -> Pred<'k> {
        (self.base.low_bits() | self.pitch_bytes()).is_multiple_of(bytes)
    }

    /// Whether each run of `run` columns before `end` lies wholly inside or wholly outside.
    #[track_caller]
    pub(super) fn has_whole_runs(self, run: u32, end: U32<'k>) -> Pred<'k> {
        self.columns.is_multiple_of(run) | end.le(self.columns)
    }
}

/// D = alpha A B + beta C.
pub(super) struct Operands<'k> {
    pub(super) a: Matrix<'k>,
    pub(super) b: Matrix<'k>,
    pub(super) c: Matrix<'k>,
    pub(super) d: Matrix<'k>,
    /// The length of each sum.
    pub(super) depth: U32<'k>,
    pub(super) alpha: F32<'k>,
    pub(super) beta: F32<'k>,
}

impl<'k> Operands<'k> {
    pub(super) fn read(k: &'k Builder, plan: &Plan) -> Self {
        macro_rules! argument {
            ($field:ident) => {
                k.argument(offset_of!(GemmArgs, $field))
            };
        }
        let (m, n, depth) = (argument!(m), argument!(n), argument!(k));
        let matrix = |base, pitch, [rows, columns]: [U32<'k>; 2], dtype| Matrix {
            base: Global::new(base),
            pitch,
            rows,
            columns,
            dtype,
        };
        let a_shape = if plan.layout.transposes_a() { [depth, m] } else { [m, depth] };
        let b_shape = if plan.layout.transposes_b() { [n, depth] } else { [depth, n] };
        Self {
            a: matrix(argument!(a), argument!(a_pitch), a_shape, plan.dtype),
            b: matrix(argument!(b), argument!(b_pitch), b_shape, plan.dtype),
            c: matrix(argument!(c), argument!(c_pitch), [m, n], plan.output),
            d: matrix(argument!(d), argument!(d_pitch), [m, n], plan.output),
            depth,
            alpha: argument!(alpha),
            beta: argument!(beta),
        }
    }
}
