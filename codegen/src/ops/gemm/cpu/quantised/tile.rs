//! A few rows of staged activations times a few panels, a block at a time.
//!
//! The registers hold the sums of one block's codes. Each is then scaled onto its total, which stays
//! in L1. So a total has the same bits whatever the tile is, and however K is blocked.

use std::ops::Range;

use tilebake_dispatch::internal::{
    BLOCK_STEPS, DecodeArgs, Factors, LINE_BYTES, PANEL_ROWS, Staging,
};

use super::Recipe;
use super::decode::{Decoder, Rows};
use crate::cpu::lanes::{Activation, Address, Bytes, Dot, Lanes, Op, Source, with_constants};
use crate::cpu::{Argument, Vector, Word, argument};

const X: Word = Word(0);
const BLOCKS: Word = Word(1);
/// The blocks that are left in the record.
const IN_RECORD: Word = Word(2);
const FIELDS: [Word; 2] = [Word(3), Word(4)];
/// The distance to prefetch at, and later a row of the totals.
const POINTER: Word = Word(5);
const FIRST_PANEL: usize = 6;

/// How the registers are shared out.
struct Tile {
    recipe: Recipe,
    rows: usize,
    columns: Vec<Rows>,
    /// Each column's codes, and later its scale.
    codes: Vec<Vector>,
    /// Codes as floats, or their magnitudes: of each column, or of one at a time, or of none.
    operands: Vec<Vector>,
    /// Of each row, or of one at a time.
    activations: Vec<Vector>,
    spare: Vector,
    /// Whether a part's products fit in sums of 16 bits.
    keeps_pairs: bool,
}

pub(super) fn write<I: Lanes>(k: &mut I, recipe: Recipe, [rows, panels]: [usize; 2]) {
    let panels: Vec<_> = (FIRST_PANEL..).take(panels).map(Word).collect();
    let tile = Tile::new::<I>(recipe, rows, &panels);
    let Recipe { panel, staging, .. } = recipe;
    let (header, lines) = (panel.header_bytes() as isize, panel.block_bytes() as isize);
    let [record_fields, block_fields] = panel.field_bytes.map(|bytes| bytes as isize);
    let pass = |k: &mut I, bytes: isize| panels.iter().for_each(|&own| k.advance(own, bytes));

    with_constants(k, tile.spare.0 + 1, |k, constants| {
        k.argument(X, argument!(DecodeArgs, x));
        k.argument(BLOCKS, argument!(DecodeArgs, blocks));
        for (nth, &own) in panels.iter().enumerate() {
            k.argument(own, Argument(argument!(DecodeArgs, panels).0 + nth * size_of::<usize>()));
        }
        k.set(IN_RECORD, 0);
        k.for_each(BLOCKS, 1, |k| {
            k.once_in(panel.blocks, IN_RECORD, |k| {
                k.argument(POINTER, argument!(DecodeArgs, ahead));
                tile.prefetch(k, 0..panel.header_bytes() / LINE_BYTES);
                pass(k, header);
                k.set(FIELDS[0], -header);
                k.set(FIELDS[1], record_fields - header);
            });
            let decoder = &mut Decoder { k, constants, recipe, fields: FIELDS, spare: tile.spare };
            for (part, scale) in panel.scales().enumerate() {
                tile.start(decoder.k, part);
                tile.multiply(decoder, part * panel.part_steps()..(part + 1) * panel.part_steps());
                tile.add_to_totals(decoder, part, scale);
            }
            pass(k, lines);
            k.advance(FIELDS[0], -lines);
            k.advance(FIELDS[1], block_fields - lines);
            k.add_constant(X, rows * staging.bytes());
        });
    });
}

