//! One lane's entries of one step, in the layout that `tilebake_dispatch`'s `steps` describes.

use std::array;
use std::mem::offset_of;

use tilebake_dispatch::internal::SpmvArgs;
use tilebake_dispatch::internal::steps::{
    LANE_ENTRIES, PIECE_BYTES, STEP_ENTRIES, WINDOW_BITS, WINDOWS,
};

use super::Operands;
use crate::ptx::{Builder, Cache, Global, Number, Pred, U32, U64, WARP_SIZE};

const ENTRIES: usize = LANE_ENTRIES as usize;
const LINE_BYTES: u32 = 128;
/// From one of a lane's pieces to its next.
const PIECE_STRIDE: u32 = WARP_SIZE * PIECE_BYTES;

pub(super) struct Step<'k> {
    /// Each value with its element of x.
    pub(super) terms: Vec<(Number<'k>, Number<'k>)>,
    /// A bit for each term that is the last of its row.
    pub(super) row_ends: U32<'k>,
}

impl<'k> Step<'k> {
    /// Where `has_next` holds, it also prefetches the step after: a warp asks for nothing else while
    /// it waits for x and adds up its rows.
    pub(super) fn load(
        k: &'k Builder,
        a: &Operands<'k>,
        step: U32<'k>,
        has_next: Pred<'k>,
    ) -> Self {
        let array = |start, entry_bytes| Array { k, start, entry_bytes, step, has_next };
        let (values, per_piece) =
            (array(a.values, a.storage.bytes() as u32), PIECE_BYTES as usize / a.storage.bytes());
        let values: Vec<_> = values
            .pieces()
            .map(|piece| piece.load_run(a.storage, per_piece, Cache::Once, k.constant(true)))
            .collect();
        let row_ends = Global::new(k.argument(offset_of!(SpmvArgs, row_ends)))
            .item(step * WARP_SIZE + k.lane_id(), 1);
        let row_ends = row_ends.load_element_with(1, Cache::Once, k.constant(true));

        let windows: U64 = k.argument(offset_of!(SpmvArgs, windows));
        let columns: [_; ENTRIES] = array::from_fn(|_| k.var(0));
        let set =
            |own: Vec<U32<'k>>| columns.iter().zip(own).for_each(|(column, own)| column.set(own));
        k.if_else(
            windows.is_zero(),
            || set(array(a.columns, 4).words()),
            || set(local_columns(k, array(a.columns, 2), Global::new(windows))),
        );

        let x = columns.map(|column| a.x(column.get(), k.constant(true)));
        Self {
            terms: values.into_iter().flat_map(|piece| a.widen(piece)).zip(x).collect(),
            row_ends,
        }
    }
}

/// Columns of 16 bits. Every eighth lane holds the same window, so a shuffle finds the right one
/// whatever lies above the three bits that choose it.
fn local_columns<'k>(k: &'k Builder, columns: Array<'k>, windows: Global<'k>) -> Vec<U32<'k>> {
    let window = windows.item(columns.step * WINDOWS + k.lane_id() % WINDOWS, 4);
    let [window] = window.load_words(Cache::Once, k.constant(true));
    let pair = |word: U32<'k>| {
        [
            window.of_lane(word >> WINDOW_BITS) + (word & 0xffff),
            window.of_lane(word >> (16 + WINDOW_BITS)) + (word >> 16),
        ]
    };
    columns.words().into_iter().flat_map(pair).collect()
}

/// The values or the columns.
#[derive(Clone, Copy)]
struct Array<'k> {
    k: &'k Builder,
    start: Global<'k>,
    entry_bytes: u32,
    step: U32<'k>,
    has_next: Pred<'k>,
}

impl<'k> Array<'k> {
    /// This lane's, after a prefetch of the next step with a lane to a line.
    fn pieces(self) -> impl Iterator<Item = Global<'k>> {
        let (lane, bytes) = (self.k.lane_id(), STEP_ENTRIES * self.entry_bytes);
        let step = self.start.strided(self.step, bytes);
        step.strided(lane, LINE_BYTES)
            .plus(bytes)
            .prefetch_if(self.has_next & lane.lt(bytes / LINE_BYTES));
        let first = step.strided(lane, PIECE_BYTES);
        (0..bytes / PIECE_STRIDE).map(move |piece| first.plus(piece * PIECE_STRIDE))
    }

    fn words(self) -> Vec<U32<'k>> {
        self.pieces()
            .flat_map(|piece| piece.load_words::<4>(Cache::Once, self.k.constant(true)))
            .collect()
    }
}
