//! What a schedule is chosen by.

use tilebake_dispatch::{DType, Gemm, Layout};

use super::Routines;

/// It is in the kernels' terms: a column-major product has been mirrored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub(crate) m: usize,
    pub(crate) n: usize,
    /// 0 if the factors are not read.
    pub(crate) k: usize,
    /// The products in the batch.
    pub(crate) count: usize,
    /// How many Bs there are.
    pub(crate) factors: usize,
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
    pub(crate) batch_invariant: bool,
    /// Whether B comes in panels.
    pub(crate) is_packed: bool,
    /// Those that read the sums' type.
    pub(crate) routines: &'static Routines,
}

impl Problem {
    pub(crate) fn new(gemm: &Gemm, routines: &'static Routines) -> Self {
        let gemm = gemm.row_major();
        Self {
            m: gemm.m(),
            n: gemm.n(),
            k: if gemm.multiplies() { gemm.k() } else { 0 },
            count: gemm.batches()[0].saturating_mul(gemm.batches()[1]),
            factors: gemm.epilogue().products() as usize,
            dtype: gemm.dtype(),
            layout: gemm.layout(),
            batch_invariant: gemm.is_batch_invariant(),
            is_packed: false,
            routines,
        }
    }

    pub(crate) fn sum_bytes(&self) -> usize {
        self.dtype.sum_type().bytes()
    }

    /// The columns in a panel of packed weights.
    pub(crate) fn panel_width(&self) -> usize {
        self.routines.usual_vectors() * self.routines.lanes
    }
}
