//! The bytes of one operand on the device.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};

use crate::reference::pages;

/// What cuBLASLt's heuristic assumes of every pointer.
const ALIGNMENT_BYTES: usize = 256;
/// About how much is downloaded at a time to be compared.
const STRIP_BYTES: usize = 4 << 20;

/// One or more copies, end to end. The host reads and writes the first. The last ends with the
/// allocation, so that the emulator sees any access past it.
pub struct Buffer {
    pub device: CudaSlice<u8>,
    len: usize,
    copies: usize,
    /// Taken once: asking cudarc again would record an event, which breaks a capture.
    address: u64,
}

impl Buffer {
    pub fn new(stream: &Arc<CudaStream>, bytes: &[u8], copies: usize) -> Result<Self> {
        let mut buffer = Self::unfilled(stream, bytes.len(), copies)?;
        buffer.write(0, bytes)?;
        buffer.replicate()?;
        Ok(buffer)
    }

    /// For gigabytes that the host never holds whole.
    pub fn unfilled(stream: &Arc<CudaStream>, len: usize, copies: usize) -> Result<Self> {
        let bytes = len.next_multiple_of(ALIGNMENT_BYTES) * (copies - 1) + len;
        // SAFETY: any bits are a valid byte.
        let device = unsafe { stream.alloc(bytes.max(1)) }?;
        let address = device.device_ptr(stream).0;
        Ok(Self { device, len, copies, address })
    }

    /// Work on its addresses must be on this stream.
    pub fn stream(&self) -> Arc<CudaStream> {
        Arc::clone(self.device.stream())
    }

    pub fn copies(&self) -> usize {
        self.copies
    }

    fn stride(&self) -> usize {
        self.len.next_multiple_of(ALIGNMENT_BYTES)
    }

    /// Of the copy that launch number `turn` takes. Turns go from the last copy to the first, so the
    /// host sees the result only if a replay has run to its end.
    pub fn address(&self, turn: usize) -> u64 {
        self.address + ((self.copies - 1 - turn % self.copies) * self.stride()) as u64
    }

    /// Makes the other copies like the first.
    pub fn replicate(&mut self) -> Result<()> {
        self.double(0..self.device.len(), self.stride())
    }

    pub fn write(&mut self, start: usize, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            let stream = self.stream();
            stream.memcpy_htod(bytes, &mut self.device.slice_mut(start..start + bytes.len()))?;
        }
        Ok(())
    }

    /// Fills a range with `run`, over and over.
    pub fn repeat(&mut self, range: Range<usize>, run: &[u8]) -> Result<()> {
        self.write(range.start, &run[..run.len().min(range.len())])?;
        self.double(range, run.len())
    }

    /// Fills a range from its first `filled` bytes, by doubling what is there.
    fn double(&mut self, range: Range<usize>, mut filled: usize) -> Result<()> {
        let stream = self.stream();
        while (1..range.len()).contains(&filled) {
            let (done, mut rest) = self.device.split_at_mut(range.start + filled);
            let source = range.start..range.start + filled.min(range.len() - filled);
            stream.memcpy_dtod(&done.slice(source), &mut rest)?;
            filled *= 2;
        }
        Ok(())
    }

    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = pages::touched(range.len());
        self.read_into(range.start, &mut bytes)?;
        Ok(bytes)
    }

    pub fn read_into(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        let stream = self.device.stream();
        if !bytes.is_empty() {
            stream.memcpy_dtoh(&self.device.slice(start..start + bytes.len()), bytes)?;
        }
        Ok(stream.synchronize()?)
    }

    /// Whether it holds these bytes.
    pub fn holds(&self, bytes: &[u8]) -> Result<bool> {
        Ok(self.first_difference(0..bytes.len(), bytes.chunks(STRIP_BYTES))?.is_none())
    }

    /// The first `bytes` of a range, if all the rest of it repeats them.
    pub fn repeated_start(&self, range: Range<usize>, bytes: usize) -> Result<Vec<u8>> {
        let start = self.read(range.start..range.start + bytes)?;
        let strip = start.repeat(STRIP_BYTES.min(range.len()).div_ceil(bytes));
        if let Some(byte) = self.first_difference(range, std::iter::repeat(&strip[..]))? {
            let first = byte % bytes;
            bail!("byte {byte} of the output differs from byte {first}, whose inputs are the same");
        }
        Ok(start)
    }

    /// Where a range, counted from its start, first differs from these strips laid end to end.
    fn first_difference<'a>(
        &self,
        range: Range<usize>,
        strips: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Option<usize>> {
        let mut found = Vec::new();
        let mut done = 0;
        for strip in strips {
            found.resize(strip.len().min(range.len() - done), 0);
            if found.is_empty() {
                break;
            }
            self.read_into(range.start + done, &mut found)?;
            if found != strip[..found.len()] {
                return Ok(found.iter().zip(strip).position(|(a, b)| a != b).map(|at| done + at));
            }
            done += found.len();
        }
        Ok(None)
    }
}
