//! From global memory to the ring. A tile keeps the orientation that its operand is stored in.

use super::ring::Vacant;
use crate::gemm::layout::{CHUNK_BYTES, SharedTile, Sweep};
use crate::gemm::operands::{Matrix, Point};
use crate::ptx::{Builder, Global, Pred, Shared, U16, U32, Var};

const ELEMENT_BYTES: u32 = SharedTile::ELEMENT_BYTES;
/// The least that `cp.async` moves.
const WORD_BYTES: u32 = 4;
/// The words of an odd-aligned operand that a thread asks for before it waits for the first.
const GATHER_WORDS: u32 = 8;

/// Which of an operand's dimensions is contiguous in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Major {
    K,
    /// M for A, and N for B.
    Mn,
}

impl Major {
    /// The row and column of a position along m or n, and along k.
    pub(super) fn orient<T>(self, side: T, depth: T) -> [T; 2] {
        match self {
            Self::K => [side, depth],
            Self::Mn => [depth, side],
        }
    }

    pub(super) fn tile(self, base: Shared<'_>, side: u32, depth: u32) -> OperandTile<'_> {
        let [rows, columns] = self.orient(side, depth);
        OperandTile { base, layout: SharedTile::new(rows, columns), major: self, depth }
    }
}

/// One operand's part of the ring's first stage.
#[derive(Clone, Copy)]
pub(super) struct OperandTile<'k> {
    base: Shared<'k>,
    pub(super) layout: SharedTile,
    pub(super) major: Major,
    depth: u32,
}

impl<'k> OperandTile<'k> {
    pub(super) fn end(self) -> Shared<'k> {
        self.base.plus(self.layout.bytes())
    }

    /// The address that lies a constant number of rows and columns from `point`.
    #[track_caller]
    pub(super) fn address(self, point: Point<'k>, apart: [u32; 2]) -> Shared<'k> {
        self.layout.address(self.base, point, apart)
    }
}

/// Fetches one operand of a block, a K step at a time. What lies outside the matrix becomes zero.
#[derive(Clone, Copy)]
pub(super) struct Loader<'k> {
    k: &'k Builder,
    threads: u32,
    matrix: Matrix<'k>,
    /// Where the block's tile starts along m or n.
    origin: U32<'k>,
    pub(super) tile: OperandTile<'k>,
}

impl<'k> Loader<'k> {
    pub(super) fn new(
        k: &'k Builder,
        threads: u32,
        matrix: Matrix<'k>,
        origin: U32<'k>,
        tile: OperandTile<'k>,
    ) -> Self {
        Self { k, threads, matrix, origin, tile }
    }

    /// The corner of a step's tile in the matrix.
    fn corner(self, step: U32<'k>) -> Point<'k> {
        let [row, column] = self.tile.major.orient(self.origin, step * self.tile.depth);
        Point { row, column }
    }

    /// The block's threads over one panel, with `bytes` to each.
    fn sweep(self, bytes: u32) -> Sweep<'k> {
        let SharedTile { rows, panel_columns, .. } = self.tile.layout;
        let thread = (self.k.thread_id(), self.threads);
        Sweep::new(self.k, thread, [rows, panel_columns], bytes / ELEMENT_BYTES)
    }

    /// Loads any step, by the widest means that the operand's real address and pitch allow.
    pub(super) fn fill(self, stage: &Vacant<'k>, step: U32<'k>) {
        let Self { k, matrix, .. } = self;
        let corner = self.corner(step);
        let narrow = || {
            k.if_else(
                matrix.is_aligned(WORD_BYTES),
                || self.copy(stage, corner, WORD_BYTES),
                || self.gather(stage, corner),
            );
        };
        k.if_else(matrix.is_aligned(CHUNK_BYTES), || self.copy(stage, corner, CHUNK_BYTES), narrow);
    }

    /// Runs `body` for every `passes`-th pass of `sweep` over each panel. It is given the pass's
    /// first row, and this thread's position in the tile.
    fn for_each_pass(self, sweep: Sweep<'k>, passes: u32, body: impl FnOnce(U32<'k>, Point<'k>)) {
        let SharedTile { rows, columns, panel_columns } = self.tile.layout;
        self.k.for_range(0..columns, panel_columns, |left| {
            self.k.for_range(0..rows, passes * sweep.rows_per_pass, |top| {
                body(top, sweep.start.plus(top, left));
            });
        });
    }

