//! Quantised weights in the panels that [`Panel`] describes.

use std::slice;
use std::sync::{Mutex, PoisonError};

use tilebake_dispatch::internal::{CallError, PANEL_ROWS, Packing, Panel};
use tilebake_dispatch::{DType, Operand};
use tilebake_weights::Quantised;
use tilebake_weights::internal::{BLOCK, PanelBlock, pack_panel};

use crate::Error;
use crate::gemm::{Factor, FactorLayout, Matrices};
use crate::memory::Memory;
use crate::threads::{Executor, StandardMode};

/// Packing so many bytes takes a thread far longer than waking it does.
const BYTES_FOR_A_THREAD: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct QuantisedPanels {
    memory: Memory,
    pub(super) packing: Packing,
    /// k columns for each matrix.
    pub(super) order: Option<Box<[u32]>>,
    /// From one panel to the next.
    pitch: usize,
}

impl QuantisedPanels {
    pub(super) fn new(
        executor: &Executor,
        matrices: &[Quantised<'_>],
        packing: Packing,
    ) -> Result<Self, Error> {
        let Packing { weights, sides: [n, k], .. } = packing;
        // A matrix with no rows can have any k.
        let blocks = if n == 0 { 0 } else { k / BLOCK };
        let pitch = Panel::of(weights).bytes(blocks);
        let each = n.div_ceil(PANEL_ROWS);
        let bytes = pitch.saturating_mul(each).saturating_mul(matrices.len());
        let memory = Memory::lasting(bytes)?;
        // SAFETY: it has so many bytes, which are zeros.
        let all = unsafe { slice::from_raw_parts_mut(memory.start(), bytes) };
        let panels = Mutex::new(all.chunks_mut(pitch.max(1)).enumerate());
        let work = || {
            let _mode = StandardMode::enter();
            let next = || panels.lock().unwrap_or_else(PoisonError::into_inner).next();
            for (nth, bytes) in std::iter::from_fn(next) {
                pack_panel(&matrices[nth / each], nth % each * PANEL_ROWS, bytes);
            }
        };
        if let threads @ 2.. = executor.threads().min(bytes / BYTES_FOR_A_THREAD) {
            executor.pool.run(threads, &work);
        }
        // All of it if the pool sent nobody, and otherwise nothing.
        work();
        let order_of = |matrix: &Quantised<'_>| {
            matrix.order().map_or_else(|| (0..k as u32).collect(), <[_]>::to_vec)
        };
        let order = packing.order.map(|_| matrices.iter().flat_map(order_of).collect());
        Ok(Self { memory, packing, order, pitch })
    }

    pub(super) fn bytes(&self) -> usize {
        self.memory.bytes() + self.order.as_deref().map_or(0, size_of_val)
    }

    pub(super) fn factor(&self) -> Factor {
        let start = self.memory.start();
        let Packing { sides: [n, _], matrices: count, .. } = self.packing;
        let stride = if count > 1 { n.div_ceil(PANEL_ROWS) * self.pitch } else { 0 };
        let matrices =
            Matrices { start, dtype: DType::I8, pitch: self.pitch, strides: [0, stride] };
        Factor { matrices, layout: FactorLayout::Panels(PANEL_ROWS) }
    }

    pub(super) fn read_row(&self, row: usize, values: &mut [f32]) -> Result<(), Error> {
        let Packing { weights, sides: [n, k], matrices, .. } = self.packing;
        let rows = n.saturating_mul(matrices);
        if row >= rows {
            return Err(Error::NoSuchRow { row, rows });
        } else if values.len() < k {
            let (operand, found) = (Operand::D, values.len());
            return Err(CallError::ShortBuffer { operand, needed: k as u64, found }.into());
        }
        let (group, row) = (row / n, row % n);
        let start = self.factor().at([0, group], row, 0);
        // SAFETY: the row exists, and so does its panel.
        let bytes = unsafe { slice::from_raw_parts(start, self.pitch) };
        let (panel, _mode) = (&Panel::of(weights), StandardMode::enter());
        let sorted = (0..k / BLOCK)
            .flat_map(|nth| PanelBlock { panel, bytes, nth }.values(row % PANEL_ROWS));
        for (place, value) in sorted.enumerate() {
            values[self.order.as_ref().map_or(place, |order| order[group * k + place] as usize)] =
                value;
        }
        Ok(())
    }
}
