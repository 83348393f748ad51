//! The steady loop's copies, with all that its steps have in common worked out once.

use super::loader::Loader;
use crate::ptx::{Cache, Global, Pred, Shared, U32, Var};
use crate::tiles::ring::cp_async::Vacant;
use crate::tiles::{Major, Point, WORD_BYTES};

/// One thread's copies of one operand, for step after step.
pub(super) struct Copies<'k> {
    loader: Loader<'k>,
    /// The thread's first chunk in the present step.
    source: Var<'k, u64>,
    chunks: Vec<Chunk<'k>>,
}

struct Chunk<'k> {
    /// Rows and columns from the thread's first chunk.
    apart: [u32; 2],
    /// If the rows are gathered, its own, times the bytes of an element. `source` is then in row 0.
    gathered: Option<U32<'k>>,
    target: Shared<'k>,
    /// Whether this thread has it at all.
    taken: Pred<'k>,
    route: Route<'k>,
}

/// A chunk outside the matrix is outside at every step.
enum Route<'k> {
    Asynchronous {
        valid_bytes: U32<'k>,
    },
    /// So its words, once cleared, stay zero.
    Registers {
        inside: Pred<'k>,
        words: Vec<Var<'k, u32>>,
    },
}

/// A copy that has yet to be started, so that the main loop can place it among the multiplies.
pub(super) struct PendingCopy<'a, 'k> {
    loader: Loader<'k>,
    source: Global<'k>,
    chunk: &'a Chunk<'k>,
}

impl<'k> Copies<'k> {
    pub(super) fn new(loader: Loader<'k>) -> Self {
        let Loader { k, team, matrix, tile, .. } = loader;
        let bytes = tile.layout.widest_copy_bytes();
        let map = tile.thread_map(k, team, bytes);
        let source = loader.corner(k.constant(0)).plus(map.start.row, map.start.column);
        let chunk = |rows: u32, gathered, columns: u32| {
            let inside = match tile.major {
                Major::K => matrix.rows.covers(source.row + rows),
                Major::Mn => matrix.columns.covers(source.column + columns),
            };
            let route = if loader.is_asynchronous {
                Route::Asynchronous { valid_bytes: inside.select(bytes, 0) }
            } else {
                Route::Registers {
                    inside,
                    words: (0..bytes / WORD_BYTES).map(|_| k.var(0)).collect(),
                }
            };
            Chunk {
                apart: [rows, columns],
                gathered,
                target: tile.address(map.start, [rows, columns]),
                taken: map.takes_part(k.constant(rows)) & map.reaches(k.constant(columns)),
                route,
            }
        };
        let chunks = map
            .passes()
            .flat_map(|rows| {
                let gathered =
                    matrix.row_map.map(|map| map.row(source.row + rows) * matrix.element_bytes());
                tile.layout
                    .for_copies_of(bytes)
                    .panels()
                    .map(move |columns| chunk(rows, gathered, columns))
            })
            .collect();
        let row = if matrix.row_map.is_some() { k.constant(0) } else { source.row };
        Self { loader, source: k.var(matrix.stored_at(Point { row, ..source }).address()), chunks }
    }

    /// The copies of the present step.
    ///
    /// Each pass's address comes from the one before. If all came from the first, ptxas would keep
    /// every distance in a pair of registers.
    pub(super) fn pending(&self) -> impl Iterator<Item = PendingCopy<'_, 'k>> {
        let loader = self.loader;
        let first = Global::new(self.source.get());
        let mut pass = (0, first);
        self.chunks.iter().map(move |chunk| {
            let [rows, columns] = chunk.apart;
            pass = match chunk.gathered {
                Some(row) => (rows, first.strided(loader.matrix.pitch, row)),
                None => (rows, loader.matrix.below(pass.1, rows - pass.0)),
            };
            PendingCopy {
                loader,
                source: pass.1.plus(columns * loader.matrix.element_bytes()),
                chunk,
            }
        })
    }

    /// How many copies that is.
    pub(super) fn len(&self) -> usize {
        self.chunks.len()
    }

    /// Stores what has come through registers, and moves on to the next step.
    pub(super) fn advance(&self, stage: &Vacant<'k>) {
        let Loader { k, matrix, tile, depth, .. } = self.loader;
        for chunk in &self.chunks {
            if let Route::Registers { words, .. } = &chunk.route {
                let words: Vec<_> = words.iter().map(|word| word.get()).collect();
                k.when(chunk.taken, || stage.locate(chunk.target).store_words(&words));
            }
        }
        let ([rows, columns], first) =
            (tile.major.orient(0, depth), Global::new(self.source.get()));
        self.source.set(matrix.below(first, rows).plus(columns * matrix.element_bytes()).address());
    }
}

impl<'k> PendingCopy<'_, 'k> {
    pub(super) fn start(self, stage: &Vacant<'k>) {
        let (Loader { tile, .. }, Chunk { target, taken, route, .. }) = (self.loader, self.chunk);
        match route {
            Route::Registers { inside, words } => {
                self.source.reload(words, Cache::Default, *inside & *taken)
            }
            Route::Asynchronous { valid_bytes } => {
                let bytes = tile.layout.widest_copy_bytes();
                stage.locate(*target).copy_async_if(*taken, self.source, (bytes, *valid_bytes));
            }
        }
    }
}
