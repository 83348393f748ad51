//! Holds streams back while the host enqueues launches that are meant to overlap.
//!
//! A short kernel would otherwise have finished before the host had launched the next.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream};

/// Clearing this much takes a fast GPU as long as the host takes for a dozen launches.
const BALLAST_BYTES: usize = 256 << 20;

pub struct Gate {
    stream: Arc<CudaStream>,
    ballast: CudaSlice<u8>,
}

impl Gate {
    pub fn new(context: &Arc<CudaContext>) -> Result<Self> {
        let stream = context.new_stream()?;
        // SAFETY: any bits are a valid byte, and none is read.
        Ok(Self { ballast: unsafe { stream.alloc(BALLAST_BYTES) }?, stream })
    }

    /// What is enqueued on these streams next starts a moment later, on all of them at once.
    pub fn hold(&mut self, streams: &[&CudaStream]) -> Result<()> {
        self.stream.memset_zeros(&mut self.ballast)?;
        Ok(streams.iter().try_for_each(|stream| stream.join(&self.stream))?)
    }
}
