//! The pitches and strides of a product's operands.

use super::Gemm;
use crate::types::Operand;

impl Gemm {
    /// Sets the distance, in elements, between an operand's rows as they are stored.
    ///
    /// An input's rows may overlap, and 0 repeats one row. D's may not. C has D's pitch, and a second
    /// B the first's, unless it is given its own.
    pub const fn with_pitch(mut self, operand: Operand, pitch: usize) -> Self {
        self.spacings[operand.index()].pitch = Some(pitch);
        self.is_dense = false;
        self
    }

    /// Sets the distance, in elements, between an operand's matrices along the inner batch dimension.
    ///
    /// 0 repeats one matrix of an input. C has D's strides, and a second B the first's, unless it is
    /// given its own. An epilogue's vectors are repeated unless they are given one.
    pub const fn with_stride(mut self, operand: Operand, stride: usize) -> Self {
        self.spacings[operand.index()].strides[1] = Some(stride as u64);
        self.is_dense = false;
        self
    }

    /// Sets the distances along both the outer and the inner batch dimension.
    pub const fn with_strides(mut self, operand: Operand, [outer, inner]: [usize; 2]) -> Self {
        self.spacings[operand.index()].strides = [Some(outer as u64), Some(inner as u64)];
        self.is_dense = false;
        self
    }

    /// The distance, in elements, between an operand's stored rows.
    pub const fn pitch(&self, operand: Operand) -> usize {
        self.storage(operand).pitch
    }

    /// The distances, in elements, between an operand's matrices: outer, then inner.
    pub const fn strides(&self, operand: Operand) -> [usize; 2] {
        let [outer, inner] = self.storage(operand).strides;
        [saturate(outer), saturate(inner)]
    }

    /// The fewest elements that a buffer for `operand` can have.
    pub const fn elements(&self, operand: Operand) -> usize {
        saturate(self.storage(operand).span())
    }
}

const fn saturate(elements: u64) -> usize {
    if elements > usize::MAX as u64 { usize::MAX } else { elements as usize }
}
