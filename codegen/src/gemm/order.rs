//! The order in which the tiles of one product are taken.

use tilebake_dispatch::TileOrder;

use super::matrix::Point;
use crate::ptx::U32;

/// The position of tile number `index` in a grid that is `down` tiles high and `across` wide.
pub(super) fn locate<'k>(
    order: TileOrder,
    index: U32<'k>,
    down: U32<'k>,
    across: U32<'k>,
) -> Point<'k> {
    let by_columns = || {
        let (column, row) = index.div_rem(down);
        Point { row, column }
    };
    let (band_rows, serpentine) = match order {
        TileOrder::Rows => {
            let (row, column) = index.div_rem(across);
            return Point { row, column };
        }
        TileOrder::Columns => return by_columns(),
        TileOrder::Grouped(rows) => (rows, false),
        TileOrder::Serpentine(rows) => (rows, true),
        _ => unreachable!("the manifest has no name for {order:?}"),
    };
    if down.known().is_some_and(|down| down <= band_rows) {
        return by_columns();
    }
    // No higher than the grid, so that the tiles in a band cannot overflow.
    let band_rows = down.min(band_rows);
    let (band, within) = index.div_rem(band_rows * across);
    let top = band * band_rows;
    let height = band_rows.min(down - top);
    let (column, below) = within.div_rem(height);
    let row = top + below;
    if serpentine {
        Point { row, column: band.is_multiple_of(2).select(column, across - 1 - column) }
    } else {
        Point { row, column }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tilebake_dispatch::Arch;

    use super::*;
    use crate::ptx::Builder;

    fn walk(order: TileOrder, down: u32, across: u32) -> Vec<(u32, u32)> {
        let k = Builder::new(Arch::Sm80);
        (0..down * across)
            .map(|index| locate(order, k.constant(index), k.constant(down), k.constant(across)))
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
        let [index, down, across] = [2 * across - 1, 2, across].map(|n| k.constant(n));
        let tile = locate(TileOrder::Grouped(64), index, down, across);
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
