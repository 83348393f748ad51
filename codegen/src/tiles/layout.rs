//! Where a tile's elements lie in shared memory.

use tilebake_dispatch::DType;

use super::matrix::{Point, WORD_BYTES};
use crate::ptx::{Shared, U32, WARP_SIZE};

/// The widest access by one thread, and the unit that a swizzle moves.
pub(crate) const CHUNK_BYTES: u32 = 16;
/// One word from each of the 32 banks.
pub(crate) const BANK_ROW_BYTES: u32 = 128;

/// XORs `bits` bits of a byte offset, from bit `from` up, into those from bit `to` up.
///
/// ```text
/// bits = 3, from = 7, to = 4:     . . . r r r c c c . . . .
///                                       └─┴─┴─^─^─^
/// ```
#[derive(Clone, Copy)]
pub(crate) struct Swizzle {
    pub(crate) bits: u32,
    pub(crate) from: u32,
    pub(crate) to: u32,
}

impl Swizzle {
    #[track_caller]
    pub(crate) fn apply(self, offset: U32<'_>) -> U32<'_> {
        if self.bits == 0 {
            return offset;
        }
        offset ^ ((offset >> (self.from - self.to)) & (((1 << self.bits) - 1) << self.to))
    }
}

/// The largest power of two that divides `columns`, up to `widest`.
pub(crate) fn panel_width(columns: u32, widest: u32) -> u32 {
    widest.min(1 << columns.trailing_zeros())
}

/// How a [`TileLayout`] keeps the lanes of one access on different banks.
#[derive(Clone, Copy)]
enum Packing {
    /// Panel after panel, with rows of up to 128 bytes. Chunks are swizzled so that any eight that are
    /// accessed together, along a row by `cp.async` or down a column by `ldmatrix`, cover all 32
    /// banks. These are also the layouts that TMA writes and `wgmma` reads.
    Swizzled,
    /// Whole rows, this many bytes apart. Every distance in it is a constant.
    Rows(u32),
    /// Whole columns, this many bytes apart.
    Columns(u32),
    /// Rows of any number of chunks, with nothing between them. The last panel may be cut short.
    Dense,
}

/// A tile that is filled in panels of whole columns, whose rows are a power of two long.
#[derive(Clone, Copy)]
pub(crate) struct TileLayout {
    pub(crate) rows: u32,
    pub(crate) columns: u32,
    pub(crate) panel_columns: u32,
    pub(crate) element_bytes: u32,
    packing: Packing,
}

impl TileLayout {
    /// The swizzle repeats after this many rows, whatever their length.
    const PERIOD_ROWS: u32 = 8;

    pub(crate) fn new(rows: u32, columns: u32, dtype: DType) -> Self {
        let element_bytes = dtype.bytes() as u32;
        let panel_columns = panel_width(columns, BANK_ROW_BYTES / element_bytes);
        Self { rows, columns, panel_columns, element_bytes, packing: Packing::Swizzled }
    }

    /// Words whose order is their reader's concern, such as records of quantised weights.
    pub(crate) fn dense(rows: u32, row_bytes: u32) -> Self {
        let columns = row_bytes / WORD_BYTES;
        Self {
            rows,
            columns,
            panel_columns: columns,
            element_bytes: WORD_BYTES,
            packing: Packing::Dense,
        }
    }

    pub(crate) fn is_swizzled(self) -> bool {
        matches!(self.packing, Packing::Swizzled)
    }

    pub(crate) fn padded_to(self, pitch_bytes: u32) -> Self {
        Self { packing: Packing::Rows(pitch_bytes), ..self }
    }

    /// Stored by columns, and so filled an element at a time.
    ///
    /// A warp copies eight neighbours from each of four rows: whole sectors of global memory. A chunk
    /// of padding spreads those columns over all banks.
    pub(crate) fn transposed(self) -> Self {
        let packing = Packing::Columns(self.rows * self.element_bytes + CHUNK_BYTES);
        Self { panel_columns: self.panel_columns.min(8), packing, ..self }
    }

    pub(crate) fn bytes(self) -> u32 {
        match self.packing {
            Packing::Swizzled | Packing::Dense => self.rows * self.columns * self.element_bytes,
            Packing::Rows(pitch_bytes) => self.rows * pitch_bytes,
            Packing::Columns(pitch_bytes) => self.columns * pitch_bytes,
        }
    }

    /// The same layout, in the panels that suit copies of this size. Whole rows can have any, so
    /// they take the widest that a warp covers, which leaves few threads idle in a shallow tile.
    pub(crate) fn for_copies_of(self, bytes: u32) -> Self {
        if let Packing::Dense = self.packing {
            return Self { panel_columns: WARP_SIZE / 2 * bytes / self.element_bytes, ..self };
        }
        let Packing::Rows(_) = self.packing else { return self };
        let wide = Self {
            panel_columns: panel_width(self.columns, WARP_SIZE * bytes / self.element_bytes),
            ..self
        };
        // A warp's words would cover only two such rows, which cannot be kept apart. So it takes four halves.
        if wide.needs_rows_apart() && bytes == WORD_BYTES {
            Self { panel_columns: wide.panel_columns / 2, ..self }
        } else {
            wide
        }
    }

