//! From the ring to the tensor cores, one slice of 16 along K at a time.

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::Design;

use super::ring::Filled;

use crate::gemm::accumulator::{Accumulator, MMA_M, MMA_N};
use crate::gemm::matrix::Point;
use crate::gemm::tile::{Major, OperandTile};
use crate::ptx::{Builder, U32, Var};

/// The depth of one tensor-core multiply.
pub(super) const MMA_K: u32 = 16;

/// Loads the fragments that one warp multiplies.
pub(super) struct WarpReader<'k> {
    dtype: DType,
    warp_tile: [u32; 2],
    a: Cursor<'k>,
    b: Cursor<'k>,
}

/// The row of an 8x8 matrix whose address this lane gives to `ldmatrix`.
#[derive(Clone, Copy)]
struct Cursor<'k> {
    tile: OperandTile<'k>,
    point: Point<'k>,
}

impl<'k> Cursor<'k> {
    /// For a lane whose matrix starts at `side` along m or n, and `depth` along k.
    fn new(k: &'k Builder, tile: OperandTile<'k>, side: U32<'k>, depth: U32<'k>) -> Self {
        Self { tile, point: tile.major.point(side, depth).plus(k.lane_id() % 8, 0) }
    }

    #[track_caller]
    fn load<const N: usize>(self, stage: &Filled<'k>, side: u32, slice: u32) -> [U32<'k>; N] {
        let address = self.tile.address(self.point, self.tile.major.orient(side, slice * MMA_K));
        // `mma` wants each register to hold two neighbours along k.
        stage.locate(address).load_matrices(self.tile.major == Major::Mn)
    }
}

impl<'k> WarpReader<'k> {
    /// Each operand comes with the start of this warp's part of it.
    pub(super) fn new(
        k: &'k Builder,
        design: &Design,
        (a, top): (OperandTile<'k>, U32<'k>),
        (b, left): (OperandTile<'k>, U32<'k>),
    ) -> Self {
        // The four matrices of a load arrive in the order that `mma` takes its registers: A's go
        // down m first, and B's along k first, which makes two B fragments of two each.
        let (fast, slow) = (k.lane_id() & 8, k.lane_id() / 16 * 8);
        Self {
            dtype: design.signature.dtype,
            warp_tile: design.schedule.warp_tile(),
            a: Cursor::new(k, a, top + fast, slow),
            b: Cursor::new(k, b, left + slow, fast),
        }
    }

    pub(super) fn load(&self, stage: &Filled<'k>, slice: u32) -> Fragments<U32<'k>> {
        let [rows, columns] = self.warp_tile;
        let a = (0..rows / MMA_M).map(|i| self.a.load(stage, i * MMA_M, slice)).collect();
        let mut b = Vec::new();
        for column in (0..columns).step_by(2 * MMA_N as usize) {
            if columns - column == MMA_N {
                b.push(self.b.load(stage, column, slice));
            } else {
                let [b0, b1, b2, b3] = self.b.load(stage, column, slice);
                b.extend([[b0, b1], [b2, b3]]);
            }
        }
        Fragments { dtype: self.dtype, a, b }
    }
}

/// A warp's operands for one slice: a column of 16x16 blocks of A and a row of 16x8 blocks of B.
pub(super) struct Fragments<R> {
    dtype: DType,
    a: Vec<[R; 4]>,
    b: Vec<[R; 2]>,
}

impl<R: Copy> Fragments<R> {
    fn map<S>(&self, f: impl Fn(R) -> S) -> Fragments<S> {
        let a = self.a.iter().map(|fragment| fragment.map(&f)).collect();
        let b = self.b.iter().map(|fragment| fragment.map(&f)).collect();
        Fragments { dtype: self.dtype, a, b }
    }

    fn registers(&self) -> impl Iterator<Item = R> {
        self.a.as_flattened().iter().chain(self.b.as_flattened()).copied()
    }
}

impl<'k> Fragments<U32<'k>> {
    pub(super) fn multiply_into(&self, k: &'k Builder, sums: &Accumulator<'k>) {
        for (j, b) in self.b.iter().enumerate() {
            // Back and forth, so that each `mma` shares an operand with the one before it and
            // finds it in the operand reuse cache.
            for step in 0..self.a.len() {
                let i = if j % 2 == 0 { step } else { self.a.len() - 1 - step };
                let block = sums.block(i as u32, j as u32 * MMA_N);
                k.mma_16x8x16(self.dtype, block, &self.a[i], b);
            }
        }
    }

    /// Variables that carry these fragments from one iteration of a loop to the next.
    pub(super) fn into_vars(self, k: &'k Builder) -> Fragments<Var<'k, u32>> {
        self.map(|register| k.var(register))
    }
}

impl<'k> Fragments<Var<'k, u32>> {
    pub(super) fn get(&self) -> Fragments<U32<'k>> {
        self.map(|var| var.get())
    }

    pub(super) fn set(&self, fragments: &Fragments<U32<'k>>) {
        for (var, register) in self.registers().zip(fragments.registers()) {
            var.set(register);
        }
    }
}
