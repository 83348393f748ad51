//! One of a transform's buffers. Each value follows from its item's number, so the host holds none.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::CudaStream;
use tilebake::DType;

use super::Case;
use crate::Buffer;
use crate::reference::number;

/// Before and after an output. It keeps the allocation's alignment.
const GUARD_ITEMS: usize = 256;
const EXTREMES: [f64; 9] = [-100.0, -14.0, 11.0, 100.0, 0.0, -0.0, f64::NAN, f64::INFINITY, 1e-30];

#[derive(Clone, Copy)]
pub struct Content {
    pub dtype: DType,
    pub len: usize,
    /// It tells this buffer's values from the others'. One with none holds poison.
    pub seed: Option<u64>,
    /// Whether any item may read any part of it.
    pub is_whole: bool,
    /// The elements from one row to the next. Without rows, each item counts as one.
    pub pitch: usize,
    pub meaning: Meaning,
}

/// What a buffer's values stand for.
#[derive(Clone, Copy)]
pub enum Meaning {
    Numbers,
    /// An integer for each of so many rows.
    PerRow(usize),
    /// The table for outputs of so many rows.
    RowIndices(usize),
}

/// The row of an indexed output that a row goes to, unless it is skipped. It is near, so that a window
/// of rows can be compared alone.
pub fn partner(row: usize) -> usize {
    row ^ 1
}

pub struct Items {
    pub content: Content,
    pub buffer: Buffer,
    /// The items before the first, and after the last.
    margins: [usize; 2],
}

impl Items {
    /// An input ends with its allocation, so that the emulator sees any read past it.
    pub fn new(
        stream: &Arc<CudaStream>,
        content: Content,
        offset: usize,
        is_written: bool,
        copies: usize,
    ) -> Result<Self> {
        let Content { dtype, len, .. } = content;
        let guard = if is_written { GUARD_ITEMS } else { 0 };
        let margins = [guard + offset, guard];
        let buffer =
            Buffer::unfilled(stream, (margins[0] + len + margins[1]) * dtype.bytes(), copies)?;
        let mut items = Self { content, buffer, margins };
        for guard in items.guards() {
            items.buffer.write(guard.start, &vec![number::poison(dtype); guard.len()])?;
        }
        Ok(items)
    }

    fn bytes_of(&self, items: &Range<usize>) -> Range<usize> {
        let at = |item| (self.margins[0] + item) * self.content.dtype.bytes();
        at(items.start)..at(items.end)
    }

    fn guards(&self) -> [Range<usize>; 2] {
        let Range { start, end } = self.bytes_of(&(0..self.content.len));
        [0..start, end..end + self.margins[1] * self.content.dtype.bytes()]
    }

    pub fn address(&self, turn: usize) -> u64 {
        self.buffer.address(turn) + self.bytes_of(&(0..0)).start as u64
    }

    /// What an item holds before the launch.
    pub fn value(&self, case: &Case, item: usize) -> f64 {
        let Content { dtype, seed: Some(seed), meaning, .. } = self.content else {
            let (dtype, poison) = (self.content.dtype, number::poison(self.content.dtype));
            return number::from_bytes(dtype, &[poison; 8][..dtype.bytes()]).sum();
        };
        match meaning {
            Meaning::RowIndices(rows) if !case.permutes_rows && item % 3 == 2 => {
                // The last is a row that exists, but for its upper half.
                let far = if dtype == DType::I64 { (1 << 32) + partner(item) } else { 1 << 30 };
                return [-1.0, rows as f64, i32::MIN.into(), far as f64][item / 3 % 4];
            }
            Meaning::RowIndices(_) => return partner(item) as f64,
            Meaning::PerRow(rows) if case.permutes_rows => {
                return number::round(dtype, (rows - 1 - item) as f64);
            }
            Meaning::PerRow(_) | Meaning::Numbers => {}
        }
        let item = case.period.map_or(item, |period| item % period);
        let mut rng = fastrand::Rng::with_seed(seed << 48 ^ item as u64).fork();
        let value = match number::is_integer(dtype) {
            _ if case.fill.is_exact() => rng.i8(-3..=3).into(),
            // Often enough an index of a table.
            true if rng.bool() => rng.i8(-2..).into(),
            true => rng.i16(..).into(),
            false if case.extremes && rng.bool() => EXTREMES[rng.usize(..EXTREMES.len())],
            false => 8.0 * rng.f64() - 4.0,
        };
        if matches!(dtype, DType::U8 | DType::U32) {
            return value.rem_euclid(256f64.powi(dtype.bytes() as i32));
        }
        number::round(dtype, if dtype == DType::I8 { value % 129.0 } else { value })
    }

    /// The elements of these rows, each with the gap after it.
    pub fn elements_of(&self, rows: &Range<usize>) -> Range<usize> {
        let Content { len, pitch, .. } = self.content;
        len.min(rows.start * pitch)..len.min(rows.end.saturating_mul(pitch))
    }

    /// These rows and their partners, or all if it is read whole.
    pub fn fill(&mut self, case: &Case, rows: &Range<usize>) -> Result<()> {
        let Content { dtype, len, seed, is_whole, meaning, .. } = self.content;
        let items = if is_whole { 0..len } else { self.elements_of(&in_pairs(rows)) };
        let period = case.period.filter(|_| matches!(meaning, Meaning::Numbers));
        let run = items.clone().take(period.unwrap_or(len));
        let bytes = match seed {
            Some(_) => number::to_bytes(dtype, run.map(|item| self.value(case, item))),
            None => vec![number::poison(dtype); run.len() * dtype.bytes()],
        };
        self.buffer.repeat(self.bytes_of(&items), &bytes)
    }

    pub fn read(&self, items: &Range<usize>) -> Result<Vec<f64>> {
        let bytes = self.buffer.read(self.bytes_of(items))?;
        Ok(number::from_bytes(self.content.dtype, &bytes).collect())
    }

    /// The bytes of its first items, if all the rest repeat them.
    pub fn repeated_start(&self, period: usize) -> Result<Vec<u8>> {
        let Content { dtype, len, .. } = self.content;
        self.buffer.repeated_start(self.bytes_of(&(0..len)), period * dtype.bytes())
    }

    pub fn check_guards(&self) -> Result<()> {
        let poison = number::poison(self.content.dtype);
        for guard in self.guards() {
            let is_intact = self.buffer.read(guard)?.iter().all(|&byte| byte == poison);
            ensure!(is_intact, "it wrote outside a buffer");
        }
        Ok(())
    }
}

/// These rows and their partners.
pub fn in_pairs(rows: &Range<usize>) -> Range<usize> {
    rows.start & !1..rows.end.next_multiple_of(2)
}
