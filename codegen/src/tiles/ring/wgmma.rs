//! A warpgroup that multiplies the tiles of a ring's stages.
//!
//! The tensor cores read a stage until the multiplies on it retire. So starting them gives the
//! [`Stage`] up to a [`Batch`], and only a wait that covers that batch gives it back:
//!
//! ```text
//! wait_full() -> Stage --wgmma()--> Batch --wait()--> Stage --release()
//! ```
//!
//! Neither can be copied, so releasing a stage that a multiply still reads does not compile.

use std::ops::Range;

use tilebake_dispatch::DType;

use super::stage::Slot;
use super::tma::{Reader, Ring};
use crate::ptx::{Descriptor, Number, OpenBatch, Sum, U32, Var};
use crate::tiles::{Major, SharedTile};

/// The rows of one `wgmma`.
pub(crate) const WGMMA_M: u32 = 64;
/// Its depth, in any type.
pub(crate) const SLICE_BYTES: u32 = 32;

/// 64 lines of one tile, times as many of another as `sums` has columns, over the depth of a stage.
#[derive(Clone)]
pub(crate) struct Multiply<'k> {
    pub(crate) sums: Vec<Sum<'k>>,
    pub(crate) rows: Slot,
    /// Among the warpgroup's lines of that tile.
    pub(crate) first_row: u32,
    pub(crate) columns: Slot,
}

/// What becomes of the sums that were there before a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sums {
    Overwrite,
    Accumulate,
}

pub(crate) struct Consumer<'k> {
    ring: Ring<'k>,
    reader: Reader<'k>,
    dtype: DType,
    /// The warpgroup's lines of each tile, in the first stage, if `wgmma` can read it.
    tiles: Vec<Option<Descriptor<'k>>>,
}

impl<'k> Consumer<'k> {
    /// `first_line` gives the multiple of 64 at which the warpgroup's lines of each tile start.
    pub(crate) fn new(ring: Ring<'k>, dtype: DType, first_line: impl Fn(Slot) -> U32<'k>) -> Self {
        let describe = |&slot: &Slot| {
            let Slot { layout, major, .. } = slot;
            let start = slot.tile(ring.k, ring.k.constant(0)).base;
            Descriptor::new(start, layout.row_bytes(), layout.panel_bytes(), major == Major::Mn)
                .strided(layout.plain_offset(major.orient(WGMMA_M, 0)), first_line(slot) / WGMMA_M)
        };
        let reader = ring.reader();
        Self {
            ring,
            reader,
            dtype,
            tiles: ring
                .stage
                .slots
                .iter()
                .map(|slot| slot.layout.is_swizzled().then(|| describe(slot)))
                .collect(),
        }
    }

    pub(crate) fn wait_full(&self) -> Stage<'_, 'k> {
        Stage { consumer: self, number: self.reader.wait_full() }
    }

    /// Passes over stages that another consumer takes.
    pub(crate) fn skip(&self, stages: U32<'k>) {
        self.reader.skip(stages);
    }
}

/// A filled stage, which no multiply of this warpgroup is reading.
#[must_use = "the producer waits for its release"]
pub(crate) struct Stage<'c, 'k> {
    consumer: &'c Consumer<'k>,
    number: U32<'k>,
}

