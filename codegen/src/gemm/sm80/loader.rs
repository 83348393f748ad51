//! From global memory to the ring.

use tilebake_dispatch::Operand;

use super::ring::Vacant;
use crate::gemm::layout::CHUNK_BYTES;
use crate::gemm::matrix::{Matrix, Point, Team, WORD_BYTES};
use crate::gemm::scheduler::Job;
use crate::gemm::tile::{Major, OperandTile};
use crate::ptx::{Builder, Global, Pred, Shared, U32, U64, Var};

pub(super) const ELEMENT_BYTES: u32 = 2;
/// A tile with a side of up to this is for products in which the other factor is read once.
const NARROW_SIDE: u32 = 64;

/// Fetches one operand of a job, a K step at a time. What lies outside the matrix becomes zero.
#[derive(Clone, Copy)]
pub(super) struct Loader<'k> {
    k: &'k Builder,
    team: Team<'k>,
    matrix: Matrix<'k>,
    policy: Option<U64<'k>>,
    /// Where the job starts along m or n, and its first step.
    origin: (U32<'k>, U32<'k>),
    /// Of one step.
    depth: u32,
    /// Its part of the ring's first stage.
    pub(super) tile: OperandTile<'k>,
}

impl<'k> Loader<'k> {
    /// For A, and for B, which follows it in each stage.
    pub(super) fn pair(job: &Job<'k>) -> [Self; 2] {
        let a = Self::new(job, Operand::A, job.gemm.k.shared_memory());
        [a, Self::new(job, Operand::B, a.tile.end())]
    }

    fn new(job: &Job<'k>, operand: Operand, base: Shared<'k>) -> Self {
        let (k, design) = (job.gemm.k, job.gemm.design);
        let (tile, major) = (design.schedule.tile, Major::of(design.signature.layout, operand));
        let (start, side, other_side) = match operand {
            Operand::A => (job.corner.row, tile.m, tile.n),
            _ => (job.corner.column, tile.n, tile.m),
        };
        Self {
            k,
            team: (k.thread_id(), design.schedule.threads),
            matrix: job.gemm.matrix(operand),
            policy: (other_side <= NARROW_SIDE).then(|| job.gemm.eviction_policy(operand)),
            origin: (start, job.steps.start),
            depth: tile.k,
            tile: OperandTile {
                base,
                layout: major.layout(side, tile.k, design.signature.dtype),
                major,
            },
        }
    }

    /// The corner in the matrix of the tile for one of the job's steps.
    fn corner(self, step: U32<'k>) -> Point<'k> {
        let (side, first_step) = self.origin;
        self.tile.major.point(side, (first_step + step) * self.depth)
    }

    /// Loads any step, by the widest means that the operand's real address and pitch allow.
    pub(super) fn fill(self, stage: &Vacant<'k>, step: U32<'k>) {
        let Self { k, team, matrix, .. } = self;
        let (corner, tile) =
            (self.corner(step), OperandTile { base: stage.locate(self.tile.base), ..self.tile });
        // Rows on odd addresses are beyond `cp.async`, so they go through registers. The stores are
        // published by the same barrier as the copies.
        let narrow = || {
            k.if_else(
                matrix.is_aligned(WORD_BYTES),
                || self.copy(tile, corner, WORD_BYTES),
                || tile.gather(k, team, matrix, corner),
            );
        };
        k.if_else(matrix.is_aligned(CHUNK_BYTES), || self.copy(tile, corner, CHUNK_BYTES), narrow);
    }

    /// Asynchronous copies of `bytes` each, cut short at the matrix's edges.
    fn copy(self, tile: OperandTile<'k>, corner: Point<'k>, bytes: u32) {
        let Self { k, team, matrix, policy, .. } = self;
        let sweep = tile.sweep(k, team, bytes);
        tile.for_each_pass(k, (sweep, 1), |top, at| {
            let source = corner.plus(at.row, at.column);
            let inside = matrix.columns.inside(source.column, bytes / ELEMENT_BYTES);
            let valid_bytes = matrix.rows.covers(source.row).select(inside * ELEMENT_BYTES, 0);
            k.when(sweep.takes_part(top), || {
                tile.address(at, [0, 0]).copy_async(matrix.at(source), bytes, valid_bytes, policy);
            });
        });
    }

    /// Whether each 16-byte chunk of a whole step is aligned, and all inside or all outside.
    pub(super) fn can_stream(self) -> Pred<'k> {
        let aligned = self.matrix.is_aligned(CHUNK_BYTES);
        match self.tile.major {
            Major::K => aligned,
            Major::Mn => {
                let end = self.origin.0 + self.tile.layout.columns;
                aligned & self.matrix.columns.has_whole_runs(CHUNK_BYTES / ELEMENT_BYTES, end)
            }
        }
    }

