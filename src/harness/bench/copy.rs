//! The driver's device-to-device copy, which is the yardstick of bandwidth.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, result};

use super::Rotation;

pub struct DeviceCopy {
    buffer: CudaSlice<u8>,
    address: u64,
    /// Of a source, and of the destination that follows it.
    half_bytes: usize,
    rotation: Rotation,
}

impl DeviceCopy {
    /// Each launch reads and writes about this many bytes in all.
    pub fn new(stream: &Arc<CudaStream>, traffic_bytes: usize, rotation: Rotation) -> Result<Self> {
        let half_bytes = (traffic_bytes / 2).next_multiple_of(256);
        let buffer = stream.alloc_zeros(2 * half_bytes * rotation.copies)?;
        let address = buffer.device_ptr(stream).0;
        Ok(Self { buffer, address, half_bytes, rotation })
    }

    pub fn traffic_bytes(&self) -> f64 {
        2.0 * self.half_bytes as f64
    }

    /// Enqueues all launches of the rotation. They are in no graph, so that this is the very call
    /// whose bandwidth is quoted for a GPU.
    pub fn enqueue(&self) -> Result<()> {
        let (half, stream) = (self.half_bytes, self.buffer.stream().cu_stream());
        for turn in 0..self.rotation.launches {
            let from = self.address + (2 * half * (turn % self.rotation.copies)) as u64;
            // SAFETY: both halves lie in the buffer, which is freed in the order of this stream.
            unsafe { result::memcpy_dtod_async(from + half as u64, from, half, stream) }?;
        }
        Ok(())
    }
}