    /// Whether two rows of a panel are written at once, and neighbours would meet on some banks.
    pub(crate) fn needs_rows_apart(self) -> bool {
        let is_staggered =
            matches!(self.packing, Packing::Rows(pitch_bytes) if pitch_bytes % 64 == 32);
        is_staggered && 2 * self.row_bytes() == BANK_ROW_BYTES
    }

    pub(crate) fn widest_copy_bytes(self) -> u32 {
        if matches!(self.packing, Packing::Columns(_)) { self.element_bytes } else { CHUNK_BYTES }
    }

    pub(crate) fn panel_bytes(self) -> u32 {
        self.rows * self.row_bytes()
    }

    /// The first column of each panel.
    pub(crate) fn panels(self) -> impl Iterator<Item = u32> + Clone {
        (0..self.columns).step_by(self.panel_columns as usize)
    }

    /// The offset of an element before the swizzle, which is how TMA and `wgmma` are given it.
    pub(crate) fn plain_offset(self, [row, column]: [u32; 2]) -> u32 {
        column / self.panel_columns * self.panel_bytes()
            + row * self.row_bytes()
            + column % self.panel_columns * self.element_bytes
    }

    pub(crate) fn row_bytes(self) -> u32 {
        self.panel_columns * self.element_bytes
    }

    #[track_caller]
    fn offset(self, Point { row, column }: Point<'_>) -> U32<'_> {
        let swizzle = Swizzle {
            bits: (self.row_bytes() / CHUNK_BYTES).ilog2(),
            from: BANK_ROW_BYTES.ilog2(),
            to: CHUNK_BYTES.ilog2(),
        };
        let in_panel = row * self.row_bytes() + column % self.panel_columns * self.element_bytes;
        column / self.panel_columns * self.panel_bytes() + swizzle.apply(in_panel)
    }

    /// The address of `point.plus(rows, columns)` in a tile at `base`.
    ///
    /// Whole periods of the swizzle and whole panels become the instruction's constant offset, so
    /// that many accesses share one register.
    #[track_caller]
    pub(crate) fn address<'k>(
        self,
        base: Shared<'k>,
        point: Point<'k>,
        [rows, columns]: [u32; 2],
    ) -> Shared<'k> {
        let strided = |down: u32, across: u32| {
            base.plus(point.row * down + point.column * across).plus(rows * down + columns * across)
        };
        match self.packing {
            Packing::Rows(pitch_bytes) => return strided(pitch_bytes, self.element_bytes),
            Packing::Columns(pitch_bytes) => return strided(self.element_bytes, pitch_bytes),
            Packing::Dense => {
                return strided(self.columns * self.element_bytes, self.element_bytes);
            }
            Packing::Swizzled => {}
        }
        let (odd_rows, odd_columns) = (rows % Self::PERIOD_ROWS, columns % self.panel_columns);
        let whole = (rows - odd_rows) + columns / self.panel_columns * self.rows;
        base.plus(self.offset(point.plus(odd_rows, odd_columns))).plus(whole * self.row_bytes())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use tilebake_dispatch::Arch;

    use super::*;
    use crate::ptx::Builder;

    fn offset(tile: TileLayout, row: u32, column: u32) -> u32 {
        let k = Builder::new(Arch::Sm80);
        tile.offset(Point { row: k.constant(row), column: k.constant(column) }).known().unwrap()
    }

    fn tiles() -> impl Iterator<Item = TileLayout> {
        (8..=256).step_by(8).map(|columns| TileLayout::new(48, columns, DType::F16))
    }

    #[test]
    fn every_element_has_a_place_of_its_own() {
        for tile in tiles() {
            let mut offsets: Vec<_> = (0..tile.rows * tile.columns)
                .map(|index| offset(tile, index / tile.columns, index % tile.columns))
                .collect();
            offsets.sort_unstable();
            assert!(offsets.into_iter().eq((0..tile.bytes()).step_by(2)), "{}", tile.columns);
        }
    }

    #[test]
    fn the_rows_of_an_8x8_matrix_cover_all_banks() {
        for tile in tiles() {
            for top in (0..tile.rows).step_by(8) {
                for left in (0..tile.columns).step_by(8) {
                    let banks: HashSet<_> =
                        (top..top + 8).map(|row| offset(tile, row, left) % 128).collect();
                    assert_eq!(banks.len(), 8, "{} columns, at {top}, {left}", tile.columns);
                }
            }
        }
    }
}
