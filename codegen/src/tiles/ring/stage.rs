//! Where the tiles of a stage lie, for TMA to write and `wgmma` to read.

use crate::ptx::{Builder, U32};
use crate::tiles::{Major, SharedTile, TileLayout};

/// The widest swizzle repeats after this, and `wgmma` expects a tile to start with the pattern.
const SWIZZLE_PERIOD_BYTES: u32 = 1024;

/// One tile's place in every stage.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// Its number among the tiles of a stage.
    pub(crate) index: usize,
    pub(crate) major: Major,
    pub(crate) layout: TileLayout,
    /// From the start of the stage.
    pub(crate) offset: u32,
}

impl Slot {
    /// In the stage that starts `stage_offset` bytes into shared memory.
    pub(crate) fn tile<'k>(self, k: &'k Builder, stage_offset: U32<'k>) -> SharedTile<'k> {
        let base = k.shared_memory().plus(stage_offset).plus(self.offset);
        SharedTile { base, layout: self.layout, major: self.major }
    }
}

#[derive(Default)]
pub(crate) struct StageLayout {
    pub(crate) slots: Vec<Slot>,
    pub(crate) bytes: u32,
}

impl StageLayout {
    pub(crate) fn push(&mut self, major: Major, layout: TileLayout) -> Slot {
        let slot = Slot { index: self.slots.len(), major, layout, offset: self.bytes };
        self.slots.push(slot);
        self.bytes = (self.bytes + layout.bytes()).next_multiple_of(SWIZZLE_PERIOD_BYTES);
        slot
    }

    /// The same place, for stages that hold a tile of another orientation there.
    pub(crate) fn alias(&mut self, slot: Slot, major: Major) -> Slot {
        let alias = Slot { index: self.slots.len(), major, ..slot };
        self.slots.push(alias);
        alias
    }
}