impl Tile {
    fn new<I: Lanes>(recipe: Recipe, rows: usize, panels: &[Word]) -> Self {
        let of_panel = |&panel| {
            (0..PANEL_ROWS).step_by(I::VECTOR_BYTES / 4).map(move |first| Rows { panel, first })
        };
        let columns: Vec<_> = panels.iter().flat_map(of_panel).collect();
        let has_pairs = recipe.dot == Some(Dot::Pairs);
        let has_operands =
            recipe.staging == Staging::Floats || (has_pairs && recipe.restores_sign());
        // The shorter side stays in registers while the longer one goes by.
        let [operands, activations] =
            if rows <= columns.len() { [1, rows] } else { [columns.len(), 1] };
        let mut free = (rows * columns.len()..).map(Vector);
        let mut take = |count| free.by_ref().take(count).collect::<Vec<_>>();
        let largest_pair = 2 * recipe.panel.part_steps() * recipe.largest_code() as usize * 127;
        Self {
            recipe,
            rows,
            codes: take(columns.len()),
            operands: take(if has_operands { operands } else { 0 }),
            activations: take(activations),
            spare: take(1)[0],
            keeps_pairs: has_pairs && i16::try_from(largest_pair).is_ok(),
            columns,
        }
    }

    fn sum(&self, row: usize, column: usize) -> Vector {
        Vector(row * self.columns.len() + column)
    }

    fn sums(&self, row: usize) -> impl Iterator<Item = (usize, Vector)> {
        (0..self.columns.len()).map(move |column| (column, self.sum(row, column)))
    }

    /// Something in a row's staged block.
    fn staged(&self, row: usize, offset: usize) -> Address {
        X.plus(row * self.recipe.staging.bytes() + offset)
    }

    fn term(&self, row: usize, part: usize) -> Address {
        self.staged(row, self.recipe.staging.term_at(part))
    }

    /// These lines of each panel, as far ahead as `POINTER` says.
    fn prefetch<I: Lanes>(&self, k: &mut I, lines: Range<usize>) {
        for offset in lines.map(|line| line * LINE_BYTES) {
            for Rows { panel, .. } in self.columns.iter().filter(|rows| rows.first == 0) {
                k.prefetch_at(Address { base: *panel, index: Some(POINTER), offset });
            }
        }
    }

    /// The sums start from the zero point's share, so that codes can be multiplied as they are.
    fn start<I: Lanes>(&self, k: &mut I, part: usize) {
        for row in 0..self.rows {
            for (column, sum) in self.sums(row) {
                match column {
                    _ if self.recipe.zero() == 0 || self.keeps_pairs => k.zero(sum),
                    0 => k.broadcast(sum, self.term(row, part)),
                    _ => k.fetch(sum, self.sum(row, 0).into()),
                }
            }
        }
    }

    fn multiply<I: Lanes>(&self, decoder: &mut Decoder<'_, I>, steps: Range<usize>) {
        // A word of activations meets one code of each row as a float, or all four as bytes.
        let words = if self.recipe.staging == Staging::Floats { 4 } else { 1 };
        // Prefetches that came all at once would fill the queue of misses, and then leave it idle.
        let lines_before = |step| step * self.recipe.panel.block_bytes() / LINE_BYTES / BLOCK_STEPS;
        decoder.k.argument(POINTER, argument!(DecodeArgs, ahead));
        for step in steps {
            self.prefetch(decoder.k, lines_before(step)..lines_before(step + 1));
            for (&codes, &rows) in self.codes.iter().zip(&self.columns) {
                decoder.codes(codes, rows, step);
            }
            (step * words..(step + 1) * words).for_each(|word| self.outer_product(decoder, word));
        }
    }

    /// The nth word of each row's activations, times each column.
    fn outer_product<I: Lanes>(&self, decoder: &mut Decoder<'_, I>, nth: usize) {
        let x = |row| Activation { register: self.activations[row % self.activations.len()], nth };
        let operand = |column: usize| Some(self.operands[column.checked_rem(self.operands.len())?]);
        let load = |k: &mut I, row| k.load_activation(x(row), self.staged(row, 0));
        let prepare = |decoder: &mut Decoder<'_, I>, column| {
            let codes = self.codes[column];
            match (operand(column), self.recipe.staging) {
                (Some(operand), Staging::Floats) => decoder.float(operand, codes, nth % 4),
                (Some(operand), Staging::Bytes) => decoder.k.magnitudes_of_bytes(operand, codes),
                (None, _) => {}
            }
        };
        let joins = self.recipe.dot == Some(Dot::Pairs) && !self.keeps_pairs;
        let ones = joins.then(|| ones(decoder));
        let add = |k: &mut I, row, column| {
            let (sum, codes) = (self.sum(row, column), self.codes[column]);
            match self.recipe.dot {
                Some(dot) => {
                    let bytes = Bytes { dot, weights: codes, magnitudes: operand(column), ones };
                    k.dot(sum, bytes, x(row), self.spare);
                }
                None => k.multiply_word(sum, operand(column).unwrap_or(codes), x(row)),
            }
        };

