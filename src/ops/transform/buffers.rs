//! A transform's buffers on the device, of which only some windows may have values.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use tilebake::DType;

use super::Case;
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

pub struct Buffer {
    pub dtype: DType,
    pub len: usize,
    is_whole: bool,
    seed: Option<u64>,
    device: CudaSlice<u8>,
    /// The items before the first, and after the last.
    margins: [usize; 2],
}

impl Buffer {
    /// An input ends with its allocation, so that the emulator sees any read past it.
    pub fn new(
        stream: &Arc<CudaStream>,
        content: Content,
        offset: usize,
        is_written: bool,
    ) -> Result<Self> {
        let (Content { dtype, seed, len, is_whole }, guard) =
            (content, if is_written { GUARD_ITEMS } else { 0 });
        let margins = [guard + offset, guard];
        let bytes = (margins[0] + len + margins[1]) * dtype.bytes();
        // SAFETY: any bits are a valid byte.
        let device = unsafe { stream.alloc(bytes.max(1)) }?;
        let mut own = Self { dtype, len, is_whole, seed, device, margins };
        for guard in own.guards().into_iter().filter(|guard| !guard.is_empty()) {
            stream.memcpy_htod(
                &vec![number::poison(dtype); guard.len()],
                &mut own.device.slice_mut(guard),
            )?;
        }
        Ok(own)
    }

    fn bytes_of(&self, items: &Range<usize>) -> Range<usize> {
        let [start, end] =
            [items.start, items.end].map(|item| (self.margins[0] + item) * self.dtype.bytes());
        start..end
    }

    fn guards(&self) -> [Range<usize>; 2] {
        let Range { start, end } = self.bytes_of(&(0..self.len));
        [0..start, end..end + self.margins[1] * self.dtype.bytes()]
    }

    pub fn address(&self, stream: &CudaStream) -> u64 {
        self.device.device_ptr(stream).0 + self.bytes_of(&(0..0)).start as u64
    }

    /// What an item holds before the launch.
    pub fn value(&self, case: &Case, item: usize) -> f64 {
        let Some(seed) = self.seed else { return f64::NAN };
        let mut rng = fastrand::Rng::with_seed(seed << 48 ^ item as u64).fork();
        let value = match number::is_integer(self.dtype) {
            _ if case.fill.is_exact() => rng.i8(-3..=3).into(),
            // Often enough an index of a table.
            true if rng.bool() => rng.i8(-2..).into(),
            true => rng.i16(..).into(),
            false if case.extremes && rng.bool() => EXTREMES[rng.usize(..EXTREMES.len())],
            false => 8.0 * rng.f64() - 4.0,
        };
        number::round(self.dtype, if self.dtype == DType::I8 { value % 129.0 } else { value })
    }

    /// These items, or all if it is read whole.
    pub fn fill(
        &mut self,
        stream: &Arc<CudaStream>,
        case: &Case,
        items: &Range<usize>,
    ) -> Result<()> {
        let items = &if self.is_whole { 0..self.len } else { items.clone() };
        if items.is_empty() {
            return Ok(());
        }
        let bytes = match self.seed {
            Some(_) => {
                number::to_bytes(self.dtype, items.clone().map(|item| self.value(case, item)))
            }
            None => vec![number::poison(self.dtype); items.len() * self.dtype.bytes()],
        };
        let place = self.bytes_of(items);
        Ok(stream.memcpy_htod(&bytes, &mut self.device.slice_mut(place))?)
    }

    pub fn download(&self, stream: &Arc<CudaStream>, items: &Range<usize>) -> Result<Vec<f64>> {
        let bytes = stream.clone_dtoh(&self.device.slice(self.bytes_of(items)))?;
        stream.synchronize()?;
        Ok(bytes
            .chunks(self.dtype.bytes())
            .map(|item| number::decode(self.dtype, number::bits(item)))
            .collect())
    }

    pub fn check_guards(&self, stream: &Arc<CudaStream>) -> Result<()> {
        for guard in self.guards().into_iter().filter(|guard| !guard.is_empty()) {
            let bytes = stream.clone_dtoh(&self.device.slice(guard))?;
            stream.synchronize()?;
            ensure!(
                bytes.iter().all(|&byte| byte == number::poison(self.dtype)),
                "it wrote outside a buffer"
            );
        }
        Ok(())
    }
}
