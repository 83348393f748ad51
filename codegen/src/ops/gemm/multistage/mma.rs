//! From the ring to the tensor cores, a slice of 32 bytes along K at a time, or on sm75 of 16.
//!
//! Whatever the type, lane `4 * g + t` needs word `t` of each 16 bytes of line `g`, in each group of
//! eight lines, or for f64 element `t`. Only the way to fetch those words differs.

use tilebake_dispatch::internal::GemmConfig;
use tilebake_dispatch::{Arch, DType};

use super::ring::Filled;
use super::unit::{Fragments, Unit, WarpPart, serpentine};
use crate::ops::gemm::accumulator::{Accumulator, Arrangement};
use crate::ops::gemm::layout::CHUNK_BYTES;
use crate::ops::gemm::tile::Major;
use crate::ptx::{Builder, Number, Shared, U32, mma_band};

pub(super) struct Mma<'k> {
    k: &'k Builder,
    dtype: DType,
    /// A's, and then each B's.
    readers: Vec<Reader<'k>>,
}

impl<'k> Mma<'k> {
    pub(super) fn new(k: &'k Builder, config: &GemmConfig, parts: &[WarpPart<'k>]) -> Self {
        let (dtype, halves) =
            (config.signature.dtype, if config.arch.is_at_least(Arch::Sm80) { 2 } else { 1 });
        let reader = |(index, &part)| Reader { k, part, dtype, halves, is_a: index == 0 };
        Self { k, dtype, readers: parts.iter().enumerate().map(reader).collect() }
    }
}

impl<'k> Unit<'k> for Mma<'k> {
    fn arrangement(&self) -> Arrangement<'k> {
        let weave = [0, 1].map(|index| if self.readers[index].transposes_bytes() { 2 } else { 1 });
        Arrangement { weave, ..Arrangement::of_mma(self.k) }
    }

    fn load(&self, stage: &Filled<'k>, slice: u32) -> Fragments<'k> {
        Fragments(self.readers.iter().map(|reader| reader.load(stage, slice)).collect())
    }

    fn multiply(&self, Fragments(factors): &Fragments<'k>, sums: &[Accumulator<'k>]) {
        let per_group = factors[0].len() / (self.readers[0].part.lines as usize / 8);
        let a: Vec<_> = factors[0].chunks(2 * per_group).collect();
        for (b, sums) in factors[1..].iter().zip(sums) {
            let b: Vec<_> = b.chunks(per_group).collect();
            for (band, block) in serpentine(a.len(), b.len()) {
                self.k.mma(self.dtype, sums.block(band as u32, block as u32), a[band], b[block]);
            }
        }
    }
}

/// Loads one factor's fragments.
#[derive(Clone, Copy)]
struct Reader<'k> {
    k: &'k Builder,
    part: WarpPart<'k>,
    dtype: DType,
    /// The chunks of 16 bytes in a slice.
    halves: u32,
    is_a: bool,
}

impl<'k> Reader<'k> {
    fn transposes_bytes(self) -> bool {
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
    fn load(self, stage: &Filled<'k>, slice: u32) -> Vec<Number<'k>> {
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
