//! Weights that are laid out ahead of time as the micro-kernels read them.

mod dense;
mod quantised;

use std::fmt;

use tilebake_dispatch::internal::{Contents, Packing};
use tilebake_dispatch::{Gemm, Operand};
use tilebake_weights::Quantised;

use self::dense::DensePanels;
use self::quantised::QuantisedPanels;
use super::Factor;
use crate::element::Slice;
use crate::{Cpu, Error};

/// A copy of B in panels: of quantised weights from [`Packed::new`], or of floats from
/// [`Plan::pack`](crate::Plan::pack).
///
/// It serves every plan with that format or type, n and k, whatever its m, math and epilogue.
/// Quantised weights are one matrix for a whole batch. For floats, the plan must step through the
/// same batch of B, and a single matrix serves any batch in which B's strides are 0.
#[derive(Clone)]
pub struct Packed(Panels);

#[derive(Clone)]
enum Panels {
    Dense(DensePanels),
    Quantised(QuantisedPanels),
}

impl Packed {
    /// Rearranges a checkpoint's weights for the kernels, without loss, on the threads of `cpu`. The
    /// result serves any set and any instruction set.
    ///
    /// # Errors
    ///
    /// If memory has run out.
    pub fn new(cpu: &Cpu, weights: &Quantised<'_>) -> Result<Self, Error> {
        Self::quantised(cpu, std::slice::from_ref(weights), weights.packing())
    }

    /// The same for a grouped product, with one matrix for each group.
    ///
    /// # Errors
    ///
    /// If there are none, they differ in their format, n or k, or memory has run out.
    pub fn of_groups(cpu: &Cpu, matrices: &[Quantised<'_>]) -> Result<Self, Error> {
        Self::quantised(
            cpu,
            matrices,
            Quantised::packing_of_groups(matrices).map_err(Error::Weights)?,
        )
    }

    fn quantised(cpu: &Cpu, matrices: &[Quantised<'_>], packing: Packing) -> Result<Self, Error> {
        Ok(Self(Panels::Quantised(QuantisedPanels::new(&cpu.executor, matrices, packing)?)))
    }

    pub(super) fn dense(
        gemm: &Gemm,
        operand: Operand,
        b: Slice<'_>,
        width: usize,
    ) -> Result<Self, Error> {
        Ok(Self(Panels::Dense(DensePanels::new(gemm, operand, b, width)?)))
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        match &self.0 {
            Panels::Dense(own) => own.memory.bytes(),
            Panels::Quantised(own) => own.bytes(),
        }
    }

    /// The rows of the weights, which are the columns of D.
    pub fn n(&self) -> usize {
        self.sides()[0]
    }

    /// The weights in a row.
    pub fn k(&self) -> usize {
        self.sides()[1]
    }

    fn sides(&self) -> [usize; 2] {
        match &self.0 {
            Panels::Dense(own) => [own.n, own.k],
            Panels::Quantised(own) => own.packing.sides,
        }
    }

    /// Writes the k values of one row of quantised weights, such as a token's embedding where a model
    /// ties those to its output matrix. The rows of one group follow those of another.
    ///
    /// # Errors
    ///
    /// If the weights are not quantised, there is no such row, or `values` is shorter than k.
    pub fn read_row(&self, row: usize, values: &mut [f32]) -> Result<(), Error> {
        match &self.0 {
            Panels::Dense(_) => Err(Error::NotQuantised),
            Panels::Quantised(own) => own.read_row(row, values),
        }
    }

    pub(super) fn contents(&self) -> Contents {
        match &self.0 {
            Panels::Dense(own) => Contents::Packed { dtype: own.dtype },
            Panels::Quantised(own) => Contents::Quantised(own.packing),
        }
    }

    /// The column of A for each place in a row, if the columns were sorted into their groups.
    pub(super) fn order(&self) -> Option<&[u32]> {
        match &self.0 {
            Panels::Dense(_) => None,
            Panels::Quantised(own) => own.order.as_deref(),
        }
    }

    /// For a product that its contents suit, whose plan reads panels of `panel_width`.
    pub(super) fn factor(
        &self,
        gemm: &Gemm,
        operand: Operand,
        panel_width: usize,
    ) -> Result<Factor, Error> {
        match &self.0 {
            Panels::Dense(own) => own.factor(gemm, operand, panel_width),
            Panels::Quantised(own) => Ok(own.factor()),
        }
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Packed");
        match &self.0 {
            Panels::Dense(own) => fields.field("dtype", &own.dtype),
            Panels::Quantised(own) => fields.field("weights", &own.packing.weights),
        };
        fields.field("n", &self.n()).field("k", &self.k()).finish_non_exhaustive()
    }
}