impl<'c, 'k> Stage<'c, 'k> {
    pub(crate) fn tile(&self, slot: Slot) -> SharedTile<'k> {
        let Ring { k, stage, .. } = self.consumer.ring;
        slot.tile(k, self.number * stage.bytes)
    }

    /// Where each slice of a tile starts along k.
    fn depths(&self, Slot { layout, major, .. }: Slot) -> impl Iterator<Item = u32> + use<> {
        let [_, depth] = major.orient(layout.rows, layout.columns);
        (0..depth).step_by(SLICE_BYTES as usize / self.consumer.dtype.bytes())
    }

    /// One slice of a tile, from one of the warpgroup's lines on.
    fn slice(&self, slot: Slot, line: u32, depth: u32) -> Descriptor<'k> {
        let Consumer { ring, tiles, .. } = self.consumer;
        let offset = slot.layout.plain_offset(slot.major.orient(line, depth));
        tiles[slot.index]
            .expect("only swizzled tiles are multiplied in place")
            .strided(ring.stage.bytes, self.number)
            .plus(offset)
    }

    /// Starts the multiplies, slice by slice. Their sums may not be touched before the batch retires.
    pub(crate) fn wgmma(self, multiplies: &[Multiply<'k>], earlier: Sums) -> Batch<'c, 'k> {
        let Consumer { ring, dtype, .. } = *self.consumer;
        ring.k.start_batch(|batch| {
            for depth in self.depths(multiplies[0].rows) {
                for Multiply { sums, rows, first_row, columns } in multiplies {
                    let tiles =
                        [self.slice(*rows, *first_row, depth), self.slice(*columns, 0, depth)];
                    batch.multiply(dtype, sums, tiles, earlier == Sums::Accumulate || depth > 0);
                }
            }
        });
        Batch(self)
    }

    /// Multiplies rows that the warps hold in registers by the tile `columns`. `rows` gives each run of
    /// sums its operand for the slice at some depth, and may read the stage's tiles for it.
    ///
    /// Each slice is a batch of its own, so that the next one's rows are made while it runs. Its
    /// registers are free again once the slice after it has started.
    pub(crate) fn wgmma_from_registers<'s>(
        self,
        columns: Slot,
        earlier: Sums,
        mut rows: impl FnMut(&Self, Range<u32>) -> Vec<(&'s [Sum<'k>], Vec<Number<'k>>)>,
    ) -> Batch<'c, 'k>
    where
        'k: 's,
    {
        let Consumer { ring: Ring { k, .. }, dtype, .. } = *self.consumer;
        for depth in self.depths(columns) {
            if depth > 0 {
                k.wait_batches(1);
            }
            let multiplies = rows(&self, depth..depth + SLICE_BYTES / dtype.bytes() as u32);
            k.start_batch(|batch| {
                for (sums, rows) in &multiplies {
                    let factors = (&rows[..], self.slice(columns, 0, depth));
                    batch.multiply_registers(
                        dtype,
                        sums,
                        factors,
                        earlier == Sums::Accumulate || depth > 0,
                    );
                }
            });
        }
        // One lane will release the stage for all that have read it.
        k.sync_warp();
        Batch(self)
    }

    /// Starts one batch, in which `issue` multiplies each slice of the tile `columns`. It is given
    /// the slice's number and depth.
    pub(super) fn start(
        self,
        columns: Slot,
        issue: impl Fn(&OpenBatch<'k>, DType, (usize, u32), Descriptor<'k>),
    ) -> Batch<'c, 'k> {
        let Consumer { ring, dtype, .. } = *self.consumer;
        ring.k.start_batch(|batch| {
            for (slice, depth) in self.depths(columns).enumerate() {
                issue(batch, dtype, (slice, depth), self.slice(columns, 0, depth));
            }
        });
        Batch(self)
    }

    /// Keeps it from one iteration of a loop to the next.
    pub(crate) fn hold(self) -> Held<'c, 'k> {
        Held { consumer: self.consumer, number: self.consumer.ring.k.var(self.number) }
    }

    pub(crate) fn release(self) {
        self.consumer.reader.release(self.number);
    }
}

/// The one filled stage that is kept between the iterations of a loop.
#[must_use = "the producer waits for its release"]
pub(crate) struct Held<'c, 'k> {
    consumer: &'c Consumer<'k>,
    number: Var<'k, u32>,
}

impl<'c, 'k> Held<'c, 'k> {
    /// Gives it up to `iteration`, for the stage that this returns.
    pub(crate) fn exchange(&mut self, iteration: impl FnOnce(Stage<'c, 'k>) -> Stage<'c, 'k>) {
        let next = iteration(Stage { consumer: self.consumer, number: self.number.get() });
        self.number.set(next.number);
    }

    pub(crate) fn take(self) -> Stage<'c, 'k> {
        Stage { consumer: self.consumer, number: self.number.get() }
    }
}

/// Multiplies in flight, with the stage that they read.
#[must_use = "its stage is still to be released"]
pub(crate) struct Batch<'c, 'k>(Stage<'c, 'k>);

impl<'c, 'k> Batch<'c, 'k> {
    pub(crate) fn wait(self) -> Stage<'c, 'k> {
        self.0.consumer.ring.k.wait_batches(0);
        self.0
    }

    /// Waits for it alone, while the batch that was started after it runs on.
    pub(crate) fn wait_before(self, _next: &Self) -> Stage<'c, 'k> {
        self.0.consumer.ring.k.wait_batches(1);
        self.0
    }

    /// Keeps it in flight from one iteration of a loop to the next.
    pub(crate) fn carry(self) -> Carried<'c, 'k> {
        let Stage { consumer, number } = self.0;
        Carried { consumer, number: consumer.ring.k.var(number) }
    }
}

/// The one batch that is in flight between the iterations of a loop.
#[must_use = "its stage is still to be released"]
pub(crate) struct Carried<'c, 'k> {
    consumer: &'c Consumer<'k>,
    number: Var<'k, u32>,
}

impl<'c, 'k> Carried<'c, 'k> {
    /// Has `start` put the next batch behind it, waits for it alone, and releases its stage.
    pub(crate) fn overlap(&mut self, start: impl FnOnce() -> Batch<'c, 'k>) {
        let Batch(next) = start();
        let own = Stage { consumer: self.consumer, number: self.number.get() };
        self.consumer.ring.k.wait_batches(1);
        own.release();
        self.number.set(next.number);
    }

    pub(crate) fn wait(self) -> Stage<'c, 'k> {
        Batch(Stage { consumer: self.consumer, number: self.number.get() }).wait()
    }
}
