//! A matrix in global memory, and the masks at its edges.

use tilebake_dispatch::DType;

use super::divisor::Divisor;
use crate::ptx::{Builder, Cache, Global, IntoValue, Loaded, Pred, U32};

pub(crate) const WORD_BYTES: u32 = 4;
const LINE_BYTES: u32 = 128;

/// The threads that load together: this one's number among them, and how many they are.
pub(crate) type Team<'k> = (U32<'k>, u32);

/// A position in a matrix or a tile, in elements.
#[derive(Clone, Copy)]
pub(crate) struct Point<'k> {
    pub(crate) row: U32<'k>,
    pub(crate) column: U32<'k>,
}

impl<'k> Point<'k> {
    #[track_caller]
    pub(crate) fn plus(
        self,
        rows: impl IntoValue<'k, u32>,
        columns: impl IntoValue<'k, u32>,
    ) -> Self {
        Self { row: self.row + rows, column: self.column + columns }
    }
}

/// The rows or the columns of a matrix.
#[derive(Clone, Copy)]
pub(crate) struct Extent<'k> {
    pub(crate) len: U32<'k>,
    /// A constant: whether the declared shape makes it a whole number of tiles. Then no position
    /// in a tile lies past it, and its masks fold away.
    pub(crate) whole: Pred<'k>,
}

