//! What is timed.

use anyhow::Result;
use tilebake::Device;

use super::{Bench, ResultsFile};
use crate::files::from_cell;
use crate::harness::verify::AnyKernel;
use crate::measurements::Row;
use crate::peers::Peers;

/// One problem to time.
pub trait Benchmark {
    fn name(&self) -> String {
        from_cell(&self.row().name)
    }

    fn results_file(&self) -> &'static ResultsFile;

    /// The name and version of its peer, or why there is none.
    fn peer(&self, peers: &Peers) -> Result<String>;

    /// With only the columns that say which problem it is.
    fn row(&self) -> Row;

    /// Nothing, if it has no such sizes.
    fn extents(&self) -> Option<Extents> {
        None
    }

    /// The stock set's kernel for it. Where that depends on the data, `row` has what is known of them.
    fn stock_kernel(&self, device: Device, row: &Row) -> Option<&'static dyn AnyKernel>;

    /// Names its kernel in the row, and passes its fixture to [`Bench::time`].
    fn measure(&self, bench: &Bench, row: &mut Row) -> Result<()>;
}

/// The sizes by which a speed target can choose benchmarks.
#[derive(Clone, Copy)]
pub struct Extents {
    pub m: usize,
    /// The size of one product's B.
    pub weight_bytes: usize,
    pub batch: usize,
}
