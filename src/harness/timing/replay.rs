//! Recording launches in a CUDA graph.

use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::sys::{CUgraphInstantiate_flags_enum as Flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaStream};

/// The graph of what `enqueue` puts on `stream`. None of it runs until the graph is launched.
pub fn capture(
    stream: &Arc<CudaStream>,
    enqueue: impl FnOnce() -> Result<()>,
) -> Result<CudaGraph> {
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let enqueued = enqueue();
    // Even after a failure, or the stream would stay in capture.
    let graph = stream.end_capture(Flags(0));
    enqueued?;
    graph?.context("the capture gave no graph")
}
