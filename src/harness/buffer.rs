//! Device buffers of gigabytes that repeat a short run of bytes, so that the host never holds one.

use std::sync::Arc;

use anyhow::{Result, bail};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use tilebake::DType;

use crate::reference::number::{bits, decode};

/// About how much is downloaded at a time.
const STRIP_BYTES: usize = 16 << 20;

/// A number of items to repeat over `len`. It is prime, so that no power of two in a wrong address
/// leads to the same value.
pub fn period(len: usize) -> usize {
    if len > 1 << 20 { 65521 } else { 251.min(len) }
}

/// The elements that downloaded bytes hold.
pub fn from_bytes(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = f64> {
    bytes.chunks(dtype.bytes()).map(move |element| decode(dtype, bits(element)))
}

pub struct Periodic {
    device: CudaSlice<u8>,
    /// Taken once: asking cudarc again would record an event, which breaks a capture.
    address: u64,
}

impl Periodic {
    pub fn new(stream: &Arc<CudaStream>, run: &[u8], bytes: usize) -> Result<Self> {
        // SAFETY: any bits are a valid byte, and all are filled before one is read.
        let device = unsafe { stream.alloc(bytes) }?;
        let address = device.device_ptr(stream).0;
        let mut buffer = Self { device, address };
        buffer.fill(run).map(|()| buffer)
    }

    /// Work on this address must be on the buffer's own stream.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Repeats `run`, by doubling what is there.
    pub fn fill(&mut self, run: &[u8]) -> Result<()> {
        let (stream, len) = (Arc::clone(self.device.stream()), self.device.len());
        let mut filled = run.len().min(len);
        stream.memcpy_htod(&run[..filled], &mut self.device)?;
        while filled < len {
            let (done, mut rest) = self.device.split_at_mut(filled);
            stream.memcpy_dtod(&done.slice(..filled.min(len - filled)), &mut rest)?;
            filled *= 2;
        }
        Ok(())
    }

    /// Its first `bytes`, if all the rest repeats them.
    pub fn repeated_start(&self, bytes: usize) -> Result<Vec<u8>> {
        let (stream, len) = (self.device.stream(), self.device.len());
        let start = stream.clone_dtoh(&self.device.slice(..bytes))?;
        stream.synchronize()?;
        let right = start.repeat(STRIP_BYTES.min(len).div_ceil(bytes));
        let mut strip = vec![0; right.len()];
        for first in (0..len).step_by(right.len()) {
            let strip = &mut strip[..right.len().min(len - first)];
            stream.memcpy_dtoh(&self.device.slice(first..first + strip.len()), strip)?;
            stream.synchronize()?;
            if *strip != right[..strip.len()] {
                let byte = first + strip.iter().zip(&right).take_while(|(a, b)| a == b).count();
                bail!(
                    "byte {byte} of the output differs from byte {}, whose inputs are the same",
                    byte % bytes
                );
            }
        }
        Ok(start)
    }
}
