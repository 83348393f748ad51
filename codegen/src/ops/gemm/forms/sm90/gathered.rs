//! A producer thread's rows of an A that is gathered through a routing.

use crate::ops::gemm::scheduler::Job;
use crate::ptx::{Builder, U32, WARPGROUP_SIZE};
use crate::tiles::ring::stage::Slot;
use crate::tiles::{CHUNK_BYTES, Matrix, Point, SharedTile, ThreadMap};
use tilebake_dispatch::Operand;

pub(super) struct GatheredRows<'k> {
    k: &'k Builder,
    a: Matrix<'k>,
    map: ThreadMap<'k>,
    /// This thread's first row in the product.
    first: U32<'k>,
    /// Where its row of each pass is stored.
    stored: Vec<U32<'k>>,
}

impl<'k> GatheredRows<'k> {
    pub(super) fn new(job: &Job<'k>, slot: Slot) -> Self {
        let k = job.gemm.k;
        let a = job.gemm.matrix(Operand::A);
        let team = (k.thread_id() % WARPGROUP_SIZE, WARPGROUP_SIZE);
        let map = slot.tile(k, k.constant(0)).thread_map(k, team, CHUNK_BYTES);
        let first = job.corner.row + map.start.row;
        Self {
            k,
            a,
            map,
            first,
            stored: map.passes().map(|top| a.stored_row(first + top)).collect(),
        }
    }

    /// Starts to fill a tile from column `depth` on. What lies outside the group or past K becomes zero.
    pub(super) fn copy(&self, tile: SharedTile<'k>, depth: U32<'k>) {
        let Self { k, a, map, first, .. } = *self;
        for left in tile.layout.panels() {
            let column = depth + map.start.column + left;
            let bytes =
                a.columns.inside(column, CHUNK_BYTES / a.element_bytes()) * a.element_bytes();
            for (top, &row) in map.passes().zip(&self.stored) {
                tile.address(map.start, [top, left]).copy_async_if(
                    map.takes_part(k.constant(top)),
                    a.stored_at(Point { row, column }),
                    (CHUNK_BYTES, a.rows.covers(first + top).select(bytes, 0)),
                );
            }
        }
    }
}
