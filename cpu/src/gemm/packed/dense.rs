//! Weights that are floats, in panels as wide as a tile.

use tilebake_dispatch::internal::{CallError, DType, Gemm, Operand};

use crate::Error;
use crate::element::{Slice, with_float};
use crate::gemm::{Factor, FactorLayout, Matrices};
use crate::memory::Memory;

/// It keeps B's type.
#[derive(Clone)]
pub(super) struct DensePanels {
    pub(super) memory: Memory,
    pub(super) dtype: DType,
    pub(super) n: usize,
    pub(super) k: usize,
    width: usize,
    batch: Batch,
}

/// The matrices of B that a product reads, on the outer and the inner level of its batch. Groups
/// are on the inner one.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Batch {
    /// 1 where the products share a matrix.
    counts: [usize; 2],
    /// In B as it was stored.
    strides: [u64; 2],
}

impl Batch {
    fn of(gemm: &Gemm, operand: Operand) -> Self {
        let storage = gemm.storage(operand);
        let strides = storage.effective_strides();
        let counts = [0, 1].map(|level| match strides[level] {
            0 => storage.batches[level].min(1),
            _ => storage.batches[level],
        });
        Self { counts, strides }
    }
}

impl DensePanels {
    pub(super) fn new(
        gemm: &Gemm,
        operand: Operand,
        b: Slice<'_>,
        width: usize,
    ) -> Result<Self, Error> {
        if gemm.is_column_major() {
            return Err(Error::PackedColumnMajor);
        } else if !gemm.operands().any(|own| own == operand) {
            return Err(CallError::NeedlessOperand { operand }.into());
        }
        b.contents().check(gemm, operand)?;
        let source = Factor::stored(gemm, operand, b);
        let dtype = gemm.format(operand).dtype();
        let (n, k) = (gemm.n(), gemm.k());
        let batch @ Batch { counts: batches, .. } = Batch::of(gemm, operand);
        let sides = [n.next_multiple_of(width), k, batches[0], batches[1]];
        let bytes = sides.into_iter().fold(dtype.bytes(), usize::saturating_mul);
        let memory = Memory::lasting(bytes)?;
        let mut panel = memory.start();
        for matrix in 0..if bytes == 0 { 0 } else { batches[0] * batches[1] } {
            for first in (0..n).step_by(width) {
                let from = source.at([matrix / batches[1], matrix % batches[1]], first, 0);
                let mut steps = [source.matrices.pitch, dtype.bytes()];
                if source.layout == FactorLayout::AcrossK {
                    steps.reverse();
                }
                // SAFETY: B was checked, and the memory has `width` by `k` for each panel.
                unsafe {
                    let size = [width.min(n - first), k];
                    with_float!(dtype, T => fill_panel::<T>(panel.cast(), width, from, steps, size));
                    panel = panel.add(width * k * dtype.bytes());
                }
            }
        }
        Ok(Self { memory, dtype, n, k, width, batch })
    }

    /// For a product of its type, whose plan reads panels of `panel_width`.
    pub(super) fn factor(
        &self,
        gemm: &Gemm,
        operand: Operand,
        panel_width: usize,
    ) -> Result<Factor, Error> {
        let Self { dtype, n, k, width, batch: Batch { counts: [outer, inner], .. }, .. } = *self;
        if gemm.is_column_major() {
            return Err(Error::PackedColumnMajor);
        } else if [n, k, width] != [gemm.n(), gemm.k(), panel_width] {
            return Err(Error::ForeignWeights { operand });
        } else if self.batch != Batch::of(gemm, operand) && !gemm.batches().contains(&0) {
            return Err(Error::PackedBatch { operand });
        }
        let pitch = width * k * dtype.bytes();
        let matrix = n.div_ceil(width).wrapping_mul(pitch);
        let strides = [(outer, matrix.wrapping_mul(inner)), (inner, matrix)]
            .map(|(count, stride)| if count > 1 { stride } else { 0 });
        let matrices = Matrices { start: self.memory.start(), dtype, pitch, strides };
        Ok(Factor { matrices, layout: FactorLayout::Panels(width) })
    }
}

/// `from` must hold `lines` by `depth` at these steps in bytes, and `panel` `depth` rows of `width`.
unsafe fn fill_panel<T: Copy>(
    panel: *mut T,
    width: usize,
    from: *const u8,
    [line_bytes, step_bytes]: [usize; 2],
    [lines, depth]: [usize; 2],
) {
    for step in 0..depth {
        for line in 0..lines {
            // SAFETY: as the caller promises.
            unsafe {
                let value = from.add(line * line_bytes + step * step_bytes).cast::<T>().read();
                panel.add(step * width + line).write(value);
            }
        }
    }
}
