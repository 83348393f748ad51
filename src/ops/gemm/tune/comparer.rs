//! Compares two buffers on the device, which reads them a hundred times as fast as the host could.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};

use crate::handwritten::Handwritten;

/// What one thread compares.
pub const CHUNK_BYTES: usize = 16;

const PTX: &str = "
    .version 6.5
    .target sm_75
    .address_size 64
    .visible .entry differ(.param .u64 a, .param .u64 b, .param .u64 flag, .param .u32 chunks)
    {
        .reg .pred %is_done;
        .reg .b32 %chunk, %t, %threads, %a<4>, %b<4>;
        .reg .b64 %at;
        mov.u32 %chunk, %tid.x;
        mov.u32 %t, %ctaid.x;
        mov.u32 %threads, %ntid.x;
        mad.lo.u32 %chunk, %t, %threads, %chunk;
        ld.param.u32 %t, [chunks];
        setp.ge.u32 %is_done, %chunk, %t;
        @%is_done ret;

        ld.param.u64 %at, [a];
        mad.wide.u32 %at, %chunk, 16, %at;
        ld.global.v4.b32 {%a0, %a1, %a2, %a3}, [%at];
        ld.param.u64 %at, [b];
        mad.wide.u32 %at, %chunk, 16, %at;
        ld.global.v4.b32 {%b0, %b1, %b2, %b3}, [%at];
        xor.b32 %a0, %a0, %b0;
        xor.b32 %a1, %a1, %b1;
        xor.b32 %a2, %a2, %b2;
        xor.b32 %a3, %a3, %b3;
        or.b32 %a0, %a0, %a1;
        or.b32 %a2, %a2, %a3;
        or.b32 %a0, %a0, %a2;
        setp.eq.u32 %is_done, %a0, 0;
        @%is_done ret;

        ld.param.u64 %at, [flag];
        atom.global.add.u32 %t, [%at], 1;
        ret;
    }";

pub struct Comparer {
    kernel: Handwritten,
    /// Counts the chunks that differ.
    flag: CudaSlice<u32>,
}

impl Comparer {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        Ok(Self {
            kernel: Handwritten::load(stream, PTX, c"differ")?,
            flag: stream.alloc_zeros(1)?,
        })
    }

    /// Whether any byte differs. Both have the same whole number of chunks.
    pub fn differ(&mut self, a: &CudaSlice<u8>, b: &CudaSlice<u8>) -> Result<bool> {
        ensure!(
            a.len() == b.len() && !a.is_empty() && a.len().is_multiple_of(CHUNK_BYTES),
            "buffers of {} and {} bytes cannot be compared",
            a.len(),
            b.len()
        );
        let stream = Arc::clone(self.flag.stream());
        let chunks = u32::try_from(a.len() / CHUNK_BYTES)?;
        stream.memset_zeros(&mut self.flag)?;
        let [a, b] = [a, b].map(|buffer| buffer.device_ptr(&stream).0);
        // SAFETY: it stays within the three buffers, which live until the wait below.
        unsafe {
            self.kernel.launch(chunks, &[a, b, self.flag.device_ptr(&stream).0, chunks.into()])
        }?;
        let count = stream.clone_dtoh(&self.flag)?;
        stream.synchronize()?;
        Ok(count != [0])
    }
}
