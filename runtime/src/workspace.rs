//! Scratch memory, which the caller owns.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};

use crate::Error;

/// The scratch memory of plans that run on one stream.
///
/// Launches on a stream run one after another, so they can share it; it serves no other stream.
/// Kernels that give each tile to one block need no scratch, and for them it holds no memory.
#[derive(Debug)]
pub struct Workspace {
    stream: Arc<CudaStream>,
}

impl Workspace {
    pub(crate) fn new(context: &CudaContext, stream: &Arc<CudaStream>) -> Result<Self, Error> {
        if **stream.context() != *context {
            return Err(Error::ForeignStream);
        }
        Ok(Self { stream: Arc::clone(stream) })
    }

    /// The stream that it serves.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }
}
