//! Division by a multiply and a shift. A GPU has no integer divider, and ptxas's stand-in takes
//! over a hundred cycles: several of them in a row would delay every tile.

use crate::compare::{max, min};
use crate::estimate::Partition;
use crate::gemm::TileOrder;

/// For `n` below 2^31, `n / value` is the upper half of `2 * n * multiplier`, shifted right.
///
/// The method is Granlund and Montgomery's, "Division by invariant integers using multiplication".
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Divisor {
    pub value: u32,
    pub multiplier: u32,
    pub shift: u32,
}

impl Divisor {
    /// For a value below 2^31. Nothing is ever divided by a count that is 0, so 1 stands in for it.
    #[inline(never)]
    pub const fn new(value: u32) -> Self {
        let value = max(value as u64, 1);
        let shift = value.next_power_of_two().ilog2();
        let multiplier = (1u64 << (31 + shift)).div_ceil(value);
        Self { value: value as u32, multiplier: multiplier as u32, shift }
    }
}

/// What it takes to find a tile from its number in one product.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Grid {
    /// The tiles of the product.
    pub tiles: Divisor,
    /// The tiles of a full band.
    pub band_tiles: Divisor,
    /// The rows of tiles in a full band.
    pub band_rows: Divisor,
    /// The rows of tiles in the last band.
    pub last_rows: Divisor,
}

impl Grid {
    /// For a product that is `down` tiles high and `across` wide.
    pub const fn new(order: TileOrder, down: u32, across: u32) -> Self {
        let band_rows = order.band_rows(down);
        let last_rows = if down.is_multiple_of(band_rows) { band_rows } else { down % band_rows };
        Self {
            tiles: Divisor::new(down * across),
            band_tiles: Divisor::new(band_rows * across),
            band_rows: Divisor::new(band_rows),
            last_rows: Divisor::new(last_rows),
        }
    }
}

impl TileOrder {
    /// Every order goes column by column through bands: by rows, they are one tile high.
    pub(crate) const fn band_rows(self, down: u32) -> u32 {
        let rows = match self {
            Self::Rows => 1,
            Self::Columns => down,
            Self::Grouped(rows) | Self::Serpentine(rows) => rows,
        };
        max(min(rows as u64, down as u64), 1) as u32
    }
}

/// Everything that a kernel divides by.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Divisors {
    pub grid: Grid,
    pub inner_batches: Divisor,
    pub span: Divisor,
    pub long_share: Divisor,
    pub short_share: Divisor,
}

impl Divisors {
    /// For a launch that is not empty.
    pub const fn new(order: TileOrder, partition: &Partition, inner_batches: u32) -> Self {
        Self {
            grid: Grid::new(order, partition.down, partition.across),
            inner_batches: Divisor::new(inner_batches),
            span: Divisor::new(partition.span),
            long_share: Divisor::new(partition.share),
            short_share: Divisor::new(partition.share - 1),
        }
    }
}
