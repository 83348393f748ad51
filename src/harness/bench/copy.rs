//! The driver's device-to-device copy, which is the yardstick of bandwidth.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaStream, result};
use tilebake_host::Buffer;

use crate::harness::timing::Rotation;

pub struct DeviceCopy {
    /// Each of its copies is a source, and then a destination.
    buffer: Buffer,
    half_bytes: usize,
    launches: usize,
}

impl DeviceCopy {
    /// Each launch reads and writes about this many bytes in all.
    pub fn new(stream: &Arc<CudaStream>, traffic_bytes: f64, rotation: Rotation) -> Result<Self> {
        let half_bytes = (traffic_bytes as usize / 2).next_multiple_of(256);
        let mut buffer = Buffer::unfilled(stream, 2 * half_bytes, rotation.copies)?;
        stream.memset_zeros(&mut buffer.device)?;
        Ok(Self { buffer, half_bytes, launches: rotation.launches })
    }

    pub fn traffic_bytes(&self) -> f64 {
        2.0 * self.half_bytes as f64
    }

    /// Enqueues all launches of the rotation. They are in no graph, so that this is the very call
    /// whose bandwidth is quoted for a GPU.
    pub fn enqueue(&self) -> Result<()> {
        let half = self.half_bytes;
        let stream = self.buffer.stream().cu_stream();
        for turn in 0..self.launches {
            let from = self.buffer.address(turn);
            // SAFETY: both halves are in the buffer, which is freed in the order of this stream.
            unsafe { result::memcpy_dtod_async(from + half as u64, from, half, stream) }?;
        }
        Ok(())
    }
}