        let (rows, columns) = (0..self.rows, 0..self.columns.len());
        if self.activations.len() == self.rows {
            rows.clone().for_each(|row| load(decoder.k, row));
            for column in columns {
                prepare(decoder, column);
                rows.clone().for_each(|row| add(decoder.k, row, column));
            }
        } else {
            columns.clone().for_each(|column| prepare(decoder, column));
            for row in rows {
                load(decoder.k, row);
                columns.clone().for_each(|column| add(decoder.k, row, column));
            }
        }
    }

    fn add_to_totals<I: Lanes>(&self, decoder: &mut Decoder<'_, I>, part: usize, scale: Factors) {
        let (x, offset) = (self.activations[0], self.recipe.panel.offset);
        let total = |column| POINTER.plus(column * I::VECTOR_BYTES);
        let store = |k: &mut I, sum, column| k.store(sum, POINTER, column * I::VECTOR_BYTES);

        self.each_row(decoder, scale, |decoder, row| {
            if self.keeps_pairs {
                self.join_pairs(decoder, row, part);
            }
            let k = &mut *decoder.k;
            if self.recipe.staging == Staging::Bytes {
                k.broadcast(x, self.staged(row, self.recipe.staging.scale_at()));
            }
            for (column, sum) in self.sums(row) {
                let mut scale = self.codes[column];
                if self.recipe.staging == Staging::Bytes {
                    k.convert_to_float(sum);
                    k.apply(Op::MultiplyFloats, self.spare, scale, x);
                    scale = self.spare;
                }
                k.scale_onto(sum, scale, total(column));
                if offset.is_none() {
                    store(k, sum, column);
                }
            }
        });
        if let Some(offset) = offset {
            self.each_row(decoder, offset, |Decoder { k, .. }, row| {
                k.broadcast(x, self.term(row, part));
                for (column, sum) in self.sums(row) {
                    k.multiply_add(sum, self.codes[column], x);
                    store(k, sum, column);
                }
            });
        }
    }

    /// Puts each column's factor where its codes were, and then points at each row of the totals.
    fn each_row<I: Lanes>(
        &self,
        decoder: &mut Decoder<'_, I>,
        factors: Factors,
        visit: impl Fn(&mut Decoder<'_, I>, usize),
    ) {
        for (&to, &rows) in self.codes.iter().zip(&self.columns) {
            decoder.factors(to, rows, factors);
        }
        decoder.k.argument(POINTER, argument!(DecodeArgs, sums));
        for row in 0..self.rows {
            if row > 0 {
                decoder.k.add_argument(POINTER, argument!(DecodeArgs, sums_pitch));
            }
            visit(decoder, row);
        }
    }

    /// Sums of 16 bits had no room for the zero point's share.
    fn join_pairs<I: Lanes>(&self, decoder: &mut Decoder<'_, I>, row: usize, part: usize) {
        let ones = ones(decoder);
        self.sums(row).for_each(|(_, sum)| decoder.k.join_pairs(sum, ones));
        if self.recipe.zero() != 0 {
            decoder.k.broadcast(self.spare, self.term(row, part));
            self.sums(row).for_each(|(_, sum)| decoder.k.apply(Op::Add, sum, sum, self.spare));
        }
    }
}

fn ones<I>(decoder: &mut Decoder<'_, I>) -> Source {
    decoder.constants.word(0x1_0001)
}
