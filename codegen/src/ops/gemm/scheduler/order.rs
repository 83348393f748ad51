//! The order in which the tiles of one product are taken.

use tilebake_dispatch::TileOrder;
use tilebake_dispatch::internal as host;

use crate::ops::gemm::operands::{argument, divisor};
use crate::ptx::{Builder, U32};
use crate::tiles::{Divisor, Point};

/// The tiles of one product, in bands of rows that are each walked column by column.
pub(super) struct Grid<'k> {
    order: TileOrder,
    down: U32<'k>,
    across: U32<'k>,
    pub(super) tiles: Divisor<'k>,
    band_tiles: Divisor<'k>,
    band_rows: Divisor<'k>,
    last_rows: Divisor<'k>,
}

impl<'k> Grid<'k> {
    pub(super) fn constant(k: &'k Builder, order: TileOrder, down: u32, across: u32) -> Self {
        let host::Grid { tiles, band_tiles, band_rows, last_rows } =
            host::Grid::new(order, down, across);
        let [tiles, band_tiles, band_rows, last_rows] =
            [tiles, band_tiles, band_rows, last_rows].map(|each| Divisor::constant(k, each));
        Self {
            order,
            down: k.constant(down),
            across: k.constant(across),
            tiles,
            band_tiles,
            band_rows,
            last_rows,
        }
    }

    pub(super) fn argument(k: &'k Builder, order: TileOrder) -> Self {
        Self {
            order,
            down: argument!(k, partition.down),
            across: argument!(k, partition.across),
            tiles: divisor!(k, grid.tiles),
            band_tiles: divisor!(k, grid.band_tiles),
            band_rows: divisor!(k, grid.band_rows),
            last_rows: divisor!(k, grid.last_rows),
        }
    }

    /// The position of tile number `index`.
    pub(super) fn locate(&self, index: U32<'k>) -> Point<'k> {
        if self.down.known().is_some() && self.down.known() == self.band_rows.value.known() {
            let (column, row) = self.band_rows.divide(index);
            return Point { row, column };
        }
        let (band, within) = self.band_tiles.divide(index);
        let top = band * self.band_rows.value;
        let is_last = self.down.le(top + self.band_rows.value);
        let (column, below) = self.band_rows.or_else(is_last, self.last_rows).divide(within);
        let column = if let TileOrder::Serpentine(_) = self.order {
            band.is_multiple_of(2).select(column, self.across - 1 - column)
        } else {
            column
        };
        Point { row: top + below, column }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tilebake_dispatch::Arch;

    use super::*;

    fn walk(order: TileOrder, down: u32, across: u32) -> Vec<(u32, u32)> {
        let k = Builder::new(Arch::Sm80);
        (0..down * across)
            .map(|index| Grid::constant(&k, order, down, across).locate(k.constant(index)))
            .map(|tile| (tile.row.known().unwrap(), tile.column.known().unwrap()))
            .collect()
    }

    #[test]
    fn each_order_walks_its_own_path() {
        assert_eq!(walk(TileOrder::Rows, 2, 2), [(0, 0), (0, 1), (1, 0), (1, 1)]);
        assert_eq!(walk(TileOrder::Columns, 2, 2), [(0, 0), (1, 0), (0, 1), (1, 1)]);
        let first_band = [(0, 0), (1, 0), (0, 1), (1, 1)];
        assert_eq!(
            walk(TileOrder::Grouped(2), 3, 2),
            [&first_band[..], &[(2, 0), (2, 1)]].concat()
        );
        assert_eq!(walk(TileOrder::Serpentine(2), 3, 2)[4..], [(2, 1), (2, 0)]);
    }

    #[test]
    fn the_last_tile_of_the_widest_grid_is_found() {
        let k = Builder::new(Arch::Sm80);
        let across = 1 << 28;
        let tile = Grid::constant(&k, TileOrder::Grouped(64), 2, across)
            .locate(k.constant(2 * across - 1));
        assert_eq!((tile.row.known(), tile.column.known()), (Some(1), Some((1 << 28) - 1)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_tile_is_taken_once(down in 1..20u32, across in 1..20u32, band in 1..24u32) {
            for order in [TileOrder::Columns, TileOrder::Grouped(band), TileOrder::Serpentine(band)] {
                let mut tiles = walk(order, down, across);
                tiles.sort_unstable();
                prop_assert_eq!(tiles, walk(TileOrder::Rows, down, across));
            }
        }
    }
}