    /// Works out, once, all that the whole steps have in common.
    pub(super) fn stream(self) -> Stream<'k> {
        let Self { k, team, matrix, tile, .. } = self;
        let sweep = tile.sweep(k, team, CHUNK_BYTES);
        let source = self.corner(k.constant(0)).plus(sweep.start.row, sweep.start.column);
        let chunk = |rows: u32, columns: u32| {
            let inside = match tile.major {
                Major::K => matrix.rows.covers(source.row + rows),
                Major::Mn => matrix.columns.covers(source.column + columns),
            };
            Chunk {
                apart: [rows, columns],
                target: tile.address(sweep.start, [rows, columns]),
                valid_bytes: inside.select(CHUNK_BYTES, 0),
                taken: sweep.takes_part(k.constant(rows)),
            }
        };
        let chunks = sweep
            .passes()
            .flat_map(|rows| tile.layout.panels().map(move |columns| chunk(rows, columns)))
            .collect();
        Stream { loader: self, source: k.var(matrix.at(source).address()), chunks }
    }
}

/// One thread's copies of one operand, for step after step.
pub(super) struct Stream<'k> {
    loader: Loader<'k>,
    /// The thread's first chunk in the present step.
    source: Var<'k, u64>,
    chunks: Vec<Chunk<'k>>,
}

#[derive(Clone, Copy)]
struct Chunk<'k> {
    /// Rows and columns from the thread's first chunk.
    apart: [u32; 2],
    target: Shared<'k>,
    valid_bytes: U32<'k>,
    taken: Pred<'k>,
}

/// A copy that has yet to be started, so that the main loop can place it among the multiplies.
pub(super) struct PendingCopy<'k> {
    loader: Loader<'k>,
    source: Global<'k>,
    chunk: Chunk<'k>,
}

impl<'k> Stream<'k> {
    /// The copies of the present step.
    ///
    /// Each pass's address comes from the one before. If all came from the first, ptxas would keep
    /// every distance in a pair of registers.
    pub(super) fn copies(&self) -> impl Iterator<Item = PendingCopy<'k>> {
        let (loader, mut pass) = (self.loader, (0, Global::new(self.source.get())));
        self.chunks.iter().map(move |&chunk| {
            let [rows, columns] = chunk.apart;
            pass = (rows, pass.1.strided(loader.matrix.pitch_bytes(), rows - pass.0));
            PendingCopy { loader, source: pass.1.plus(columns * ELEMENT_BYTES), chunk }
        })
    }

    /// How many copies that is.
    pub(super) fn len(&self) -> usize {
        self.chunks.len()
    }

    /// Moves on to the next step.
    pub(super) fn advance(&self) {
        let Loader { matrix, tile, depth, .. } = self.loader;
        let ([rows, columns], first) =
            (tile.major.orient(0, depth), Global::new(self.source.get()));
        self.source
            .set(first.strided(matrix.pitch_bytes(), rows).plus(columns * ELEMENT_BYTES).address());
    }
}

impl<'k> PendingCopy<'k> {
    pub(super) fn start(self, stage: &Vacant<'k>) {
        let (Loader { k, policy, .. }, Chunk { target, valid_bytes, taken, .. }) =
            (self.loader, self.chunk);
        k.when(taken, || {
            stage.locate(target).copy_async(self.source, CHUNK_BYTES, valid_bytes, policy)
        });
    }
}
