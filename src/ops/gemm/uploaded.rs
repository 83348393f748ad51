//! A matrix on the device.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr};
use tilebake::Element;

use crate::reference::gemm::host::HostMatrix;
use crate::reference::pages;

/// How much of a buffer is downloaded at a time to be compared.
const STRIP_BYTES: usize = 4 << 20;

/// A matrix and its copy on the device.
pub struct Uploaded<'a> {
    pub host: &'a HostMatrix,
    pub device: CudaSlice<u8>,
    /// The bytes that a launch is given.
    pub view: Range<usize>,
}

impl<'a> Uploaded<'a> {
    pub fn new(stream: &Arc<CudaStream>, host: &'a HostMatrix) -> Result<Self> {
        Ok(Self { host, device: stream.clone_htod(&host.buffer)?, view: host.view.clone() })
    }

    pub fn address(&self, stream: &CudaStream) -> u64 {
        self.device.slice(self.view.clone()).device_ptr(stream).0
    }

    /// Puts back what it first held.
    pub fn restore(&mut self, stream: &Arc<CudaStream>) -> Result<()> {
        Ok(stream.memcpy_htod(&self.host.buffer, &mut self.device)?)
    }

    pub fn download(&self, stream: &Arc<CudaStream>) -> Result<HostMatrix> {
        let mut buffer = pages::touched(self.device.len());
        stream.memcpy_dtoh(&self.device, &mut buffer)?;
        stream.synchronize()?;
        Ok(self.host.with_buffer(buffer))
    }

    pub fn holds(&self, stream: &Arc<CudaStream>, expected: &HostMatrix) -> Result<bool> {
        let mut strip = vec![0; STRIP_BYTES.min(expected.buffer.len())];
        for (index, expected) in expected.buffer.chunks(STRIP_BYTES).enumerate() {
            let (start, strip) = (index * STRIP_BYTES, &mut strip[..expected.len()]);
            stream.memcpy_dtoh(&self.device.slice(start..start + strip.len()), strip)?;
            stream.synchronize()?;
            if strip != expected {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn is_unchanged(&self, stream: &Arc<CudaStream>) -> Result<bool> {
        self.holds(stream, self.host)
    }

    pub fn typed<T: Element>(&self) -> CudaView<'_, T> {
        let view = self.device.slice(self.view.clone());
        // SAFETY: any bits are a valid element, and a view starts on a multiple of its size.
        unsafe { view.transmute(view.len() / size_of::<T>()) }.expect("that many elements fit")
    }

    pub fn with_typed_mut<T: Element, R>(
        &mut self,
        run: impl FnOnce(&mut CudaViewMut<'_, T>) -> R,
    ) -> R {
        let mut bytes = self.device.slice_mut(self.view.clone());
        // SAFETY: any bits are a valid element, and a view starts on a multiple of its size.
        let view = unsafe { bytes.transmute_mut(self.view.len() / size_of::<T>()) };
        run(&mut view.expect("that many elements fit"))
    }
}