    /// Asynchronous copies of `bytes` each, cut short at the matrix's edges.
    fn copy(self, stage: &Vacant<'k>, corner: Point<'k>, bytes: u32) {
        let Self { k, matrix, tile, .. } = self;
        let sweep = self.sweep(bytes);
        self.for_each_pass(sweep, 1, |top, at| {
            let source = corner.plus(at.row, at.column);
            let remaining = matrix.columns.saturating_sub(source.column) * ELEMENT_BYTES;
            let valid_bytes = source.row.lt(matrix.rows).select(remaining.min(bytes), 0);
            k.when(sweep.takes_part(top), || {
                let target = stage.locate(tile.address(at, [0, 0]));
                target.copy_async(matrix.at(source), bytes, valid_bytes);
            });
        });
    }

    /// Rows on odd addresses are beyond `cp.async`, so they go through registers. The stores are
    /// published by the same barrier as the copies.
    fn gather(self, stage: &Vacant<'k>, corner: Point<'k>) {
        let Self { k, matrix, tile, .. } = self;
        let sweep = self.sweep(WORD_BYTES);
        let passes = sweep.passes().len() as u32;
        let batch = (1..=GATHER_WORDS).rfind(|&batch| passes.is_multiple_of(batch)).unwrap_or(1);
        self.for_each_pass(sweep, batch, |top, at| {
            let source = corner.plus(at.row, at.column);
            let load = |rows: u32| {
                let address = matrix.at(source).strided(matrix.pitch_bytes(), rows);
                let [[low], [high]]: [[U16; 1]; 2] = [0, 1].map(|column| {
                    let mask = matrix.contains(source.plus(rows, column));
                    address.plus(column * ELEMENT_BYTES).load_if(mask)
                });
                (rows, low, high)
            };
            let words: Vec<_> = sweep.passes().take(batch as usize).map(load).collect();
            for (rows, low, high) in words {
                k.when(sweep.takes_part(top + rows), || {
                    stage.locate(tile.address(at, [rows, 0])).store([low.join(high)]);
                });
            }
        });
    }

    /// Whether each 16-byte chunk of a whole step is aligned, and all inside or all outside.
    pub(super) fn can_stream(self) -> Pred<'k> {
        let aligned = self.matrix.is_aligned(CHUNK_BYTES);
        match self.tile.major {
            Major::K => aligned,
            Major::Mn => {
                let end = self.origin + self.tile.layout.columns;
                aligned & self.matrix.has_whole_runs(CHUNK_BYTES / ELEMENT_BYTES, end)
            }
        }
    }

    /// Works out, once, all that the whole steps have in common.
    pub(super) fn stream(self) -> Stream<'k> {
        let Self { k, matrix, tile, .. } = self;
        let sweep = self.sweep(CHUNK_BYTES);
        let source = self.corner(k.constant(0)).plus(sweep.start.row, sweep.start.column);
        let panels = (0..tile.layout.columns).step_by(tile.layout.panel_columns as usize);
        let chunk = |rows: u32, columns: u32| {
            let inside = match tile.major {
                Major::K => (source.row + rows).lt(matrix.rows),
                Major::Mn => (source.column + columns).lt(matrix.columns),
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
            .flat_map(|rows| panels.clone().map(move |columns| chunk(rows, columns)))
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
pub(super) struct PendingCopy<'a, 'k> {
    stream: &'a Stream<'k>,
    chunk: Chunk<'k>,
}

impl<'k> Stream<'k> {
    /// The copies of the present step.
    pub(super) fn copies(&self) -> impl Iterator<Item = PendingCopy<'_, 'k>> {
        self.chunks.iter().map(|&chunk| PendingCopy { stream: self, chunk })
    }

    /// Moves on to the next step.
    pub(super) fn advance(&self) {
        let OperandTile { major, depth, .. } = self.loader.tile;
        self.source.set(self.source(major.orient(0, depth)).address());
    }

    fn source(&self, [rows, columns]: [u32; 2]) -> Global<'k> {
        let first = Global::new(self.source.get());
        first.strided(self.loader.matrix.pitch_bytes(), rows).plus(columns * ELEMENT_BYTES)
    }
}

impl<'k> PendingCopy<'_, 'k> {
    pub(super) fn start(self, stage: &Vacant<'k>) {
        let Chunk { apart, target, valid_bytes, taken } = self.chunk;
        let (source, target) = (self.stream.source(apart), stage.locate(target));
        self.stream.loader.k.when(taken, || target.copy_async(source, CHUNK_BYTES, valid_bytes));
    }
}
