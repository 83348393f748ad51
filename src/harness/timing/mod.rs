//! Timing launches on a GPU.

mod replay;
mod rotation;

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::sys::CUevent_flags;
use cudarc::driver::{CudaEvent, CudaStream};

pub use self::replay::{Enqueue, Replay, run_once};
pub use self::rotation::{Rotation, copies_past_l2};

/// Device events around the replay of a graph.
pub struct Stopwatch {
    stream: Arc<CudaStream>,
    start: CudaEvent,
    end: CudaEvent,
    /// In a rehearsal the events are recorded, but there is nothing to read from them.
    reads: bool,
}

impl Stopwatch {
    pub fn new(stream: &Arc<CudaStream>, reads: bool) -> Result<Self> {
        let event = || stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        Ok(Self { stream: Arc::clone(stream), start: event()?, end: event()?, reads })
    }

    /// The microseconds of what `enqueue` puts on the stream, or NaN in a rehearsal.
    ///
    /// An untimed replay goes first. The GPU is then busy while the timed one is submitted, and in
    /// the state that this contender leaves it in.
    pub fn time(&self, enqueue: impl Fn() -> Result<()>) -> Result<f64> {
        enqueue()?;
        self.start.record(&self.stream)?;
        enqueue()?;
        self.end.record(&self.stream)?;
        self.end.synchronize()?;
        Ok(if self.reads {
            f64::from(self.start.elapsed_ms(&self.end)?) * 1000.0
        } else {
            f64::NAN
        })
    }
}
