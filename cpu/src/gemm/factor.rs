//! Where an operand's elements are, in the kernels' terms.

use tilebake_dispatch::{DType, Gemm, Operand};

use crate::element::Slice;

/// The matrices of one operand. All distances are in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Matrices {
    pub(crate) start: *const u8,
    pub(crate) dtype: DType,
    pub(crate) pitch: usize,
    pub(crate) strides: [usize; 2],
}

impl Matrices {
    /// For a buffer that holds all of the operand, in elements of its own type.
    pub(crate) fn new(gemm: &Gemm, operand: Operand, start: *const u8, dtype: DType) -> Self {
        let storage = gemm.storage(operand);
        // Those of an empty operand have no bound, and are never followed to an element.
        let bytes = |elements: usize| elements.wrapping_mul(dtype.bytes());
        let strides = storage.effective_strides().map(|stride| bytes(stride as usize));
        Self { start, dtype, pitch: bytes(storage.effective_pitch()), strides }
    }

    /// The address of an element, by the row and column that it is stored in.
    pub(crate) fn at(&self, [outer, inner]: [usize; 2], row: usize, column: usize) -> *const u8 {
        let matrix = outer * self.strides[0] + inner * self.strides[1];
        self.start.wrapping_add(matrix + row * self.pitch + column * self.dtype.bytes())
    }
}

/// How a factor's lines are laid out: the rows of A, or the columns of B.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FactorLayout {
    /// Each is a stored row.
    AlongK,
    /// Each is a stored column.
    AcrossK,
    /// Each stored row is a panel of this many, side by side for one k after another.
    Panels(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct Factor {
    pub(crate) matrices: Matrices,
    pub(crate) layout: FactorLayout,
}

impl Factor {
    /// For a slice that holds all of A or a B, in the product's layout.
    pub(crate) fn stored(gemm: &Gemm, operand: Operand, slice: Slice<'_>) -> Self {
        let stored = gemm.layout();
        let along_k =
            if operand == Operand::A { !stored.transposes_a() } else { stored.transposes_b() };
        let layout = if along_k != gemm.is_column_major() {
            FactorLayout::AlongK
        } else {
            FactorLayout::AcrossK
        };
        Self { matrices: Matrices::new(gemm, operand, slice.start, slice.dtype), layout }
    }

    /// The address of an element. In panels, the line must be the first of one.
    pub(crate) fn at(&self, product: [usize; 2], line: usize, k: usize) -> *const u8 {
        match self.layout {
            FactorLayout::AlongK => self.matrices.at(product, line, k),
            FactorLayout::AcrossK => self.matrices.at(product, k, line),
            FactorLayout::Panels(width) => self.matrices.at(product, line / width, k * width),
        }
    }
}