impl<'k> Extent<'k> {
    #[track_caller]
    fn unless_whole(self, test: impl FnOnce() -> Pred<'k>) -> Pred<'k> {
        if self.whole.known() == Some(true) { self.whole } else { test() }
    }

    #[track_caller]
    pub(crate) fn covers(self, index: U32<'k>) -> Pred<'k> {
        self.unless_whole(|| index.lt(self.len))
    }

    /// Whether each run of `run` positions before `end` lies wholly inside or wholly outside.
    #[track_caller]
    pub(crate) fn has_whole_runs(self, run: u32, end: U32<'k>) -> Pred<'k> {
        self.unless_whole(|| self.len.is_multiple_of(run) | end.le(self.len))
    }

    /// How many of the `run` positions from `index` on lie inside.
    #[track_caller]
    pub(crate) fn inside(self, index: U32<'k>, run: u32) -> U32<'k> {
        match self.whole.known() {
            Some(true) => self.whole.select(run, 0),
            _ => self.len.saturating_sub(index).min(run),
        }
    }

    /// The nearest position that lies inside.
    #[track_caller]
    pub(crate) fn clamp(self, index: U32<'k>) -> U32<'k> {
        if self.whole.known() == Some(true) { index } else { index.min(self.len - 1) }
    }
}

/// A row-major matrix, with the shape that it is stored in.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'k> {
    pub(crate) base: Global<'k>,
    pub(crate) pitch: U32<'k>,
    pub(crate) rows: Extent<'k>,
    pub(crate) columns: Extent<'k>,
    pub(crate) dtype: DType,
    pub(crate) order: Option<ColumnOrder<'k>>,
    /// Its rows are then positions in a list of the rows that are stored.
    pub(crate) row_map: Option<RowMap<'k>>,
}

/// From a position to a stored row: through a table if there is one, and then a division.
#[derive(Clone, Copy)]
pub(crate) struct RowMap<'k> {
    pub(crate) table: Global<'k>,
    pub(crate) has_table: Pred<'k>,
    /// The positions that the table has. It came from the device, so its entries are kept below this too.
    pub(crate) len: U32<'k>,
    pub(crate) divisor: Divisor<'k>,
}

impl<'k> RowMap<'k> {
    /// A position past the end gives some row that exists.
    #[track_caller]
    pub(crate) fn row(self, position: U32<'k>) -> U32<'k> {
        let entry = self.table.item(position, size_of::<u32>());
        let entry = entry.load_element_if(WORD_BYTES, self.has_table & position.lt(self.len));
        self.divisor.divide(self.has_table.select(entry, position).min(self.len - 1)).0
    }
}

/// A table through which a matrix's columns may have to be read. Only [`Matrix::gather`] can.
#[derive(Clone, Copy)]
pub(crate) struct ColumnOrder<'k> {
    pub(crate) table: Global<'k>,
    pub(crate) applies: Pred<'k>,
}

/// The elements of one word, loaded one by one. Joining them waits for the loads.
pub(crate) struct LooseWord<'k>(Vec<U32<'k>>);

impl<'k> Matrix<'k> {
    pub(crate) fn element_bytes(self) -> u32 {
        self.dtype.bytes() as u32
    }

    /// The address that lies a constant number of stored rows below another.
    #[track_caller]
    pub(crate) fn below(self, address: Global<'k>, rows: u32) -> Global<'k> {
        address.strided(self.pitch, rows * self.element_bytes())
    }

    /// `count` elements from `point` on, or zeros where `mask` does not hold.
    #[track_caller]
    pub(crate) fn load(self, point: Point<'k>, count: usize, mask: Pred<'k>) -> Loaded<'k> {
        self.at(point).load_run(self.dtype, count, Cache::Default, mask)
    }

    #[track_caller]
    pub(crate) fn at(self, point: Point<'k>) -> Global<'k> {
        self.stored_at(Point { row: self.stored_row(point.row), ..point })
    }

    /// A loop looks its rows up beforehand with this, and then uses [`Self::stored_at`].
    #[track_caller]
    pub(crate) fn stored_row(self, row: U32<'k>) -> U32<'k> {
        self.row_map.map_or(row, |map| map.row(row))
    }

    #[track_caller]
    pub(crate) fn stored_at(self, point: Point<'k>) -> Global<'k> {
        self.base.indexed(point.row, self.pitch, point.column, self.element_bytes())
    }

    #[track_caller]
    pub(crate) fn contains(self, point: Point<'k>) -> Pred<'k> {
        self.rows.covers(point.row) & self.columns.covers(point.column)
    }

    /// The same matrix with all its masks, for positions that may lie outside every tile.
    pub(crate) fn masked(self, k: &'k Builder) -> Self {
        let [rows, columns] =
            [self.rows, self.columns].map(|extent| Extent { whole: k.constant(false), ..extent });
        Self { rows, columns, ..self }
    }

    /// Whether every row starts on a multiple of `bytes`, and can be read in runs of that size.
    #[track_caller]
    pub(crate) fn is_aligned(self, bytes: u32) -> Pred<'k> {
        // The host has checked that much.
        if bytes <= self.element_bytes() {
            return self.pitch.is_multiple_of(1);
        }
        let is_aligned =
            (self.base.low_bits() | (self.pitch * self.element_bytes())).is_multiple_of(bytes);
        self.order.map_or(is_aligned, |order| is_aligned & !order.applies)
    }

    /// Brings the rows and columns from `corner` on into L2, as far as they exist.
    pub(crate) fn prefetch(
        self,
        k: &'k Builder,
        (thread, threads): Team<'k>,
        corner: Point<'k>,
        [rows, columns]: [u32; 2],
    ) {
        let line_columns = LINE_BYTES / self.element_bytes();
        let lines_per_row = columns.div_ceil(line_columns);
        k.for_range(0..rows * lines_per_row, threads, |first| {
            let (row, across) = (first + thread).div_rem(lines_per_row);
            let point = corner.plus(row, across * line_columns);
            self.at(point).prefetch_if(row.lt(rows) & self.masked(k).contains(point));
        });
    }

    /// `words` words from `point.plus(rows, 0)` on, at any alignment, with zeros outside the matrix.
    #[track_caller]
    pub(crate) fn gather(self, point: Point<'k>, rows: u32, words: u32) -> Vec<LooseWord<'k>> {
        let (row, rows_left) = match self.row_map {
            Some(map) => (map.row(point.row + rows), 0),
            None => (point.row, rows),
        };
        let at = |column| self.below(self.stored_at(Point { row, column }), rows_left);
        let address = at(point.column);
        let bytes = self.element_bytes().min(WORD_BYTES);
        let piece = |offset| {
            let point = point.plus(rows, offset / self.element_bytes());
            let mask = self.contains(point);
            let address =
                self.order.map_or(address.plus(offset), |ColumnOrder { table, applies }| {
                    let entry = table.item(point.column, size_of::<u32>());
                    at(applies
                        .select(entry.load_element_if(WORD_BYTES, mask & applies), point.column))
                });
            address.load_element_if(bytes, mask)
        };
        let word = |word: u32| {
            (word * WORD_BYTES..(word + 1) * WORD_BYTES)
                .step_by(bytes as usize)
                .map(&piece)
                .collect()
        };
        (0..words).map(word).map(LooseWord).collect()
    }
}

impl<'k> LooseWord<'k> {
    #[track_caller]
    pub(crate) fn join(self) -> U32<'k> {
        let bits = u32::BITS / self.0.len() as u32;
        (1..)
            .zip(&self.0[1..])
            .fold(self.0[0], |word, (place, &element)| word | element << (place * bits))
    }
}
