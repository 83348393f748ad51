//! From a tile in shared memory to the operands of `mma.sync`, a slice of 32 bytes along K at a time,
//! or on sm75 of 16.
//!
//! Whatever the type, lane `4 * g + t` needs word `t` of each 16 bytes of line `g`, in each group of
//! eight lines, or for f64 element `t`. Only the way to fetch those words differs.

use tilebake_dispatch::{Arch, DType};

use super::layout::CHUNK_BYTES;
use super::ring::cp_async::Filled;
use super::shared::{Major, SharedTile};
use crate::ptx::{Builder, Number, Shared, U32, mma_band};

/// What a factor's lines are in the product.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Rows,
    Columns,
}

/// The lines of one factor's tile that a warp multiplies.
#[derive(Clone, Copy)]
pub(crate) struct WarpPart<'k> {
    pub(crate) tile: SharedTile<'k>,
    pub(crate) first: U32<'k>,
    pub(crate) lines: u32,
}

/// Loads one factor's fragments.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'k> {
    k: &'k Builder,
    pub(crate) part: WarpPart<'k>,
    dtype: DType,
    /// The chunks of 16 bytes in a slice.
    halves: u32,
    is_a: bool,
}

impl<'k> Reader<'k> {
    pub(crate) fn new(k: &'k Builder, part: WarpPart<'k>, dtype: DType, side: Side) -> Self {
        let halves = if k.arch().is_at_least(Arch::Sm80) { 2 } else { 1 };
        Self { k, part, dtype, halves, is_a: side == Side::Rows }
    }

    /// Whether its even lines make one group of eight, and its odd ones the next.
    pub(crate) fn transposes_bytes(self) -> bool {
        self.dtype.bytes() == 1 && self.part.tile.major == Major::Mn
    }

    /// The elements in one half.
    fn half_depth(self) -> u32 {
        CHUNK_BYTES / self.dtype.bytes() as u32
    }

    /// This lane's address for a load from line `side` of the warp's part. `lane` is its own offset
    /// from there, along m or n and along k.
    #[track_caller]
    fn address(self, stage: &Filled<'k>, lane: [U32<'k>; 2], side: u32, depth: u32) -> Shared<'k> {
        let tile = self.part.tile;
        let point = tile.major.point(self.part.first + lane[0], lane[1]);
        stage.locate(tile.address(point, tile.major.orient(side, depth)))
    }

    /// In the order that `mma` takes them: A's go down two groups first, and B's along k first.
    pub(crate) fn load(self, stage: &Filled<'k>, slice: u32) -> Vec<Number<'k>> {
        let depth = slice * self.halves * self.half_depth();
        let groups = match (self.dtype.bytes(), self.part.tile.major) {
            (8, _) | (4, Major::Mn) => self.by_elements(stage, depth),
            (1, Major::Mn) => self.by_byte_pairs(stage, depth),
            _ => return self.by_matrices(stage, depth),
        };
        if !self.is_a {
            return groups.concat();
        }
        groups.as_chunks().0.iter().flat_map(|[upper, lower]| mma_band(upper, lower)).collect()
    }

    /// Each matrix of an `ldmatrix` is one half of one group. They arrive in the right order.
    fn by_matrices(self, stage: &Filled<'k>, depth: u32) -> Vec<Number<'k>> {
        let (Self { k, halves, .. }, lines) = (self, self.part.lines);
        let (matrix, row) = (k.lane_id() / 8, k.lane_id() % 8);
        // On sm75 every lane's address must be valid, so all loads are of one size there.
        let most = if halves == 2 { 4 } else { 4.min(1 << (lines / 8).trailing_zeros()) };
        let (group, half) = match (halves, self.is_a) {
            (1, _) => (matrix % most, k.constant(0)),
            (_, true) => (matrix % 2, matrix / 2),
            (_, false) => (matrix / 2, matrix % 2),
        };
        let transposes = self.part.tile.major == Major::Mn;
        let [side, along] = [group * 8, half * self.half_depth()];
        let lane = if transposes { [side, along + row] } else { [side + row, along] };
        let load = |side: u32| {
            let count = most.min((lines - side) / 8 * halves);
            self.address(stage, lane, side, depth).load_matrices(count, transposes)
        };
        (0..lines).step_by((8 * most / halves) as usize).flat_map(load).map(Number::from).collect()
    }

    /// Each group's registers, by plain loads. Lane `t` has element `t` of each four along k.
    fn by_elements(self, stage: &Filled<'k>, depth: u32) -> Vec<Vec<Number<'k>>> {
        let lane = [self.k.lane_id() / 4, self.k.lane_id() % 4];
        let group = |side| {
            let load =
                |along| self.address(stage, lane, side, depth + along).load_run(self.dtype, 1);
            (0..2 * self.half_depth()).step_by(4).flat_map(load).collect()
        };
        (0..self.part.lines).step_by(8).map(group).collect()
    }

    /// Each group's registers, for 8-bit elements whose m or n is contiguous.
    ///
    /// `ldmatrix` transposes pairs of bytes, which gives a lane two k of two neighbouring lines. Two
    /// such matrices hold the four k that it needs, so the even lines make one group and the odd
    /// ones the next. Lanes with t of 2 or 3 get their later k first, which spreads a matrix's rows
    /// over all banks.
    fn by_byte_pairs(self, stage: &Filled<'k>, depth: u32) -> Vec<Vec<Number<'k>>> {
        let (lane, count) = (self.k.lane_id(), 2 * self.halves);
        let (matrix, row) = (lane / 8 % count, lane % 8);
        let along = matrix / 2 * 16 + row / 2 * 4 + ((matrix % 2) ^ (row / 4)) * 2 + row % 2;
        let even = (lane & 2).eq(0).select(0x6420, 0x2064);
        let groups = |side| {
            let matrices = self
                .address(stage, [self.k.constant(0), along], side, depth)
                .load_matrices(count, true);
            [even, even + 0x1111].map(|bytes| {
                matrices
                    .chunks(2)
                    .map(|pair| pair[0].permute_bytes(pair[1], bytes).into())
                    .collect()
            })
        };
        (0..self.part.lines).step_by(16).flat_map(groups).collect()
    }
}
