//! Launches that are recorded in a CUDA graph.

use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::sys::{CUgraphInstantiate_flags_enum as Flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaStream};

/// Puts one launch on a stream, for the copy of the operands that this turn takes. It owns its plan
/// and workspace.
pub type Enqueue<'a> = Box<dyn FnMut(usize) -> Result<()> + 'a>;

/// A graph of launches that go through the copies in turn.
pub struct Replay<'a> {
    // Dropped in this order, since the graph uses what the closure owns.
    graph: CudaGraph,
    enqueue: Enqueue<'a>,
}

impl<'a> Replay<'a> {
    /// None of the launches runs until the graph does.
    pub fn new(
        stream: &Arc<CudaStream>,
        launches: usize,
        mut enqueue: Enqueue<'a>,
    ) -> Result<Self> {
        let graph = capture(stream, || (0..launches).try_for_each(&mut enqueue))?;
        Ok(Self { graph, enqueue })
    }

    /// The same after one launch, since whatever is set up on first use must not be captured.
    pub fn warmed_up(
        stream: &Arc<CudaStream>,
        launches: usize,
        mut enqueue: Enqueue<'a>,
    ) -> Result<Self> {
        enqueue(0)?;
        stream.synchronize()?;
        Self::new(stream, launches, enqueue)
    }

    pub fn launch(&self) -> Result<()> {
        Ok(self.graph.launch()?)
    }

    /// One launch, outside the graph.
    pub fn launch_once(&mut self) -> Result<()> {
        (self.enqueue)(0)
    }
}

fn capture(stream: &Arc<CudaStream>, enqueue: impl FnOnce() -> Result<()>) -> Result<CudaGraph> {
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let enqueued = enqueue();
    // Even after a failure, or the stream would stay in capture.
    let graph = stream.end_capture(Flags(0));
    enqueued?;
    graph?.context("the capture gave no graph")
}

/// Runs one launch, as a graph or straight on the stream, and waits for it.
pub fn run_once(stream: &Arc<CudaStream>, as_graph: bool, enqueue: &mut Enqueue<'_>) -> Result<()> {
    let graph = as_graph.then(|| capture(stream, || enqueue(0))).transpose()?;
    match &graph {
        Some(graph) => graph.launch()?,
        None => enqueue(0)?,
    }
    Ok(stream.synchronize()?)
}
