//! One of a transform's buffers. Each value follows from its item's number, so the host holds none.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::CudaStream;
use tilebake::DType;

use super::Case;
use crate::harness::Buffer;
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
        let Content { dtype, seed: Some(seed), .. } = self.content else { return f64::NAN };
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

    /// These items, or all if it is read whole.
    pub fn fill(&mut self, case: &Case, items: &Range<usize>) -> Result<()> {
        let Content { dtype, len, seed, is_whole } = self.content;
        let items = if is_whole { 0..len } else { items.clone() };
        let run = items.clone().take(case.period.unwrap_or(len));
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
