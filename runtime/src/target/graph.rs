//! Recording calls, and replaying them.

use std::fmt;

use super::memory::{Handle, Owner};
use super::queue::{Call, Queue};
use super::{Backend, Error, Target};

/// Calls, with all the memory that they use. Each holds its own plan.
pub(super) struct Recording<Q> {
    calls: Vec<Call<Q>>,
    handles: Vec<Handle>,
}

impl<Q> Recording<Q> {
    pub(super) fn add<'a>(
        &mut self,
        handles: impl Iterator<Item = &'a Handle>,
        call: impl Fn(&mut Q) -> Result<(), Error> + Send + Sync + 'static,
    ) {
        self.handles.extend(handles.cloned());
        self.calls.push(Box::new(call));
    }
}

/// Calls that a [`Target`] has recorded. On a GPU it is a CUDA graph, which one launch replays.
///
/// It keeps their plans, buffers and weights alive, so the program may drop its own.
pub struct Graph<B: Backend> {
    owner: Owner,
    graph: <B::Queue as Queue>::Graph,
    recording: Recording<B::Queue>,
}

/// Ends a recording even if its closure panics.
struct Recorder<'a, B: Backend>(&'a mut Target<B>);

impl<B: Backend> Drop for Recorder<'_, B> {
    fn drop(&mut self) {
        self.0.recording = None;
    }
}

impl<B: Backend> Target<B> {
    /// Makes the calls that `calls` makes, and returns a graph that makes them again.
    ///
    /// A replay has the same sizes, scalars and buffers, and reads what those hold by then. So keep
    /// whatever changes, such as a token's position, in a buffer.
    ///
    /// # Errors
    ///
    /// That of `calls`, in which the target refuses to allocate, write, read, record or replay. The calls
    /// before it have been made.
    pub fn record<E: From<Error>>(
        &mut self,
        calls: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<Graph<B>, E> {
        self.check_idle("record another")?;
        self.recording = Some(Recording { calls: Vec::new(), handles: Vec::new() });
        let recorder = Recorder(self);
        calls(recorder.0)?;
        let Self { owner, queue, recording } = &mut *recorder.0;
        // The closure may have put another target in this one's place.
        let recording = recording.take().ok_or(Error::Foreign)?;
        // SAFETY: this target has made each call, and the recording keeps its memory.
        let graph = unsafe { queue.capture(&recording.calls) }?;
        Ok(Graph { owner: *owner, graph, recording })
    }

    /// Makes a graph's calls again. It allocates nothing.
    ///
    /// # Errors
    ///
    /// If the graph is another target's, or one is being recorded. On the CPU, also if a call refuses what
    /// its buffers now hold; the later calls are then not made.
    pub fn replay(&mut self, graph: &Graph<B>) -> Result<(), Error> {
        self.check_idle("replay another")?;
        graph.owner.check(self.owner)?;
        // SAFETY: this target has captured those calls, and the graph keeps their memory.
        unsafe { self.queue.replay(&graph.graph, &graph.recording.calls) }
    }
}

impl<B: Backend> fmt::Debug for Graph<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({} calls)", self.recording.calls.len())
    }
}
