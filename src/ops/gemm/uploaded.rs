//! A matrix on the device.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaStream, CudaView, CudaViewMut};
use tilebake::{DType, Element};
use tilebake_host::Buffer;
use tilebake_host::reference::gemm::HostMatrix;

pub struct Uploaded {
    pub buffer: Buffer,
    pub dtype: DType,
    /// The bytes that a launch is given.
    pub view: Range<usize>,
}

impl Uploaded {
    pub fn new(stream: &Arc<CudaStream>, host: &HostMatrix, copies: usize) -> Result<Self> {
        let buffer = Buffer::new(stream, &host.buffer, copies)?;
        Ok(Self { buffer, dtype: host.placement.dtype, view: host.view.clone() })
    }

    pub fn address(&self, turn: usize) -> u64 {
        self.buffer.address(turn) + self.view.start as u64
    }

    pub fn typed<T: Element>(&self) -> CudaView<'_, T> {
        let view = self.buffer.device.slice(self.view.clone());
        // SAFETY: any bits are a valid element, and a view starts on a multiple of its size.
        unsafe { view.transmute(view.len() / size_of::<T>()) }.expect("that many elements fit")
    }

    pub fn with_typed_mut<T: Element, R>(
        &mut self,
        run: impl FnOnce(&mut CudaViewMut<'_, T>) -> R,
    ) -> R {
        let mut bytes = self.buffer.device.slice_mut(self.view.clone());
        // SAFETY: any bits are a valid element, and a view starts on a multiple of its size.
        let view = unsafe { bytes.transmute_mut(self.view.len() / size_of::<T>()) };
        run(&mut view.expect("that many elements fit"))
    }
}
